//! The background work behind the webhooks about sales. Any instance does it for all of them.

use bursar_chain::{Chain, Finality};
use bursar_money::Network;
use bursar_store::StoreError;

use crate::claim::Claim;
use crate::seller::Seller;

/// How long after its payment has expired a sale is overdue. On Base, `finalized` trails by about 20 minutes.
const OVERDUE_AT_LATEST_SECONDS: u64 = 600;
const OVERDUE_SECONDS: u64 = 7_200;

impl Seller {
    /// Moves the summaries that are due to the outbox. With none due, it writes nothing.
    pub(crate) async fn announce_sales(&self) -> Result<bool, StoreError> {
        if self.claims.read(|tables| tables.has_summary_due()).await? {
            self.claims.write(|tables| tables.send_summaries()).await?;
        }
        Ok(false)
    }

    /// Those of a network's `sales` that the chain should long since have decided.
    pub(crate) fn overdue(&self, network: Network, sales: &[Claim]) -> Vec<Claim> {
        let patience_seconds = match self.chains.get(network).map(Chain::finality) {
            Some(Finality::Latest) => OVERDUE_AT_LATEST_SECONDS,
            _ => OVERDUE_SECONDS,
        };
        let expired_by = self.host.clock.seconds().saturating_sub(patience_seconds);
        sales.iter().filter(|sale| sale.order.obligation.valid_before <= expired_by).cloned().collect()
    }

    /// Call it only after a look at the chain. A sale may be old merely because no instance was running.
    pub(crate) async fn announce_overdue(&self, sales: Vec<Claim>) -> Result<(), StoreError> {
        if sales.is_empty() {
            return Ok(());
        }
        self.claims.write(move |tables| sales.iter().try_for_each(|sale| tables.announce_overdue(sale))).await
    }
}

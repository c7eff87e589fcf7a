//! Deletes the sales and notices that are past retention. Any instance does it for all of them.
//!
//! The sums of revenue stay. A deleted sale's payment has long expired, so it cannot be used again.

use bursar_chain::Finality;
use bursar_config::Retention;
use bursar_notify::Outbox;
use bursar_store::{StoreError, Tx, params};

use crate::claim::revenue;
use crate::claim::row::UNRESOLVED;
use crate::names::ROLE;
use crate::report;
use crate::seller::Seller;

/// Small enough that payments queued behind the transaction hardly notice it.
const BATCH: usize = 200;
const DAY_SECONDS: u64 = 86_400;

impl Seller {
    /// Deletes one batch, and says whether there may be another.
    pub(crate) async fn prune_history(&self) -> Result<bool, StoreError> {
        let Some(retention) = self.settings.retention else { return Ok(false) };
        let (store, mut horizon) = (&self.claims.store, horizon_at(retention, self.host.clock.seconds()));
        let batch = store.batch_size(BATCH);
        let mut old = store.read(move |tx| find_old(tx, horizon, batch)).await?;
        // The horizon moves only once the chain's clock agrees, so that a clock that jumps ahead deletes nothing.
        if old.is_some() && store.read(report::horizon_ms).await? < horizon * 1000 {
            horizon = horizon.min(horizon_at(retention, self.chain_time().await));
            old = store.read(move |tx| find_old(tx, horizon, batch)).await?;
        }
        let Some(sales) = old else { return Ok(false) };
        store.write(move |tx| delete(tx, &sales, horizon, batch)).await.map(|()| true)
    }

    /// The time of the newest block of the first network that answers, or 0 if none does.
    async fn chain_time(&self) -> u64 {
        for chain in self.settings.offers.iter().filter_map(|offer| self.chains.get(offer.asset.network)) {
            match chain.with_finality(Finality::Latest).head().await {
                Ok(head) => return head.timestamp,
                Err(error) => tracing::warn!(role = ROLE, %error, "cannot read the chain's time, so old sales stay"),
            }
        }
        0
    }
}

/// A day before a month of UTC begins, so that the month is whole in every time zone, and no day's sum is cut.
fn horizon_at(retention: Retention, now: u64) -> u64 {
    retention.horizon(now).saturating_sub(DAY_SECONDS)
}

/// The sales that were over by the second `$1`: expired, confirmed, with no stored result and with nothing owed.
fn is_over() -> String {
    format!(
        "claimed_at_ms < CAST($1 AS BIGINT) * 1000 AND valid_before < $1
         AND NOT EXISTS (SELECT sale FROM paywall_refunds WHERE sale = paywall_claims.id
             AND (changed_at_ms >= $1 * 1000 OR paywall_refunds.due_ms IS NOT NULL))
         AND due_ms IS NULL AND confirm_due_ms IS NULL AND NOT COALESCE({UNRESOLVED}, FALSE)"
    )
}

/// A batch of the sales to delete, or `None` if there is neither a sale nor a notice.
fn find_old(tx: &mut Tx, horizon: u64, batch: usize) -> Result<Option<Vec<i64>>, StoreError> {
    let sql = format!("SELECT id FROM paywall_claims WHERE {} ORDER BY claimed_at_ms, id LIMIT $2", is_over());
    let sales = tx.query(&sql, params![horizon, batch])?.iter().map(|row| row.get(0)).collect::<Result<Vec<_>, _>>()?;
    Ok((!sales.is_empty() || Outbox::of(ROLE).begins_before(tx, horizon)?).then_some(sales))
}

fn delete(tx: &mut Tx, sales: &[i64], horizon: u64, batch: usize) -> Result<(), StoreError> {
    tx.execute("UPDATE paywall_horizon SET horizon_ms = $1 WHERE horizon_ms < $1", params![horizon * 1000])?;
    // A sale may have been refunded since it was found.
    let over = format!("FROM paywall_claims WHERE id = $2 AND {}", is_over());
    let each_sale = || sales.iter().map(|id| params![horizon, id]);
    revenue::keep_refunds(tx, &format!("SELECT id {over}"), each_sale())?;
    tx.execute_many(&format!("DELETE FROM paywall_refunds WHERE sale IN (SELECT id {over})"), each_sale())?;
    tx.execute_many(&format!("DELETE {over}"), each_sale())?;
    Outbox::of(ROLE).prune(tx, horizon, batch).map(drop)
}

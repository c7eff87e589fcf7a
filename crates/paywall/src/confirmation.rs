//! The background check that every paid sale's transfer is on chain. Any instance does it for all of them.

use std::collections::BTreeMap;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use bursar_money::Network;
use bursar_store::StoreError;

use crate::claim::{Claim, Tables};
use crate::finding::{Finding, TransferOutcome, TransferQuery};
use crate::seller::Seller;

const BATCH: usize = 200;
/// The rest between rounds where finality trails by more than twice this, so that more sales share a round's reads.
const REST_WHILE_FINALITY_TRAILS: Duration = Duration::from_secs(30);

impl Seller {
    /// Looks for a batch of the transfers that are due, and says whether more may be. With none due, it asks no chain.
    pub(crate) async fn confirm_sales(&self) -> Result<bool, StoreError> {
        let rested_ms = self.host.clock.millis().abs_diff(self.shared.confirmations_rested_at_ms.load(Relaxed));
        let is_resting = Duration::from_millis(rested_ms) < REST_WHILE_FINALITY_TRAILS;
        if is_resting || !self.claims.read(|tables| tables.has_confirmations_due()).await? {
            return Ok(false);
        }
        let due = self.claims.write(|tables| tables.take_confirmations_due(BATCH)).await?;
        let (mut more, mut finality_trails) = (due.len() == BATCH, false);

        let mut by_network = BTreeMap::<Network, Vec<Claim>>::new();
        for sale in due {
            by_network.entry(sale.order.obligation.network).or_default().push(sale);
        }
        for (network, sales) in by_network {
            let queries: Vec<_> = sales.iter().map(TransferQuery::continuing).collect();
            let overdue = self.overdue(network, &sales);
            match self.evidence(network).findings(&queries).await {
                Ok(findings) => {
                    let trails = |it: &Finding| matches!(it, Finding::Provisional(_, wait) if wait.lag > 2 * REST_WHILE_FINALITY_TRAILS);
                    finality_trails |= findings.iter().any(trails);
                    self.record_findings(sales.into_iter().zip(findings).collect()).await?;
                }
                Err(error) => {
                    tracing::warn!(%error, %network, "cannot confirm sales on chain");
                    more = false;
                }
            }
            self.announce_overdue(overdue).await?;
        }
        if finality_trails && !more {
            self.shared.confirmations_rested_at_ms.store(self.host.clock.millis(), Relaxed);
        }
        Ok(more)
    }

    /// Whether a result may be delivered on the facilitator's word alone. False if the store cannot be read.
    pub(crate) async fn trusts(&self, facilitator: String) -> bool {
        self.claims.read(move |tables| tables.trusts(&facilitator)).await.unwrap_or(false)
    }

    async fn record_findings(&self, findings: Vec<(Claim, Finding)>) -> Result<(), StoreError> {
        self.claims
            .write(move |tables| findings.iter().try_for_each(|(sale, finding)| record(tables, sale, *finding)))
            .await
    }
}

fn record(tables: &mut Tables, sale: &Claim, finding: Finding) -> Result<(), StoreError> {
    let is_contradicted = match finding {
        Finding::Open | Finding::Waiting(_) => false,
        Finding::Provisional(outcome, _) | Finding::Final(outcome) => match outcome {
            TransferOutcome::Paid(transfer) => transfer.units != sale.progress.charge_units,
            TransferOutcome::Void(_) => true,
        },
    };
    // Distrust costs only a short wait, so it begins before finality, which can be many minutes away.
    if is_contradicted && let Some(facilitator) = &sale.progress.reported_by {
        tables.distrust(facilitator)?;
    }
    match finding {
        Finding::Open => Ok(()),
        Finding::Waiting(wait) => tables.put_off_confirmation(sale, wait.lag),
        Finding::Provisional(_, wait) => {
            tables.note_sighting(sale, wait.sighting)?;
            tables.put_off_confirmation(sale, wait.lag)
        }
        Finding::Final(TransferOutcome::Paid(transfer)) => tables.confirm(sale, transfer),
        Finding::Final(TransferOutcome::Void(why)) => tables.reverse(sale.id, why),
    }
}

//! The background check that every paid sale's transfer is on chain. Any instance does it for all of them.

use std::collections::BTreeMap;

use bursar_money::Network;
use bursar_store::StoreError;

use crate::claim::{Claim, Tables};
use crate::evidence::{Finding, TransferOutcome, TransferQuery};
use crate::names::ROLE;
use crate::seller::Seller;

const BATCH: usize = 200;

/// What the operator should hear of.
enum Notice {
    Unpaid { sale: i64, why: &'static str },
    TrustedAgain(String),
}

impl Seller {
    /// Looks for a batch of the transfers that are due, and says whether more may be. With none due, it asks no chain.
    pub(crate) async fn confirm_sales(&self) -> Result<bool, StoreError> {
        if !self.claims.read(|tables| tables.has_confirmations_due()).await? {
            return Ok(false);
        }
        let due = self.claims.write(|tables| tables.take_confirmations_due(BATCH)).await?;
        let mut more = due.len() == BATCH;

        let mut by_network = BTreeMap::<Network, Vec<Claim>>::new();
        for sale in due {
            by_network.entry(sale.order.obligation.network).or_default().push(sale);
        }
        for (network, sales) in by_network {
            let queries: Vec<_> = sales.iter().map(TransferQuery::of).collect();
            match self.evidence(network).findings(&queries).await {
                Ok(findings) => self.record_findings(sales.into_iter().zip(findings).collect()).await?,
                Err(error) => {
                    tracing::warn!(%error, %network, "cannot confirm sales on chain");
                    more = false;
                }
            }
        }
        Ok(more)
    }

    /// Whether the facilitator's word is enough to deliver on. It is not while the store cannot say.
    pub(crate) async fn trusts(&self, facilitator: String) -> bool {
        self.claims.read(move |tables| tables.trusts(&facilitator)).await.unwrap_or(false)
    }

    async fn record_findings(&self, findings: Vec<(Claim, Finding)>) -> Result<(), StoreError> {
        let record_all = move |tables: &mut Tables| {
            let mut notices = Vec::new();
            findings
                .iter()
                .try_for_each(|(sale, finding)| record(tables, sale, *finding, &mut notices))
                .map(|()| notices)
        };
        self.claims.write(record_all).await?.into_iter().for_each(|notices| self.announce(notices));
        Ok(())
    }

    fn announce(&self, notices: Notice) {
        let event = match notices {
            Notice::Unpaid { sale, why } => {
                tracing::error!(role = ROLE, sale, why, "a sale's transfer never arrived; it is taken out of revenue");
                "unpaid"
            }
            Notice::TrustedAgain(facilitator) => {
                tracing::info!(role = ROLE, facilitator, "the facilitator is trusted again");
                "facilitator_trusted"
            }
        };
        self.host.metrics.event(ROLE, event);
    }
}

fn record(tables: &mut Tables, sale: &Claim, finding: Finding, notices: &mut Vec<Notice>) -> Result<(), StoreError> {
    let facilitator = sale.progress.reported_by.clone();
    // Distrust costs only a short wait, so it begins before finality, which can be many minutes away.
    if let (Finding::Provisional(TransferOutcome::Void(_), _) | Finding::Final(TransferOutcome::Void(_)), Some(it)) =
        (finding, &facilitator)
    {
        tables.distrust(it)?;
    }
    match finding {
        Finding::Open => {}
        Finding::Provisional(_, lag) => tables.put_off_confirmation(sale, lag)?,
        Finding::Final(TransferOutcome::Paid(transaction)) => {
            let is_trusted_again = tables.confirm(sale, transaction)?;
            notices.extend(facilitator.filter(|_| is_trusted_again).map(Notice::TrustedAgain));
        }
        Finding::Final(TransferOutcome::Void(why)) => {
            notices.extend(tables.reverse(sale.id, why)?.then_some(Notice::Unpaid { sale: sale.id, why }));
        }
    }
    Ok(())
}

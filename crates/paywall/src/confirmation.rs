//! The background check that every paid sale's transfer is on chain. Any instance does it for all of them.

use std::collections::BTreeMap;

use bursar_money::Network;
use bursar_store::StoreError;

use crate::claim::{Claim, Table};
use crate::evidence::{Finding, Shown, Sought};
use crate::{ROLE, Shop};

const BATCH: usize = 200;

/// What the operator should hear of.
enum News {
    Unpaid { sale: i64, why: &'static str },
    TrustedAgain(String),
}

impl Shop {
    /// Looks for a batch of the transfers that are due, and says whether more may be. With none due, it asks no chain.
    pub(crate) async fn confirm_sales(&self) -> Result<bool, StoreError> {
        if !self.claims.read(|table| table.has_confirmations_due()).await? {
            return Ok(false);
        }
        let due = self.claims.write(|table| table.take_confirmations_due(BATCH)).await?;
        let mut more = due.len() == BATCH;

        let mut by_network = BTreeMap::<Network, Vec<Claim>>::new();
        for sale in due {
            by_network.entry(sale.order.key.network).or_default().push(sale);
        }
        for (network, sales) in by_network {
            let sought: Vec<_> = sales.iter().map(Sought::of).collect();
            match self.evidence(network).findings(&sought).await {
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
        self.claims.read(move |table| table.trusts(&facilitator)).await.unwrap_or(false)
    }

    async fn record_findings(&self, findings: Vec<(Claim, Finding)>) -> Result<(), StoreError> {
        let record_all = move |table: &mut Table| {
            let mut news = Vec::new();
            findings.iter().try_for_each(|(sale, finding)| record(table, sale, *finding, &mut news)).map(|()| news)
        };
        self.claims.write(record_all).await?.into_iter().for_each(|news| self.announce(news));
        Ok(())
    }

    fn announce(&self, news: News) {
        let event = match news {
            News::Unpaid { sale, why } => {
                tracing::error!(role = ROLE, sale, why, "a sale's transfer never arrived; it is taken out of revenue");
                "unpaid"
            }
            News::TrustedAgain(facilitator) => {
                tracing::info!(role = ROLE, facilitator, "the facilitator is trusted again");
                "facilitator_trusted"
            }
        };
        self.host.metrics.event(ROLE, event);
    }
}

fn record(table: &mut Table, sale: &Claim, finding: Finding, news: &mut Vec<News>) -> Result<(), StoreError> {
    let facilitator = sale.progress.vouched_by.clone();
    // Distrust costs only a short wait, so it begins before finality, which can be many minutes away.
    if let (Finding::Provisional(Shown::Void(_), _) | Finding::Final(Shown::Void(_)), Some(it)) =
        (finding, &facilitator)
    {
        table.distrust(it)?;
    }
    match finding {
        Finding::Open => {}
        Finding::Provisional(_, lag) => table.put_off_confirmation(sale, lag)?,
        Finding::Final(Shown::Paid(transaction)) => {
            let is_trusted_again = table.confirm(sale, transaction)?;
            news.extend(facilitator.filter(|_| is_trusted_again).map(News::TrustedAgain));
        }
        Finding::Final(Shown::Void(why)) => {
            news.extend(table.reverse(sale.id, why)?.then_some(News::Unpaid { sale: sale.id, why }));
        }
    }
    Ok(())
}

//! The background round: lapsed leases, unknown settlements and old results. Any instance does it for all of them.

use std::collections::BTreeMap;

use bursar_money::Network;
use bursar_store::StoreError;

use crate::claim::{Claim, State, Tables, results};
use crate::finding::{Finding, TransferQuery};
use crate::names::ROLE;
use crate::seller::Seller;

/// Small enough that payments queued behind the transaction hardly notice it.
const BATCH: usize = 200;
/// SQLite reads a result in order to delete it, so a batch also ends once it has met this much.
const BATCH_BYTES: u64 = 16 << 20;

impl Seller {
    /// Handles a batch of the claims that are due, and says whether more may be due.
    pub(crate) async fn recover(&self) -> Result<bool, StoreError> {
        if self.claims.read(|tables| tables.due(1)).await?.is_empty() {
            return Ok(false);
        }
        let batch = self.claims.store.batch_size(BATCH);
        let (handled, more) = self.claims.write(move |tables| handle_due(tables, batch)).await?;

        let mut unknown = BTreeMap::<Network, Vec<Claim>>::new();
        for (before, claim) in handled {
            let Some(claim) = claim else { continue };
            if claim.progress.state != before {
                self.announce_recovery(claim.id, claim.progress.state);
            }
            if claim.progress.state == State::Unknown {
                unknown.entry(claim.order.obligation.network).or_default().push(claim);
            }
        }
        for (network, claims) in unknown {
            let overdue = self.overdue(network, &claims);
            self.resolve(network, claims).await?;
            self.announce_overdue(overdue).await?;
        }
        Ok(more)
    }

    /// Asks the chain about one unknown settlement at once, for a buyer who is waiting.
    pub(crate) async fn resolve_now(&self, claim: &Claim) -> Result<(), StoreError> {
        let finding = self.evidence(claim.order.obligation.network).finding(TransferQuery::continuing(claim)).await;
        self.conclude(finding.map(|finding| (claim.clone(), finding))).await
    }

    /// Whatever the chain does not decide is due again.
    async fn resolve(&self, network: Network, claims: Vec<Claim>) -> Result<(), StoreError> {
        let queries: Vec<_> = claims.iter().map(TransferQuery::continuing).collect();
        let findings = self.evidence(network).findings(&queries).await.unwrap_or_else(|error| {
            tracing::warn!(%error, %network, "cannot look up unknown settlements");
            Vec::new()
        });
        self.conclude(claims.into_iter().zip(findings)).await
    }

    /// Ends the claims that the chain has decided, and puts off those that wait for finality.
    async fn conclude(&self, findings: impl IntoIterator<Item = (Claim, Finding)>) -> Result<(), StoreError> {
        let (mut decided, mut waiting) = (Vec::new(), Vec::new());
        for (claim, finding) in findings {
            match (self.evidence(claim.order.obligation.network).verdict_on(finding), finding) {
                (Some(verdict), _) => decided.push((claim.id, verdict)),
                (None, Finding::Provisional(_, wait) | Finding::Waiting(wait)) => waiting.push((claim, wait)),
                (None, Finding::Open | Finding::Final(_)) => {}
            }
        }
        if decided.is_empty() && waiting.is_empty() {
            return Ok(());
        }
        let conclude = move |tables: &mut Tables| {
            for (claim, wait) in &waiting {
                tables.await_finality(claim, wait.sighting, wait.lag)?;
            }
            decided.into_iter().map(|(id, verdict)| tables.conclude(id, verdict)).collect::<Result<Vec<_>, _>>()
        };
        for (id, state) in self.claims.write(conclude).await?.into_iter().flatten() {
            self.announce_recovery(id, state);
        }
        Ok(())
    }

    fn announce_recovery(&self, sale: i64, state: State) {
        let state: &str = state.into();
        tracing::info!(role = ROLE, sale, state, "recovered");
        self.host.metrics.event(ROLE, state);
    }
}

/// A claim's earlier state, and the claim as it now stands unless it was pruned.
type Handled = (State, Option<Claim>);

/// Also says whether more may be due.
fn handle_due(tables: &mut Tables, batch: usize) -> Result<(Vec<Handled>, bool), StoreError> {
    let (mut handled, mut bytes) = (Vec::new(), 0);
    for claim in tables.due(batch)? {
        // An unknown sale keeps its result, and is looked for on chain together with the others.
        if claim.progress.state == State::Settled {
            bytes += results::size(tables.tx, claim.id)?.unwrap_or(0);
        }
        handled.push((claim.progress.state, tables.handle_due(claim)?));
        if bytes >= BATCH_BYTES {
            return Ok((handled, true));
        }
    }
    let more = handled.len() == batch;
    Ok((handled, more))
}

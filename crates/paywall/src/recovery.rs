//! The background round: lapsed leases, unknown settlements and old results. Any instance does it for all of them.

use std::collections::BTreeMap;

use bursar_money::Network;
use bursar_store::StoreError;

use crate::claim::{Claim, Event, State, Tables};
use crate::evidence::TransferQuery;
use crate::names::ROLE;
use crate::seller::Seller;

/// Small enough that payments queued behind the transaction hardly notice it.
const BATCH: usize = 200;

impl Seller {
    /// Handles a batch of the claims that are due, and says whether more may be due.
    pub(crate) async fn recover(&self) -> Result<bool, StoreError> {
        if self.claims.read(|tables| tables.due(1)).await?.is_empty() {
            return Ok(false);
        }
        let handled = self.claims.write(handle_due).await?;
        let more = handled.len() == BATCH;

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
            self.resolve(network, claims).await?;
        }
        Ok(more)
    }

    /// Asks the chain about one unknown settlement at once, for a buyer who is waiting.
    pub(crate) async fn resolve_now(&self, claim: &Claim) -> Result<(), StoreError> {
        let verdict = self.evidence(claim.order.obligation.network).verdict(TransferQuery::of(claim)).await;
        self.conclude(verdict.map(|verdict| (claim.id, verdict)).into_iter().collect()).await
    }

    /// Whatever the chain does not decide is due again soon.
    async fn resolve(&self, network: Network, claims: Vec<Claim>) -> Result<(), StoreError> {
        let queries: Vec<_> = claims.iter().map(TransferQuery::of).collect();
        let verdicts = self.evidence(network).verdicts(&queries).await.unwrap_or_else(|error| {
            tracing::warn!(%error, %network, "cannot look up unknown settlements");
            Vec::new()
        });
        let decided = claims.iter().zip(verdicts).filter_map(|(claim, verdict)| Some((claim.id, verdict?)));
        self.conclude(decided.collect()).await
    }

    async fn conclude(&self, decided: Vec<(i64, Event)>) -> Result<(), StoreError> {
        if decided.is_empty() {
            return Ok(());
        }
        let conclude = move |tables: &mut Tables| {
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

/// Each claim's earlier state, and the claim as it now stands unless it was pruned.
fn handle_due(tables: &mut Tables) -> Result<Vec<(State, Option<Claim>)>, StoreError> {
    tables.due(BATCH)?.into_iter().map(|claim| Ok((claim.progress.state, tables.handle_due(claim)?))).collect()
}

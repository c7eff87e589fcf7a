//! The background round: lapsed leases, unknown settlements and old results. Any instance does it for all of them.

use std::collections::BTreeMap;

use bursar_money::Network;
use bursar_store::StoreError;

use crate::claim::{Claim, Event, Key, State, Table};
use crate::evidence::Sought;
use crate::{ROLE, Shop};

/// Small enough that payments queued behind the transaction hardly notice it.
const BATCH: usize = 200;

impl Shop {
    /// Attends to a batch of the claims that are due, and says whether more may be.
    pub(crate) async fn recover(&self) -> Result<bool, StoreError> {
        if self.claims.read(|table| table.due(1)).await?.is_empty() {
            return Ok(false);
        }
        let attended = self.claims.write(attend).await?;
        let more = attended.len() == BATCH;

        let mut unknown = BTreeMap::<Network, Vec<Claim>>::new();
        for (before, claim) in attended {
            let Some(claim) = claim else { continue };
            if claim.progress.state != before {
                self.note(claim.id, claim.progress.state);
            }
            if claim.progress.state == State::Unknown {
                unknown.entry(claim.order.key.network).or_default().push(claim);
            }
        }
        for (network, claims) in unknown {
            self.resolve(network, claims).await?;
        }
        Ok(more)
    }

    /// Asks the chain about one unknown settlement at once, for a buyer who is waiting.
    pub(crate) async fn resolve_now(&self, claim: &Claim) -> Result<(), StoreError> {
        let verdict = self.evidence(claim.order.key.network).verdict(Sought::of(claim)).await;
        self.conclude(verdict.map(|verdict| (claim.order.key, verdict)).into_iter().collect()).await
    }

    /// Whatever the chain does not decide is due again soon.
    async fn resolve(&self, network: Network, claims: Vec<Claim>) -> Result<(), StoreError> {
        let sought: Vec<_> = claims.iter().map(Sought::of).collect();
        let verdicts = self.evidence(network).verdicts(&sought).await.unwrap_or_else(|error| {
            tracing::warn!(%error, %network, "cannot look up unknown settlements");
            Vec::new()
        });
        let decided = claims.iter().zip(verdicts).filter_map(|(claim, verdict)| Some((claim.order.key, verdict?)));
        self.conclude(decided.collect()).await
    }

    async fn conclude(&self, decided: Vec<(Key, Event)>) -> Result<(), StoreError> {
        if decided.is_empty() {
            return Ok(());
        }
        let conclude = move |table: &mut Table| {
            decided.into_iter().map(|(key, verdict)| table.conclude(&key, verdict)).collect::<Result<Vec<_>, _>>()
        };
        for (id, state) in self.claims.write(conclude).await?.into_iter().flatten() {
            self.note(id, state);
        }
        Ok(())
    }

    fn note(&self, sale: i64, state: State) {
        let state: &str = state.into();
        tracing::info!(role = ROLE, sale, state, "recovered");
        self.host.metrics.event(ROLE, state);
    }
}

/// Each claim's earlier state, and the claim as it now stands unless it was pruned.
fn attend(table: &mut Table) -> Result<Vec<(State, Option<Claim>)>, StoreError> {
    table.due(BATCH)?.into_iter().map(|claim| Ok((claim.progress.state, table.attend(claim)?))).collect()
}

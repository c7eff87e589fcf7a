//! Reads the nonces of the holds that have expired, or that a log says were cancelled.

use bursar_chain::{B256, Block, Chain, ChainError, Fate, Hold};
use bursar_store::StoreError;

use crate::ledger::{open_holds, resolve};
use crate::{Authority, ReconcileError};

const STATE_READS_PER_COMMIT: usize = 500;

impl Authority {
    /// Says whether any were due. A spent nonce whose vendor named no transaction costs a search, and it makes at most
    /// `max_searches`.
    pub(super) async fn resolve_due_holds(
        &self,
        chain: &Chain,
        wallet: i64,
        head: Block,
        mut max_searches: usize,
    ) -> Result<bool, ReconcileError> {
        let mut outcome = Ok(false);
        loop {
            let due =
                self.store.read(move |tx| open_holds::due(tx, wallet, head.timestamp, STATE_READS_PER_COMMIT)).await?;
            if due.is_empty() {
                return outcome;
            }
            // The unspent ones are released first, so that they never wait on the search for another's transaction.
            let states = chain.spent(Vec::from_iter(due.iter().map(|(hold, _)| &hold.obligation)), &head).await?;
            let (spent, unspent): (Vec<_>, Vec<_>) = due.into_iter().zip(states).partition(|(_, is_spent)| *is_spent);
            let fates = unspent.iter().map(|((hold, _), _)| (hold.nonce, hold.fate_if_unspent(&head))).collect();
            self.apply_fates(chain, wallet, fates, head).await?;

            let spent: Vec<_> = spent.into_iter().map(|(due, _)| due).collect();
            let mut fates = vec![Fate::Open; spent.len()];
            let traced = trace(chain, &spent, &head, &mut fates, &mut max_searches).await;
            outcome = outcome.and(traced.map(|()| true).map_err(Into::into));
            self.apply_fates(chain, wallet, spent.iter().map(|(hold, _)| hold.nonce).zip(fates).collect(), head)
                .await?;
        }
    }

    async fn apply_fates(
        &self,
        chain: &Chain,
        wallet: i64,
        fates: Vec<(B256, Fate)>,
        head: Block,
    ) -> Result<(), StoreError> {
        if !fates.is_empty() {
            let now = self.host.clock.now();
            let changes = self.store.write(move |tx| resolve::apply_fates(tx, wallet, &fates, head, now)).await?;
            self.log_changes(&changes, chain);
        }
        Ok(())
    }
}

/// Fills in the fates of spent holds: from the transactions that were named, and then by searching.
async fn trace(
    chain: &Chain,
    spent: &[(Hold, Option<B256>)],
    head: &Block,
    fates: &mut [Fate],
    max_searches: &mut usize,
) -> Result<(), ChainError> {
    let named = spent.iter().enumerate().filter_map(|(index, (hold, hint))| Some((index, (hold.obligation, (*hint)?))));
    let (indices, named): (Vec<_>, Vec<_>) = named.unzip();
    // A vendor may have named a transaction that the node refuses to show.
    let by_hints = chain.fates_in(&named, head).await.unwrap_or_default();
    indices.into_iter().zip(by_hints).for_each(|(index, fate)| fates[index] = fate);

    let open: Vec<_> = (0..spent.len()).filter(|index| fates[*index] == Fate::Open).take(*max_searches).collect();
    *max_searches -= open.len();
    let found = chain.fates_at(&Vec::from_iter(open.iter().map(|index| spent[*index].0)), head).await?;
    open.into_iter().zip(found).for_each(|(index, fate)| fates[index] = fate);
    Ok(())
}

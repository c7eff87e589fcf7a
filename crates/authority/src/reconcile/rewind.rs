//! Undoes what a reorganisation has taken off the chain.

use bursar_chain::{Block, Chain};

use crate::ledger::wallets::Wallet;
use crate::ledger::{postings, resolve, transfers};
use crate::{Authority, ROLE, ReconcileError};

/// So much of the chain before the cursor is read again, unless something later is known to be on the chain still.
const REWIND_SECONDS: u64 = 600;

impl Authority {
    /// `replacement` is the block that is now at the cursor's height. Says whether it stored anything.
    pub(super) async fn rewind(
        &self,
        chain: &Chain,
        wallet: Wallet,
        replacement: &Block,
    ) -> Result<bool, ReconcileError> {
        let (id, end) = (wallet.id, replacement.number + 1);
        let recent = chain.block_before(replacement.timestamp.saturating_sub(REWIND_SECONDS), replacement).await?;

        // Captures keep their blocks' hashes. Go back to before the oldest that has gone.
        let (mut number, mut before, mut last_canonical) = (recent.number, end, 0);
        while let Some(block) = self.store.read(move |tx| postings::last_capture(tx, id, before)).await? {
            if chain.block(block.number).await?.hash == block.hash {
                last_canonical = block.number;
                break;
            }
            (before, number) = (block.number, number.min(block.number.saturating_sub(1)));
        }
        // The opening balance already includes the blocks up to the first.
        number = number.max(last_canonical).max(wallet.first_block.unwrap_or(0)).min(replacement.number);

        // A transfer that is still in its block is kept, since the node may no longer be able to lead to it. One that is
        // after a capture that has gone was mined again, and does not show where the chain forked.
        while let Some((block, transaction)) =
            self.store.read(move |tx| transfers::last(tx, id, number, before)).await?
        {
            let receipt = chain.receipts(&[transaction]).await?.swap_remove(0);
            if receipt.is_some_and(|receipt| receipt.block_number == block) {
                number = block;
                break;
            }
            before = block;
        }

        let (to, now) = (chain.block(number).await?, self.host.clock.now());
        let write = self.store.write(move |tx| resolve::rewind(tx, id, wallet.cursor, to, last_canonical, now));
        let Some(changes) = write.await? else { return Ok(false) };
        tracing::warn!(role = ROLE, network = %chain.network(), block = replacement.number, "the chain was reorganised");
        self.host.metrics.event(ROLE, "reorg");
        self.log_changes(&changes, chain);
        Ok(true)
    }
}

//! Books what left a wallet and what came into it, up to the head.

use bursar_chain::{Block, Chain, Cursor, Mark};
use bursar_store::Tx;

use crate::ledger::resolve::{self, ScannedBlocks};
use crate::ledger::wallets::Wallet;
use crate::ledger::{instant, open_holds, postings, signed};
use crate::month::Month;
use crate::{Authority, ROLE, ReconcileError};

/// After a reorganisation, so much of the chain before the cursor is read again.
const REWIND_SECONDS: u64 = 600;
/// A longer backlog of logs is left to the balance and the receipts.
const MAX_LOG_QUERIES: u64 = 250;
const HINTS_PER_STEP: usize = 2000;

/// What a loop knows of a wallet that the ledger does not.
#[derive(Default)]
pub struct Quiet {
    /// Whether the head has reached any of the wallet's holds.
    pub expects_payments: bool,
    /// The cursor, and a later block up to which nothing has happened.
    beyond: Option<(Cursor, Mark)>,
}

impl Authority {
    /// Says whether it stored anything. With `quiet`, it does so only if something has happened.
    pub(super) async fn book_transfers(
        &self,
        chain: &Chain,
        wallet: Wallet,
        head: &Block,
        mut quiet: Option<&mut Quiet>,
    ) -> Result<bool, ReconcileError> {
        let settings = self.settings.load_full();
        let lost_filter = self.lost_filter(&wallet, &settings.policy).await?;
        let (id, account, time) = (wallet.id, wallet.account(), head.timestamp);
        let mut has_stored = false;
        loop {
            let read = move |tx: &mut Tx| open_holds::expectations(tx, id, time, HINTS_PER_STEP);
            let expected = self.store.read(read).await?;
            let wallet = expected.wallet;
            let after = match wallet.read_through() {
                // This node lags behind one that was read before, and knows nothing new.
                Some(after) if after.number > head.number => return Ok(has_stored),
                Some(after) => after,
                None => chain.block_before(wallet.watched_since, head).await?.into(),
            };
            // A statement is complete only once the ledger shows that the chain has been read past its month.
            let month_of = |time| Month::of(instant(time));
            let may_store_nothing = wallet.read_at.is_some_and(|read_at| month_of(read_at) == month_of(time));
            let beyond = quiet.as_ref().and_then(|it| it.beyond).filter(|(cursor, _)| Some(*cursor) == wallet.cursor);
            let quiet_through = beyond.map_or(after, |(_, mark)| mark);

            if let Some(quiet) = quiet.as_deref_mut().filter(|it| may_store_nothing && !it.expects_payments)
                && Some(signed(chain.balance(account.token, account.owner, head).await?)) == expected.opening_units
                && let Some(mark) = chain.quiet_through(account, quiet_through, head).await
            {
                quiet.beyond = wallet.cursor.map(|cursor| (cursor, mark));
                return Ok(has_stored);
            }

            let activity = chain.activity(expected.query(after.number, quiet_through, MAX_LOG_QUERIES), head).await?;
            let (through, is_done) = (activity.through, activity.through.number >= head.number);
            let is_uneventful = activity.outflows.is_empty()
                && activity.inflows.is_empty()
                && activity.fates.is_empty()
                && activity.unfound_units == Some(0);
            if let Some(quiet) = quiet.as_deref_mut().filter(|_| may_store_nothing && is_uneventful && is_done) {
                quiet.beyond = wallet.cursor.map(|cursor| (cursor, through.into()));
                return Ok(has_stored);
            }

            if let Some(cursor) = wallet.cursor {
                let canonical = chain.block(cursor.number).await?;
                if canonical.hash != cursor.hash {
                    has_stored |= self.rewind(chain, wallet, &canonical).await?;
                    continue;
                }
                if is_uneventful && cursor == through.into() {
                    return Ok(has_stored);
                }
            }
            let scanned =
                ScannedBlocks { from: wallet.cursor, after: after.number, activity, lost_filter: lost_filter.clone() };
            let now = self.host.clock.now();
            // Another instance may have taken this step. It will then take the rest too.
            let Some(changes) = self.store.write(move |tx| resolve::apply_activity(tx, id, &scanned, now)).await?
            else {
                return Ok(has_stored);
            };
            self.log_changes(&changes, chain);
            if is_done {
                return Ok(true);
            }
            has_stored = true;
        }
    }

    /// Undoes what a reorganisation has taken off the chain. `replacement` is the block now at the cursor's height.
    async fn rewind(&self, chain: &Chain, wallet: Wallet, replacement: &Block) -> Result<bool, ReconcileError> {
        let id = wallet.id;
        let recent = chain.block_before(replacement.timestamp.saturating_sub(REWIND_SECONDS), replacement).await?;
        // Captures keep their blocks' hashes. The newest that is still on the chain is a point to go on from.
        let (mut before, mut number) = (i64::MAX.unsigned_abs(), recent.number);
        let mut last_canonical = 0;
        while let Some(block) = self.store.read(move |tx| postings::last_capture(tx, id, before)).await? {
            if chain.block(block.number).await?.hash == block.hash {
                last_canonical = block.number;
                break;
            }
            (before, number) = (block.number, number.min(block.number.saturating_sub(1)));
        }
        // The opening balance already includes the blocks up to the first.
        let number = number.max(last_canonical).max(wallet.first_block.unwrap_or(0)).min(replacement.number);
        let (to, now) = (chain.block(number).await?, self.host.clock.now());
        let write = self.store.write(move |tx| resolve::rewind(tx, id, wallet.cursor, to, last_canonical, now));
        let Some(changes) = write.await? else { return Ok(false) };
        tracing::warn!(role = ROLE, network = %chain.network(), block = replacement.number, "the chain was reorganised");
        self.host.metrics.event(ROLE, "reorg");
        self.log_changes(&changes, chain);
        Ok(true)
    }
}

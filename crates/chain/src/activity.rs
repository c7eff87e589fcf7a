//! What happened to a wallet in a range of blocks, at a cost in proportion to what happened.
//!
//! Logs show it where they are cheap, and otherwise the receipts of the transactions that the caller has been told of.
//! Either way the balance must then agree. If it does not, the missing transfers are found from past balances.

use alloy_primitives::B256;

use crate::block::scale;
use crate::flows::{Flows, signed};
use crate::locate::Balances;
use crate::logs::LogRange;
use crate::{Block, Chain, ChainError, Fate, Hold, Inflow, Outflow, TokenAccount};

const FIRST_SPARE_HINTS: usize = 4;
/// A search returns after so many blocks, so that its findings are stored before a failure can lose them. It reads more
/// if there are many hints, since the next step reads those again.
const MIN_BLOCKS_PER_SEARCH: usize = 32;

/// What the caller knows of a wallet.
#[derive(Clone, Copy)]
pub struct ActivityQuery<'a> {
    /// The wallet.
    pub account: TokenAccount,
    /// The last block that the caller has accounted for.
    pub after: u64,
    /// The balance at that block by the caller's books. `None` takes the chain's word.
    pub opening_units: Option<i128>,
    /// That block, or a later one up to which the logs are known to show nothing.
    pub logs_after: Mark,
    /// The most queries for logs that the caller can wait for, besides those that save reading receipts.
    pub max_log_queries: u64,
    /// Transactions that someone has named as the wallet's, oldest first. None is believed until its receipt is read.
    pub hints: &'a [B256],
    /// Later ones, which are probably after the head. They are read only while the balance disagrees.
    pub spare_hints: &'a [B256],
    /// Whether the caller has more hints than it gave. The range then ends with the last one's block.
    pub has_more_hints: bool,
    /// The payments that the wallet may have made.
    pub holds: &'a [Hold],
}

/// A block's height, and its time or an earlier one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub struct Mark {
    pub number: u64,
    pub timestamp: u64,
}

/// What a range of blocks showed.
#[derive(Debug)]
pub struct Activity {
    /// What left, oldest first.
    pub outflows: Vec<Outflow>,
    /// What came in, oldest first.
    pub inflows: Vec<Inflow>,
    /// What the state shows of holds that no outflow accounts for, by nonce.
    pub fates: Vec<(B256, Fate)>,
    /// The last block of the range. The caller has caught up once this is the head.
    pub through: Block,
    /// The balance at that block, unless the node has pruned it.
    pub closing_units: Option<u128>,
    /// What the balance gained, or lost if negative, in transfers that could not be found. `None` if the node has
    /// pruned a balance that would show it.
    pub unfound_units: Option<i128>,
    /// Whether logs were read. If not, transfers in and out that cancel each other may have been missed.
    pub has_read_logs: bool,
}

impl Activity {
    /// Whether nothing happened, and the balance agrees.
    pub fn is_uneventful(&self) -> bool {
        self.outflows.is_empty() && self.inflows.is_empty() && self.fates.is_empty() && self.unfound_units == Some(0)
    }
}

impl From<Block> for Mark {
    fn from(Block { number, timestamp, .. }: Block) -> Self {
        Self { number, timestamp }
    }
}

impl Chain {
    /// What happened after `query.after`: up to `head`, or in as many blocks as are best read at once.
    pub async fn activity(&self, query: ActivityQuery<'_>, head: &Block) -> Result<Activity, ChainError> {
        let ActivityQuery { account, after, .. } = query;
        let mut flows = Flows::new(account);

        // 1. Read the logs of what left, or else the hinted receipts.
        let logs = match query.log_range(head) {
            Some(range) => self.logs(&account.outflow_filter(), range).await,
            None => None,
        };
        let (mut through, has_read_logs) = (*head, logs.is_some());
        if let Some((logs, last)) = logs {
            flows.add(self, logs).await?;
            through = if last.number < head.number { last } else { *head };
        } else if after < head.number {
            self.add_hinted(&mut flows, query.hints, after, head).await?;
            let last_hinted = flows.outflows.values().next_back().filter(|_| query.has_more_hints);
            through = last_hinted.map_or(*head, |outflow| outflow.block);
            flows.keep_blocks(|number| number <= through.number);
        }

        // 2. Read the balance. It is read by the head's hash, so it fails if those flows are of a fork that has gone.
        let head_units = match self.balance(account.token, account.owner, head).await {
            Err(ChainError::Rejected(_)) if has_read_logs && self.block(head.number).await? == *head => None,
            units => Some(units?),
        };
        let mut balances = Balances::new(self, account, head, head_units, &through);
        let opening = match query.opening_units {
            None => balances.at(after).await?.map(signed),
            known => known,
        };
        let mut closing = balances.at(through.number).await?;
        let difference = |flows: &Flows, closing: Option<u128>| {
            Some(signed(closing?).saturating_sub(opening?).saturating_sub(flows.net_through(u64::MAX)))
        };

        // 3. While it disagrees, try the cheap explanations: logs of what came in, or later hints.
        if has_read_logs && difference(&flows, closing) != Some(0) {
            self.add_logged_inflows(&mut flows, &query, &through).await?;
        }
        let (mut spare, mut page) = (query.spare_hints, FIRST_SPARE_HINTS);
        while !has_read_logs && !spare.is_empty() && difference(&flows, closing) < Some(0) {
            let (hints, later) = spare.split_at(page.min(spare.len()));
            let is_of_use = self.add_hinted(&mut flows, hints, after, &through).await?;
            (spare, page) = (if is_of_use { later } else { &[] }, page * 2);
        }

        // 4. Find what is still missing from past balances.
        let is_unbalanced = |flows: &Flows| closing.is_some() && difference(flows, closing) != Some(0);
        let max_blocks = MIN_BLOCKS_PER_SEARCH.max(query.hints.len() / 4);
        let (mut stopped_at, mut fates) = (None, Vec::new());
        if is_unbalanced(&flows) {
            stopped_at = balances.locate(&mut flows, after, through.number, max_blocks).await?;
        }

        // 5. A payment that a deposit of the same size hides shows in its nonce's state, and then leads to the deposit.
        if stopped_at.is_none() && closing.is_some() && (!has_read_logs || is_unbalanced(&flows)) {
            fates = self.fates_of_unseen(query.holds, &flows, &through).await?;
            let transactions = Vec::from_iter(fates.iter().filter_map(|(_, fate)| fate.transaction()));
            if self.add_hinted(&mut flows, &transactions, after, &through).await? && is_unbalanced(&flows) {
                stopped_at = balances.locate(&mut flows, after, through.number, max_blocks).await?;
            }
        }
        if let Some(last) = stopped_at {
            (through, closing) = (last, balances.at(last.number).await?);
            flows.keep_blocks(|number| number <= last.number);
            fates.clear();
        }

        let seen = flows.nonces();
        fates.retain(|(hold, _)| !seen.contains(&hold.nonce));
        let taken = fates.iter().map(|(hold, fate)| signed(fate.units_taken(hold))).fold(0, i128::saturating_add);
        let unfound_units = difference(&flows, closing).map(|units| units.saturating_add(taken));
        if unfound_units.is_some_and(|units| units != 0) && self.block(head.number).await? != *head {
            return Err(ChainError::OutOfStep(head.number));
        }
        Ok(Activity {
            outflows: flows.outflows.into_values().collect(),
            inflows: flows.inflows.into_values().collect(),
            fates: fates.into_iter().map(|(hold, fate)| (hold.nonce, fate)).collect(),
            through,
            closing_units: closing,
            unfound_units,
            has_read_logs,
        })
    }

    /// For a wallet whose balance has not changed: how far its logs show nothing, for one call at most. `None` if they
    /// show something.
    pub async fn quiet_through(&self, account: TokenAccount, quiet: Mark, head: &Block) -> Option<Mark> {
        /// Logs that have not been read for this long are given up, and the balance stands for them.
        const LONGEST_BACKLOG_SECONDS: u64 = 3600;
        if quiet.number >= head.number {
            return Some(quiet);
        }
        let seconds = head.timestamp.saturating_sub(quiet.timestamp);
        let range = LogRange::within(quiet.number + 1, head.number, LogRange::cheap_queries(seconds));
        match self.has_logs(&account.outflow_filter(), range).await {
            Some((true, _)) => None,
            Some((false, number)) if number < head.number => Some(Mark {
                number,
                timestamp: quiet.timestamp + scale(seconds, number - quiet.number, head.number - quiet.number),
            }),
            None if seconds < LONGEST_BACKLOG_SECONDS => Some(quiet),
            _ => Some((*head).into()),
        }
    }

    /// Adds the flows of these transactions that are after `after` and up to `through`. Says whether it found any.
    async fn add_hinted(
        &self,
        flows: &mut Flows,
        hints: &[B256],
        after: u64,
        through: &Block,
    ) -> Result<bool, ChainError> {
        // A facilitator may settle many payments in one transaction.
        let mut hints = hints.to_vec();
        hints.sort_unstable();
        hints.dedup();
        let receipts = self.receipts_if_served(&hints).await?.into_iter();
        let in_range = receipts.filter(|it| (after + 1..=through.number).contains(&it.block_number));
        let logs: Vec<_> = in_range.flat_map(|receipt| receipt.logs).collect();
        let has_any = !logs.is_empty();
        flows.add(self, logs).await.map(|()| has_any)
    }

    async fn add_logged_inflows(
        &self,
        flows: &mut Flows,
        query: &ActivityQuery<'_>,
        through: &Block,
    ) -> Result<(), ChainError> {
        let Some(mut range) = query.log_range(through) else { return Ok(()) };
        while range.first <= range.last
            && let Some((logs, last)) = self.logs(&query.account.inflow_filter(), range).await
        {
            flows.add(self, logs).await?;
            range.first = last.number + 1;
        }
        Ok(())
    }

    /// The fates, other than `Open`, of the holds that `flows` do not show.
    async fn fates_of_unseen(
        &self,
        holds: &[Hold],
        flows: &Flows,
        at: &Block,
    ) -> Result<Vec<(Hold, Fate)>, ChainError> {
        let seen = flows.nonces();
        let unseen: Vec<_> = holds.iter().filter(|hold| !seen.contains(&hold.nonce)).copied().collect();
        let fates = self.fates_at(&unseen, at).await?;
        Ok(unseen.into_iter().zip(fates).filter(|(_, fate)| *fate != Fate::Open).collect())
    }
}

impl ActivityQuery<'_> {
    /// The blocks whose logs are unread, if there are any. Logs save a call for each hint, and a step through them costs
    /// about five, so each five hints pay for one more query.
    fn log_range(&self, head: &Block) -> Option<LogRange> {
        let cheap = LogRange::cheap_queries(head.timestamp.saturating_sub(self.logs_after.timestamp));
        let queries = cheap.min(self.max_log_queries) + self.hints.len() as u64 / 5;
        (self.logs_after.number < head.number)
            .then(|| LogRange::within(self.logs_after.number + 1, head.number, queries))
    }
}

//! Finds out what happened to each hold. Missing data never counts as evidence, since a node may lag.
//!
//! This file fetches the data, and each instrument's reader interprets it.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use alloy_primitives::{Address, B256};
use bursar_scheme::{Instrument, Obligation};

use crate::bisect::Spending;
use crate::block::scale;
use crate::instrument::{MinedTransaction, Reader, reader};
use crate::logs::{LogFilter, LogRange};
use crate::{Block, Chain, ChainError, Fate, Hold, Since, TransactionReceipt};

/// Providers limit how many values one topic of a log filter may list.
const NONCES_PER_FILTER: usize = 100;
/// A log search starts this much earlier than its hint, because our clock and the chain's differ a little.
const CLOCK_SLACK_SECONDS: u64 = 30;
/// The most queries for the logs of one payment, when the node has pruned the state that would lead to it.
const LAST_RESORT_QUERIES: u64 = 200;
/// For how many payments of one filter that is tried.
const LAST_RESORTS: usize = 8;

impl Chain {
    /// The fate of each hold, in order, as of a block that [`Chain::head`] gave.
    pub async fn fates_at(&self, holds: &[Hold], head: &Block) -> Result<Vec<Fate>, ChainError> {
        // 1. The state says which nonces are spent. An unspent one is either expired or open.
        let mut fates = vec![Fate::Open; holds.len()];
        let mut spent = BTreeMap::<(Address, Instrument), Vec<IndexedHold>>::new();
        let states = self.spent(obligations(holds.iter()), head).await?;
        for (position, (hold, is_spent)) in holds.iter().zip(states).enumerate() {
            if is_spent {
                spent.entry((hold.asset, hold.instrument)).or_default().push((position, hold));
            } else {
                fates[position] = hold.fate_if_unspent(head);
            }
        }

        // 2. For each spent nonce, find the transaction that spent it: by logs, or else by reading past state.
        for mut group in spent.into_values() {
            group.sort_by_key(|(_, hold)| hold.since);
            for chunk in group.chunks(NONCES_PER_FILTER) {
                for (position, fate) in self.trace(chunk, head).await? {
                    fates[position] = fate;
                }
            }
        }
        Ok(fates)
    }

    /// Each obligation's fate according to the transaction given with it, as of `head`. This checks a facilitator's
    /// claim without searching logs. `Open` means only that this transaction proves nothing, or nothing yet.
    pub async fn fates_in(&self, claims: &[(Obligation, B256)], head: &Block) -> Result<Vec<Fate>, ChainError> {
        let needs_calldata = |(it, _): &&(Obligation, B256)| reader(it.instrument).needs_calldata();
        let with_calldata = claims.iter().filter(needs_calldata).map(|(_, hash)| *hash).collect();
        let mined =
            self.mined_transactions(claims.iter().map(|(_, hash)| *hash).collect(), with_calldata, head).await?;
        let fate = |(it, hash): &(Obligation, B256)| Some(reader(it.instrument).fate_in(it, mined.get(hash)?));
        Ok(claims.iter().map(|it| fate(it).unwrap_or(Fate::Open)).collect())
    }

    /// The fates of spent holds of one token and one instrument, as far as the node shows them.
    async fn trace(&self, holds: &[IndexedHold<'_>], head: &Block) -> Result<Vec<(usize, Fate)>, ChainError> {
        let mut waiting = VecDeque::from_iter(holds.iter().copied());
        let mut found = self.trace_by_logs(&mut waiting, head, LogRange::cheap_queries).await?;
        let (mut oldest_kept, mut last_resorts) = (None::<Block>, 0);
        while let Some(indexed @ (position, hold)) = waiting.pop_front() {
            let mut fate = match oldest_kept.filter(|block| hold.valid_before <= block.timestamp) {
                Some(block) => Fate::SpentInPrunedBlock { block },
                None => {
                    let (fate, mined) = self.trace_by_state(hold, &waiting, head).await?;
                    // Concurrent payments share a block, which is read only once.
                    found.extend(take_shown(&mut waiting, mined.iter()));
                    fate
                }
            };
            if let Fate::SpentInPrunedBlock { block } = fate {
                (oldest_kept, last_resorts) = (Some(block), last_resorts + 1);
            }
            if matches!(fate, Fate::SpentInPrunedBlock { .. }) && last_resorts <= LAST_RESORTS {
                let by_logs = self.trace_by_logs(&mut [indexed].into(), head, |_| LAST_RESORT_QUERIES).await?;
                fate = by_logs.first().map_or(fate, |(_, fate)| *fate);
            }
            found.push((position, fate));
        }
        Ok(found)
    }

    /// Reads the logs of the time in which the holds could be redeemed, if that takes no more queries than
    /// `max_queries` allows for so many seconds. Each hold that it does not find stays in `holds`.
    async fn trace_by_logs(
        &self,
        holds: &mut VecDeque<IndexedHold<'_>>,
        head: &Block,
        max_queries: fn(u64) -> u64,
    ) -> Result<Vec<(usize, Fate)>, ChainError> {
        let mut found = Vec::new();
        if !self.may_serve_logs() {
            return Ok(found);
        }
        let start = match holds[0].1.since {
            Since::Block(number) => self.block(number.min(head.number)).await?,
            Since::Time(time) => self.block_before(time.saturating_sub(CLOCK_SLACK_SECONDS), head).await?,
        };
        let expiry = holds.iter().map(|(_, hold)| hold.valid_before).fold(start.timestamp, u64::max);
        let (seconds, all_seconds) = (
            expiry.min(head.timestamp).saturating_sub(start.timestamp),
            head.timestamp.saturating_sub(start.timestamp),
        );
        let blocks = scale(head.number - start.number, seconds + 1, all_seconds + 1);
        let least_blocks = blocks.div_ceil(max_queries(seconds));

        let mut range = LogRange { first: start.number, last: head.number, least_blocks };
        while let Some((_, first)) = holds.front().filter(|_| range.first <= range.last) {
            let (reader, remaining) = (reader(first.instrument), obligations(holds.iter().map(|(_, hold)| *hold)));
            let filter = LogFilter { contract: first.asset, topics: reader.log_filter(&remaining).into() };
            let Some((logs, last)) = self.logs(&filter, range).await else { break };
            let candidates = logs.iter().filter(|log| remaining.iter().any(|it| reader.is_candidate(it, log)));
            let mined =
                self.mined_transactions_for(reader, candidates.map(|log| log.transaction_hash).collect(), head).await?;
            found.extend(take_shown(holds, mined.values()));
            if last.timestamp > expiry {
                break;
            }
            range.first = last.number + 1;
        }
        Ok(found)
    }

    /// Finds the block in which a hold's nonce was spent. Gives its fate, and that block's transactions that may concern
    /// it or the `others`.
    async fn trace_by_state(
        &self,
        hold: &Hold,
        others: &VecDeque<IndexedHold<'_>>,
        head: &Block,
    ) -> Result<(Fate, Vec<MinedTransaction>), ChainError> {
        let reader = reader(hold.instrument);
        let Spending { block, is_certain } = self.find_spending_block(hold, head).await?;
        let mut receipts = self.block_receipts(&block).await?;
        let wanted = || others.iter().map(|(_, other)| *other).chain([hold]);
        receipts.retain(|receipt| receipt.logs.iter().any(|log| wanted().any(|it| reader.is_candidate(it, log))));
        let with_calldata = receipts.iter().filter(|_| reader.needs_calldata()).flat_map(|it| it.logs.first());
        let mut transactions = self.transactions_of(with_calldata).await?;
        let complete = |receipt: TransactionReceipt| {
            let transaction = transactions.remove(&receipt.transaction_hash);
            MinedTransaction { receipt, block, transaction }
        };
        let mined: Vec<_> = receipts.into_iter().map(complete).collect();
        let fate = match fate_among(reader, hold, mined.iter()) {
            Some(fate) => fate,
            // Past state was read by height, so the chain must not have been reorganised meanwhile.
            None if self.block(head.number).await? != *head => return Err(ChainError::OutOfStep(head.number)),
            None if is_certain => reader.fate_if_untraced(block),
            None => Fate::SpentInPrunedBlock { block },
        };
        Ok((fate, mined))
    }

    async fn mined_transactions_for(
        &self,
        reader: &dyn Reader,
        hashes: BTreeSet<B256>,
        head: &Block,
    ) -> Result<BTreeMap<B256, MinedTransaction>, ChainError> {
        let with_calldata = if reader.needs_calldata() { hashes.clone() } else { BTreeSet::new() };
        self.mined_transactions(hashes, with_calldata, head).await
    }

    /// Fetches these transactions. One is left out if the node lacks any part of it, or if its block is not canonical
    /// or is newer than `head`.
    async fn mined_transactions(
        &self,
        hashes: BTreeSet<B256>,
        with_calldata: BTreeSet<B256>,
        head: &Block,
    ) -> Result<BTreeMap<B256, MinedTransaction>, ChainError> {
        let receipts: Vec<_> = self.receipts(&Vec::from_iter(hashes)).await?.into_iter().flatten().collect();
        let numbers = receipts.iter().map(|receipt| receipt.block_number);
        let blocks = self.canonical_blocks(numbers.filter(|number| *number <= head.number).collect()).await?;
        let mut transactions = self.transactions(&with_calldata).await?;
        let complete = |receipt: TransactionReceipt| {
            let (hash, block) = (receipt.transaction_hash, *blocks.get(&receipt.block_hash)?);
            let transaction = if with_calldata.contains(&hash) { Some(transactions.remove(&hash)?) } else { None };
            Some((hash, MinedTransaction { receipt, block, transaction }))
        };
        Ok(receipts.into_iter().filter_map(complete).collect())
    }
}

/// A hold, and its position in the caller's list.
type IndexedHold<'a> = (usize, &'a Hold);

fn obligations<'a>(holds: impl Iterator<Item = &'a Hold>) -> Vec<&'a Obligation> {
    holds.map(|hold| &hold.obligation).collect()
}

/// Removes the holds whose fate these transactions show, and gives those fates.
fn take_shown<'a>(
    holds: &mut VecDeque<IndexedHold>,
    mined: impl Iterator<Item = &'a MinedTransaction> + Clone,
) -> Vec<(usize, Fate)> {
    let mut shown = Vec::new();
    holds.retain(|(position, hold)| {
        let fate = fate_among(reader(hold.instrument), hold, mined.clone());
        shown.extend(fate.map(|fate| (*position, fate)));
        fate.is_none()
    });
    shown
}

fn fate_among<'a>(reader: &dyn Reader, hold: &Hold, mined: impl Iterator<Item = &'a MinedTransaction>) -> Option<Fate> {
    mined.map(|mined| reader.fate_in(hold, mined)).find(|fate| *fate != Fate::Open)
}

//! Finds out what happened to each hold. Missing data never counts as evidence, since a node may lag.
//!
//! This file fetches the data, and each instrument's reader interprets it.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::PoisonError;
use std::time::Duration;

use alloy_primitives::{Address, B256};
use bursar_scheme::{Instrument, Obligation};
use tokio::time::Instant;

use crate::bisect::Spending;
use crate::instrument::{MinedTransaction, Reader, reader};
use crate::{Block, Chain, ChainError, Fate, Hold, Since, TransactionReceipt};

/// Providers limit how many values one topic of a log filter may list.
const NONCES_PER_FILTER: usize = 100;
/// A log search starts this much earlier than its hint, because our clock and the chain's differ a little.
const CLOCK_SLACK_SECONDS: u64 = 30;
/// How long to stop asking for logs after a provider refuses them. Each refusal can cost seconds of retries.
const LOGS_RETRY_AFTER: Duration = Duration::from_secs(600);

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
            } else if head.timestamp >= hold.valid_before {
                fates[position] = Fate::ExpiredUnused;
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
        let refused_at = || self.provider.logs_refused_at.lock().unwrap_or_else(PoisonError::into_inner);
        let may_ask_for_logs = refused_at().is_none_or(|moment| moment.elapsed() >= LOGS_RETRY_AFTER);
        let (mut found, mut has_read_logs) = (Vec::new(), false);
        if may_ask_for_logs {
            match self.trace_by_logs(holds.to_vec(), head).await {
                // A firewall's refusal has no JSON-RPC in it, and so looks like a provider that is down.
                Err(
                    error @ (ChainError::Rejected(_)
                    | ChainError::RateLimited
                    | ChainError::TooLarge
                    | ChainError::Unreachable(_)),
                ) => tracing::warn!(%error, "cannot read logs; looking for spent nonces in the chain's state"),
                by_logs => (found, has_read_logs) = (by_logs?, true),
            }
        }
        for (position, hold) in holds {
            // If the instrument logs every use of a nonce, reading the block cannot find more than the logs did.
            let may_find_more = !has_read_logs || reader(hold.instrument).needs_calldata();
            if may_find_more && found.iter().all(|(traced, _)| traced != position) {
                found.push((*position, self.trace_by_state(hold, head).await?));
            }
        }
        // The other reads worked, so the provider is up and refuses only logs.
        if may_ask_for_logs && !has_read_logs {
            *refused_at() = Some(Instant::now());
        }
        Ok(found)
    }

    async fn trace_by_logs(
        &self,
        mut holds: Vec<IndexedHold<'_>>,
        head: &Block,
    ) -> Result<Vec<(usize, Fate)>, ChainError> {
        let mut from = match holds[0].1.since {
            Since::Block(number) => number.min(head.number),
            Since::Time(time) => self.block_before(time.saturating_sub(CLOCK_SLACK_SECONDS), head).await?.number,
        };
        let mut found = self.search_logs(&mut holds, from, head.number, head).await?;
        // A hold that is still missing was spent before its hint, or the node left out its log. Past state tells which.
        while !holds.is_empty() && from > 0 {
            let earlier = self.block(from - 1).await?;
            let spent = match self.spent(obligations(holds.iter().map(|(_, hold)| *hold)), &earlier).await {
                Err(ChainError::Rejected(rejection)) => {
                    tracing::warn!(%rejection, block = earlier.number, "cannot look further back for a spent nonce");
                    break;
                }
                spent => spent?,
            };
            holds = holds.into_iter().zip(spent).filter_map(|(it, spent)| spent.then_some(it)).collect();
            from = earlier.number.saturating_sub(head.number - earlier.number);
            found.extend(self.search_logs(&mut holds, from, earlier.number, head).await?);
        }
        Ok(found)
    }

    /// Reads logs forwards until the range ends or `holds` is empty, removing each hold that it finds.
    async fn search_logs(
        &self,
        holds: &mut Vec<IndexedHold<'_>>,
        from: u64,
        to: u64,
        head: &Block,
    ) -> Result<Vec<(usize, Fate)>, ChainError> {
        let (mut found, mut next) = (Vec::new(), from);
        while let Some((_, first)) = holds.first().filter(|_| next <= to) {
            let (reader, remaining) = (reader(first.instrument), obligations(holds.iter().map(|(_, hold)| *hold)));
            let (logs, last) = self.logs(first.asset, &reader.log_filter(&remaining), next, to).await?;
            let candidates = logs.iter().filter(|log| remaining.iter().any(|it| reader.is_candidate(it, log)));
            let mined =
                self.mined_transactions_for(reader, candidates.map(|log| log.transaction_hash).collect(), head).await?;
            holds.retain(|(position, hold)| {
                let fate = fate_among(reader, hold, mined.values());
                found.extend(fate.map(|fate| (*position, fate)));
                fate.is_none()
            });
            next = last.number + 1;
        }
        Ok(found)
    }

    /// Finds the block in which a hold's nonce was spent, and reads that block's transactions.
    async fn trace_by_state(&self, hold: &Hold, head: &Block) -> Result<Fate, ChainError> {
        let reader = reader(hold.instrument);
        let Spending { block, transactions, is_certain } = self.find_spending_block(hold, head).await?;
        let receipts = self.receipts(&transactions).await?;
        let is_complete = receipts.iter().all(|receipt| receipt.as_ref().is_some_and(|it| it.block_hash == block.hash));
        let has_candidate =
            |receipt: &TransactionReceipt| receipt.logs.iter().any(|log| reader.is_candidate(hold, log));
        let candidates: BTreeSet<_> =
            receipts.into_iter().flatten().filter(has_candidate).map(|it| it.transaction_hash).collect();
        let mined = self.mined_transactions_for(reader, candidates.clone(), head).await?;
        Ok(match fate_among(reader, hold, mined.values()) {
            Some(fate) => fate,
            None if is_certain && is_complete && mined.len() == candidates.len() => reader.fate_if_untraced(block),
            None => Fate::Open,
        })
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

fn fate_among<'a>(reader: &dyn Reader, hold: &Hold, mined: impl Iterator<Item = &'a MinedTransaction>) -> Option<Fate> {
    mined.map(|mined| reader.fate_in(hold, mined)).find(|fate| *fate != Fate::Open)
}

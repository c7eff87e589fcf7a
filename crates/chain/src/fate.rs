//! What became of holds, from positive evidence alone. Each instrument's reader says what the evidence means.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::PoisonError;
use std::time::Duration;

use alloy_primitives::{Address, B256};
use bursar_scheme::{Instrument, Obligation};
use tokio::time::Instant;

use crate::instrument::{Mined, Reader, reader};
use crate::{Block, Chain, ChainError, Fate, Hold, Receipt, Since};

/// Providers cap the alternatives in one topic of a filter.
const NONCES_PER_FILTER: usize = 100;
/// Our clock and the chain's disagree a little, and starting early is cheaper than looking back.
const CLOCK_SLACK_SECONDS: u64 = 30;
/// How long a provider that has refused logs is not asked for them. A refusal by rate limit takes seconds to be sure of.
const LOGS_PAUSE: Duration = Duration::from_secs(600);

impl Chain {
    /// The fate of each hold, in order, as of a block that [`Chain::head`] gave.
    pub async fn fates_at(&self, holds: &[Hold], head: &Block) -> Result<Vec<Fate>, ChainError> {
        // 1. The state says which nonces are spent. An unspent one is either expired or open.
        let mut fates = vec![Fate::Open; holds.len()];
        let mut spent = BTreeMap::<(Address, Instrument), Vec<Sought>>::new();
        let states = self.spent(obligations(holds.iter()), head).await?;
        for (position, (hold, is_spent)) in holds.iter().zip(states).enumerate() {
            if is_spent {
                spent.entry((hold.asset, hold.instrument)).or_default().push((position, hold));
            } else if head.timestamp >= hold.valid_before {
                fates[position] = Fate::ExpiredUnused;
            }
        }

        // 2. Transactions say what the others were spent on. Logs, or else the state at earlier blocks, lead to those.
        for mut alike in spent.into_values() {
            alike.sort_by_key(|(_, hold)| hold.since);
            for sought in alike.chunks(NONCES_PER_FILTER) {
                for (position, fate) in self.trace(sought, head).await? {
                    fates[position] = fate;
                }
            }
        }
        Ok(fates)
    }

    /// Each obligation's fate as far as its transaction shows it at `head`: the short way to check a facilitator's
    /// word, which reads no logs. `Open` means only that this transaction proves nothing, or nothing yet.
    pub async fn fates_in(&self, named: &[(Obligation, B256)], head: &Block) -> Result<Vec<Fate>, ChainError> {
        let needs_calldata = |(it, _): &&(Obligation, B256)| reader(it.instrument).needs_calldata();
        let with_calldata = named.iter().filter(needs_calldata).map(|(_, hash)| *hash).collect();
        let mined = self.mined(named.iter().map(|(_, hash)| *hash).collect(), with_calldata, head).await?;
        let fate = |(it, hash): &(Obligation, B256)| Some(reader(it.instrument).fate_in(it, mined.get(hash)?));
        Ok(named.iter().map(|it| fate(it).unwrap_or(Fate::Open)).collect())
    }

    /// The fates of spent holds of one token and one instrument, as far as the node shows them.
    async fn trace(&self, sought: &[Sought<'_>], head: &Block) -> Result<Vec<(usize, Fate)>, ChainError> {
        let refused_at = || self.provider.logs_refused_at.lock().unwrap_or_else(PoisonError::into_inner);
        let may_ask_for_logs = refused_at().is_none_or(|moment| moment.elapsed() >= LOGS_PAUSE);
        let (mut found, mut has_logs) = (Vec::new(), false);
        if may_ask_for_logs {
            match self.trace_by_logs(sought.to_vec(), head).await {
                // A firewall's refusal has no JSON-RPC in it, and so looks like a provider that is down.
                Err(
                    error @ (ChainError::Rejected(_)
                    | ChainError::RateLimited
                    | ChainError::TooLarge
                    | ChainError::Unreachable(_)),
                ) => tracing::warn!(%error, "cannot read logs; looking for spent nonces in the chain's state"),
                by_logs => (found, has_logs) = (by_logs?, true),
            }
        }
        for (position, hold) in sought {
            // Where every use of a nonce is logged, the block holds nothing that the logs did not show.
            let may_hold_more = !has_logs || reader(hold.instrument).needs_calldata();
            if may_hold_more && found.iter().all(|(traced, _)| traced != position) {
                found.push((*position, self.trace_by_state(hold, head).await?));
            }
        }
        // The provider has answered everything else, so it refuses logs and was not merely down.
        if may_ask_for_logs && !has_logs {
            *refused_at() = Some(Instant::now());
        }
        Ok(found)
    }

    async fn trace_by_logs(&self, mut sought: Vec<Sought<'_>>, head: &Block) -> Result<Vec<(usize, Fate)>, ChainError> {
        let mut from = match sought[0].1.since {
            Since::Block(number) => number.min(head.number),
            Since::Time(time) => self.block_before(time.saturating_sub(CLOCK_SLACK_SECONDS), head).await?.number,
        };
        let mut found = self.search(&mut sought, from, head.number, head).await?;
        // What is still missing was either spent before the hint, which the state shows, or left out by the node.
        while !sought.is_empty() && from > 0 {
            let earlier = self.block(from - 1).await?;
            let spent = match self.spent(obligations(sought.iter().map(|(_, hold)| *hold)), &earlier).await {
                Err(ChainError::Rejected(rejection)) => {
                    tracing::warn!(%rejection, block = earlier.number, "cannot look further back for a spent nonce");
                    break;
                }
                spent => spent?,
            };
            sought = sought.into_iter().zip(spent).filter_map(|(it, spent)| spent.then_some(it)).collect();
            from = earlier.number.saturating_sub(head.number - earlier.number);
            found.extend(self.search(&mut sought, from, earlier.number, head).await?);
        }
        Ok(found)
    }

    /// Reads logs forwards until nothing is left in `sought`, or the range ends.
    async fn search(
        &self,
        sought: &mut Vec<Sought<'_>>,
        from: u64,
        to: u64,
        head: &Block,
    ) -> Result<Vec<(usize, Fate)>, ChainError> {
        let (mut found, mut next) = (Vec::new(), from);
        while let Some((_, first)) = sought.first().filter(|_| next <= to) {
            let (reader, left) = (reader(first.instrument), obligations(sought.iter().map(|(_, hold)| *hold)));
            let (logs, last) = self.logs(first.asset, &reader.log_filter(&left), next, to).await?;
            let leads = logs.iter().filter(|log| left.iter().any(|it| reader.may_concern(it, log)));
            let mined = self.mined_for(reader, leads.map(|log| log.transaction_hash).collect(), head).await?;
            sought.retain(|(position, hold)| {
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
        let (block, transactions) = self.block_of_spending(hold, head).await?;
        let receipts = self.receipts(&transactions).await?;
        let is_whole = receipts.iter().all(|receipt| receipt.as_ref().is_some_and(|it| it.block_hash == block.hash));
        let concerns = |receipt: &Receipt| receipt.logs.iter().any(|log| reader.may_concern(hold, log));
        let leads: BTreeSet<_> =
            receipts.into_iter().flatten().filter(concerns).map(|it| it.transaction_hash).collect();
        let mined = self.mined_for(reader, leads.clone(), head).await?;
        Ok(match fate_among(reader, hold, mined.values()) {
            Some(fate) => fate,
            None if is_whole && mined.len() == leads.len() => reader.fate_if_untraced(block),
            None => Fate::Open,
        })
    }

    async fn mined_for(
        &self,
        reader: &dyn Reader,
        hashes: BTreeSet<B256>,
        head: &Block,
    ) -> Result<BTreeMap<B256, Mined>, ChainError> {
        let with_calldata = if reader.needs_calldata() { hashes.clone() } else { BTreeSet::new() };
        self.mined(hashes, with_calldata, head).await
    }

    /// Those of the transactions that the node shows whole, in a canonical block no newer than `head`.
    async fn mined(
        &self,
        hashes: BTreeSet<B256>,
        with_calldata: BTreeSet<B256>,
        head: &Block,
    ) -> Result<BTreeMap<B256, Mined>, ChainError> {
        let receipts: Vec<_> = self.receipts(&Vec::from_iter(hashes)).await?.into_iter().flatten().collect();
        let numbers = receipts.iter().map(|receipt| receipt.block_number);
        let blocks = self.canonical(numbers.filter(|number| *number <= head.number).collect()).await?;
        let mut transactions = self.transactions(&with_calldata).await?;
        let whole = |receipt: Receipt| {
            let (hash, block) = (receipt.transaction_hash, *blocks.get(&receipt.block_hash)?);
            let transaction = if with_calldata.contains(&hash) { Some(transactions.remove(&hash)?) } else { None };
            Some((hash, Mined { receipt, block, transaction }))
        };
        Ok(receipts.into_iter().filter_map(whole).collect())
    }
}

/// A hold, and its position in the caller's list.
type Sought<'a> = (usize, &'a Hold);

fn obligations<'a>(holds: impl Iterator<Item = &'a Hold>) -> Vec<&'a Obligation> {
    holds.map(|hold| &hold.obligation).collect()
}

fn fate_among<'a>(reader: &dyn Reader, hold: &Hold, mined: impl Iterator<Item = &'a Mined>) -> Option<Fate> {
    mined.map(|mined| reader.fate_in(hold, mined)).find(|fate| *fate != Fate::Open)
}

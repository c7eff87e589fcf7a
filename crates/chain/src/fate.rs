//! What became of an authorization, from positive evidence alone.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::PoisonError;
use std::time::Duration;

use alloy_primitives::{Address, B256, U256};
use alloy_sol_types::SolEvent;
use tokio::time::Instant;

use crate::{
    Block, Chain, ChainError, Log, Receipt,
    token::{AuthorizationCanceled, AuthorizationUsed, Transfer},
};

/// Providers cap the alternatives in one topic of a filter.
const NONCES_PER_FILTER: usize = 100;
/// Our clock and the chain's disagree a little, and starting early is cheaper than looking back.
const CLOCK_SLACK_SECONDS: u64 = 30;
/// How long a provider that has refused logs is not asked for them. A refusal by rate limit takes seconds to be sure of.
const LOGS_PAUSE: Duration = Duration::from_secs(600);

/// A signed EIP-3009 transfer, as far as the chain can show it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Authorization {
    /// The token contract.
    pub asset: Address,
    /// The payer.
    pub from: Address,
    /// The payee.
    pub to: Address,
    /// The amount, in the token's units.
    pub value: u128,
    /// What the token lets the payer use only once.
    pub nonce: B256,
    /// The first second, by the chain's clock, at which it can no longer be used.
    pub valid_before: u64,
    /// Where to start looking for it.
    pub since: Since,
}

/// A point at which an authorization was still unused. It is a hint: one that is too late costs time, not truth.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Since {
    /// A block's height.
    Block(u64),
    /// Seconds since the Unix epoch.
    Time(u64),
}

/// What the chain shows of an authorization, at the configured finality.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs, reason = "the fields say where the variant's event happened")]
pub enum Fate {
    /// It was used, and the token's very next log is its transfer.
    Paid { transaction: B256, block: Block },
    /// The payer cancelled it.
    Cancelled { transaction: B256, block: Block },
    /// Its nonce went to a different transfer of the payer's, so this one can never happen.
    UsedOtherwise { transaction: B256, block: Block },
    /// It was unused at a block in which it was already too late to use it.
    ExpiredUnused,
    /// Nothing is proven yet: it can still be used, or the node has not shown how it was.
    Open,
}

impl Authorization {
    /// Whether `receipt` shows this authorization being used for its own transfer.
    pub fn is_paid_by(&self, receipt: &Receipt) -> bool {
        let mut logs = receipt.logs.iter().filter(|log| log.address == self.asset);
        let is_use = |log: &Log| log.decode::<AuthorizationUsed>().is_some() && self.is_named_by(log);
        let is_ours = |it: Transfer| (it.from, it.to, it.value) == (self.from, self.to, U256::from(self.value));
        receipt.status == 1 && logs.any(is_use) && logs.next().and_then(Log::decode).is_some_and(is_ours)
    }

    /// Whether `log` is the token's record that this nonce was used or cancelled.
    pub(crate) fn is_spent_by(&self, log: &Log) -> bool {
        let events = [AuthorizationUsed::SIGNATURE_HASH, AuthorizationCanceled::SIGNATURE_HASH];
        self.is_named_by(log) && events.contains(&log.topics[0])
    }

    fn is_named_by(&self, log: &Log) -> bool {
        log.address == self.asset && log.topics.get(1..) == Some(&[self.from.into_word(), self.nonce])
    }

    fn fate_in(&self, receipt: &Receipt, block: Block) -> Fate {
        let transaction = receipt.transaction_hash;
        let shows = |event| receipt.logs.iter().any(|log| self.is_named_by(log) && log.topics[0] == event);
        if self.is_paid_by(receipt) {
            Fate::Paid { transaction, block }
        } else if shows(AuthorizationUsed::SIGNATURE_HASH) {
            Fate::UsedOtherwise { transaction, block }
        } else if shows(AuthorizationCanceled::SIGNATURE_HASH) {
            Fate::Cancelled { transaction, block }
        } else {
            Fate::Open
        }
    }
}

impl Chain {
    /// The fate of each authorization, in order, as of a block that [`Chain::head`] gave.
    pub async fn fates_at(&self, authorizations: &[Authorization], head: &Block) -> Result<Vec<Fate>, ChainError> {
        // 1. The token's state says which nonces are spent. An unspent one is either expired or open.
        let mut fates = vec![Fate::Open; authorizations.len()];
        let mut spent = BTreeMap::<Address, Vec<Sought>>::new();
        for (position, is_spent) in self.spent(authorizations, head).await?.into_iter().enumerate() {
            let authorization = &authorizations[position];
            if is_spent {
                spent.entry(authorization.asset).or_default().push((position, authorization));
            } else if head.timestamp >= authorization.valid_before {
                fates[position] = Fate::ExpiredUnused;
            }
        }

        // 2. Logs, or else the state at earlier blocks, say which transactions spent the others.
        let mut found = Vec::new();
        for mut of_one_asset in spent.into_values() {
            of_one_asset.sort_by_key(|(_, authorization)| authorization.since);
            for sought in of_one_asset.chunks(NONCES_PER_FILTER) {
                found.extend(self.locate(sought, head).await?);
            }
        }

        // 3. Their receipts say what for.
        let transactions: Vec<_> = found.iter().map(|(_, transaction)| *transaction).collect();
        for ((position, _), mined) in found.into_iter().zip(self.mined(&transactions, head).await?) {
            if let Some((receipt, block)) = mined {
                fates[position] = authorizations[position].fate_in(&receipt, block);
            }
        }
        Ok(fates)
    }

    /// Each authorization's fate as far as its transaction shows it at `head`: the short way to check a facilitator's
    /// word, which reads no logs. `Open` means only that this transaction proves nothing, or nothing yet.
    pub async fn fates_in(&self, named: &[(Authorization, B256)], head: &Block) -> Result<Vec<Fate>, ChainError> {
        let transactions: Vec<_> = named.iter().map(|(_, transaction)| *transaction).collect();
        let mined = named.iter().zip(self.mined(&transactions, head).await?);
        Ok(mined.map(|((it, _), mined)| mined.map_or(Fate::Open, |(receipt, at)| it.fate_in(&receipt, at))).collect())
    }

    /// Each transaction's receipt and block, if that block is canonical and no newer than `head`.
    async fn mined(&self, transactions: &[B256], head: &Block) -> Result<Vec<Option<(Receipt, Block)>>, ChainError> {
        let receipts = self.receipts(transactions).await?;
        let numbers = receipts.iter().flatten().map(|receipt| receipt.block_number);
        let blocks = self.canonical(numbers.filter(|number| *number <= head.number).collect()).await?;
        let placed = |receipt: Receipt| blocks.get(&receipt.block_hash).map(|block| (receipt, *block));
        Ok(receipts.into_iter().map(|receipt| receipt.and_then(placed)).collect())
    }

    /// The transactions that spent these nonces of one token, as far as the node shows them.
    async fn locate(&self, sought: &[Sought<'_>], head: &Block) -> Result<Vec<(usize, B256)>, ChainError> {
        let refused_at = || self.provider.logs_refused_at.lock().unwrap_or_else(PoisonError::into_inner);
        let may_ask_for_logs = refused_at().is_none_or(|moment| moment.elapsed() >= LOGS_PAUSE);
        if may_ask_for_logs {
            match self.locate_by_logs(sought.to_vec(), head).await {
                // A firewall's refusal has no JSON-RPC in it, and so looks like a provider that is down.
                Err(
                    error @ (ChainError::Rejected(_)
                    | ChainError::RateLimited
                    | ChainError::TooLarge
                    | ChainError::Unreachable(_)),
                ) => tracing::warn!(%error, "cannot read logs; looking for spent nonces in the token's state"),
                found => return found,
            }
        }
        let mut found = Vec::new();
        for (position, authorization) in sought {
            found.extend(self.spender(authorization, head).await?.map(|transaction| (*position, transaction)));
        }
        // The provider has answered everything else, so it refuses logs and was not merely down.
        if may_ask_for_logs {
            *refused_at() = Some(Instant::now());
        }
        Ok(found)
    }

    async fn locate_by_logs(
        &self,
        mut sought: Vec<Sought<'_>>,
        head: &Block,
    ) -> Result<Vec<(usize, B256)>, ChainError> {
        let mut from = match sought[0].1.since {
            Since::Block(number) => number.min(head.number),
            Since::Time(time) => self.block_before(time.saturating_sub(CLOCK_SLACK_SECONDS), head).await?.number,
        };
        let mut found = self.search(&mut sought, from, head.number).await?;
        // What is still missing was either spent before the hint, which the state shows, or left out by the node.
        while !sought.is_empty() && from > 0 {
            let earlier = self.block(from - 1).await?;
            let spent = match self.spent(sought.iter().map(|(_, it)| *it).collect::<Vec<_>>(), &earlier).await {
                Err(ChainError::Rejected(rejection)) => {
                    tracing::warn!(%rejection, block = earlier.number, "cannot look further back for a spent nonce");
                    break;
                }
                spent => spent?,
            };
            sought = sought.into_iter().zip(spent).filter_map(|(it, spent)| spent.then_some(it)).collect();
            from = earlier.number.saturating_sub(head.number - earlier.number);
            found.extend(self.search(&mut sought, from, earlier.number).await?);
        }
        Ok(found)
    }

    /// Reads logs forwards until nothing is left in `sought`, or the range ends.
    async fn search(&self, sought: &mut Vec<Sought<'_>>, from: u64, to: u64) -> Result<Vec<(usize, B256)>, ChainError> {
        let (mut found, mut next) = (Vec::new(), from);
        while next <= to && !sought.is_empty() {
            let events = vec![AuthorizationUsed::SIGNATURE_HASH, AuthorizationCanceled::SIGNATURE_HASH];
            let payers: BTreeSet<_> = sought.iter().map(|(_, it)| it.from.into_word()).collect();
            let topics = [events, payers.into_iter().collect(), sought.iter().map(|(_, it)| it.nonce).collect()];
            let (logs, last) = self.logs(sought[0].1.asset, &topics, next, to).await?;
            for log in logs {
                let named = sought.extract_if(.., |(_, it)| it.is_named_by(&log));
                found.extend(named.map(|(position, _)| (position, log.transaction_hash)));
            }
            next = last.number + 1;
        }
        Ok(found)
    }
}

/// An authorization, and its position in the caller's list.
type Sought<'a> = (usize, &'a Authorization);

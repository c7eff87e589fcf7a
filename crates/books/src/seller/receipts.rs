//! What one payee received and sent in a period, by the chain alone. It is read a range of blocks at a time, and what has
//! been read is kept, so that a failure or a later look costs only the blocks that are left.

use std::collections::BTreeMap;
use std::ops::Range;

use bursar_chain::{B256, Block, Chain, ChainError, Movement, TokenAccount, TransferQuery, Transfers};
use bursar_money::Address;
use bursar_paywall::report::{Booking, Payee};
use bursar_store::StoreError;
use jiff::Timestamp;

use super::draft::Posting;
use super::sources::{Sources, block_time, first_second};

/// A period is read in about so many ranges: for a month, one a day.
const RANGES: u64 = 32;
const LEAST_BLOCKS_IN_RANGE: u64 = 2000;
/// How often a range is read while the provider refuses a balance that it has.
const TRIES_FOR_BALANCES: u32 = 3;

/// A transfer's transaction, sender, units and place among its block's logs.
pub(super) type InflowKey = (B256, Address, u128, u64);

/// The transfers in the blocks after `before`, up to `through`.
pub(super) struct Receipts {
    pub before: Block,
    pub through: Block,
    /// Whether `through` is the period's last block, and a later one is final.
    pub is_complete: bool,
    /// Each with its block's timestamp.
    pub inflows: BTreeMap<InflowKey, u64>,
    pub outflows: Vec<Posting>,
    pub balances: Balances,
    pub lacks_logs: bool,
}

#[derive(Clone, Copy)]
pub(super) enum Balances {
    /// No block has been read.
    Unread,
    Known {
        opening: u128,
        closing: u128,
    },
    /// The node has pruned one of them.
    Pruned,
}

/// Why there are no receipts.
#[derive(Debug, thiserror::Error)]
pub(super) enum ReadError {
    #[error("The chain has not been read: {0}.")]
    Chain(ChainError),
    #[error("The chain has not been read: {0}.")]
    Store(#[from] StoreError),
    #[error("The chain has not been read: this network has no `rpc` under `networks` that can be read.")]
    NoProvider,
    #[error("The chain has not been read: the RPC provider refused a balance that it has not pruned. Ask again.")]
    BalanceRefused,
    #[error(
        "The chain has not been read: the admin listener has made its {0} RPC calls for statements today. Ask again \
         tomorrow, or run `bursar statement` without --url."
    )]
    OverBudget(u32),
    #[error("The chain has no final block in this period yet.")]
    NotReached,
    #[error(
        "The chain has not been read: the payee has over {0} transfers, which is more than the admin listener holds. Run \
         `bursar statement` without --url."
    )]
    TooMany(usize),
}

impl From<ChainError> for ReadError {
    fn from(error: ChainError) -> Self {
        if let ChainError::OverBudget(calls) = error { Self::OverBudget(calls) } else { Self::Chain(error) }
    }
}

#[derive(Clone, Copy)]
pub(super) struct Reader<'a> {
    pub sources: &'a Sources,
    pub chain: &'a Chain,
    pub payee: Payee,
    pub period: &'a Range<Timestamp>,
    pub max_transfers: usize,
}

impl Reader<'_> {
    /// Reads on from `kept`, up to the period's end or the newest final block. `report` is told the hundredths that are done.
    pub async fn read<'k>(
        &self,
        kept: &'k mut Option<Receipts>,
        report: impl Fn(u64),
    ) -> Result<&'k Receipts, ReadError> {
        let (chain, start, end) = (self.chain, first_second(self.period.start), first_second(self.period.end));
        let head = chain.head().await?;
        if head.timestamp < start {
            return Err(ReadError::NotReached);
        }
        // With a `finality` of `latest`, what was read may have been undone.
        if let Some(receipts) = kept
            && (receipts.through.number > head.number
                || chain.block(receipts.through.number).await? != receipts.through)
        {
            *kept = None;
        }
        let receipts = match kept.take() {
            Some(receipts) => kept.insert(receipts),
            None => kept.insert(Receipts::after(chain.block_before(start, &head).await?)),
        };
        let last = chain.block_before(end, &head).await?;
        let blocks = last.number.saturating_sub(receipts.before.number);
        while receipts.through.number < last.number {
            report((receipts.through.number - receipts.before.number) * 100 / blocks);
            let next = receipts.through.number + blocks.div_ceil(RANGES).max(LEAST_BLOCKS_IN_RANGE);
            let through = if next < last.number { chain.block(next).await? } else { last };
            // A node keeps the state of few blocks, so the head must be a recent one.
            let head = if receipts.through == receipts.before { head } else { chain.head().await? };
            match self.add_range(receipts, through, head).await {
                Err(ReadError::Chain(ChainError::TooManyTransfers)) => {
                    *receipts = Receipts::after(receipts.before);
                    return Err(ReadError::TooMany(self.max_transfers));
                }
                outcome => outcome?,
            }
        }
        receipts.is_complete = head.timestamp >= end;
        Ok(receipts)
    }

    async fn add_range(&self, receipts: &mut Receipts, through: Block, head: Block) -> Result<(), ReadError> {
        let account = TokenAccount { token: self.payee.asset, owner: self.payee.pay_to };
        let max_transfers = self.max_transfers.saturating_sub(receipts.len());
        let query = TransferQuery { account, after: receipts.through.number, through, head, max_transfers };
        for _ in 0..TRIES_FOR_BALANCES {
            let by_logs = self.chain.transfers_by_logs(&query).await?;
            let lacks_logs = by_logs.is_none();
            let transfers = match by_logs {
                Some(transfers) => transfers,
                None => {
                    let blocks = block_time(receipts.through.timestamp)..block_time(through.timestamp + 1);
                    self.chain.transfers_by_receipts(&query, &self.hints(blocks).await?).await?
                }
            };
            // A node prunes its oldest state first. While it has the opening balance, a refusal is a passing fault.
            if transfers.balances.is_some()
                || matches!(receipts.balances, Balances::Pruned)
                || !self.chain.has_balance_at(account, receipts.before.number).await?
            {
                receipts.lacks_logs |= lacks_logs;
                receipts.extend(transfers, through);
                return Ok(());
            }
        }
        Err(ReadError::BalanceRefused)
    }

    /// The transactions of the sales whose transfers may be in these blocks.
    async fn hints(&self, blocks: Range<Timestamp>) -> Result<Vec<B256>, StoreError> {
        let mut hints = Vec::new();
        let add = |booking: Booking| {
            hints.extend(booking.transaction.filter(|_| booking.payee == self.payee));
        };
        self.sources.each_booking(&blocks, add).await?;
        hints.sort_unstable();
        hints.dedup();
        Ok(hints)
    }
}

impl Receipts {
    pub fn len(&self) -> usize {
        self.inflows.len() + self.outflows.len()
    }

    fn after(before: Block) -> Self {
        let (inflows, outflows, balances) = (BTreeMap::new(), Vec::new(), Balances::Unread);
        Self { before, through: before, is_complete: false, inflows, outflows, balances, lacks_logs: false }
    }

    fn extend(&mut self, Transfers { inflows, outflows, balances }: Transfers, through: Block) {
        self.inflows
            .extend(inflows.iter().map(|it| ((it.transaction, it.from, it.value, it.log_index), it.block.timestamp)));
        for outflow in outflows {
            if let Movement::Transfer { to, value, .. } = outflow.movement {
                let (time, transaction) = (block_time(outflow.block.timestamp), Some(outflow.transaction));
                self.outflows.push(Posting { time, units: value, sale: None, counterparty: to, transaction });
            }
        }
        self.balances = match (self.balances, balances) {
            (Balances::Unread, Some((opening, closing))) | (Balances::Known { opening, .. }, Some((_, closing))) => {
                Balances::Known { opening, closing }
            }
            _ => Balances::Pruned,
        };
        self.through = through;
    }
}

//! Every transfer to an account in a range of blocks that may be long past, checked against its balances.
//!
//! The logs show them without any help. Where logs are refused or too narrow, the receipts of the transactions that the
//! caller knows of are read, and past balances lead to the rest.

use std::sync::atomic::Ordering::Relaxed;

use alloy_primitives::{B256, Bytes, U64};
use serde_json::json;

use crate::failover::{LAG_BACKOFF, LAG_RETRIES};
use crate::flows::{Flows, signed};
use crate::locate::Balances;
use crate::logs::{LogFilter, LogRange};
use crate::{Block, Chain, ChainError, Inflow, Movement, Outflow, TokenAccount};

/// The most queries for the logs of one range, where past balances could do instead.
const MAX_LOG_QUERIES: u64 = 100;
/// The same where only logs can show the range.
const MAX_LOG_QUERIES_WITHOUT_STATE: u64 = 2000;
const RECEIPTS_AT_ONCE: usize = 500;

/// The blocks after `after`, up to and including `through`.
#[derive(Clone, Copy)]
pub struct TransferQuery {
    /// The token and its owner.
    pub account: TokenAccount,
    /// The height of the block before the first.
    pub after: u64,
    /// The last block.
    pub through: Block,
    /// A recent block, at or after `through`.
    pub head: Block,
    /// With more in its logs, the reading ends in [`ChainError::TooManyTransfers`].
    pub max_transfers: usize,
}

/// What a range of blocks shows.
#[derive(Debug)]
pub struct Transfers {
    /// What came in, oldest first.
    pub inflows: Vec<Inflow>,
    /// What left, oldest first. It is looked for only if there are `balances`.
    pub outflows: Vec<Outflow>,
    /// The balance before the range and after it, unless the node has pruned either.
    pub balances: Option<(u128, u128)>,
}

impl Chain {
    /// The transfers by the logs. `None` if no provider serves them widely enough.
    pub async fn transfers_by_logs(&self, query: &TransferQuery) -> Result<Option<Transfers>, ChainError> {
        let mut search = Search::begin(self, query).await?;
        if !search.add_logs(&query.account.inflow_filter()).await? {
            return Ok(None);
        }
        // Most ranges have no transfer out. If these logs are refused, the balances find it.
        if search.is_unbalanced() {
            search.add_logs(&query.account.outflow_filter()).await?;
        }
        search.finish().await.map(Some)
    }

    /// The transfers by receipts and balances. `hints` are transactions that may have paid the account, and none is
    /// believed until its receipt is read. Other transfers in and out that cancel each other may be missed.
    pub async fn transfers_by_receipts(&self, query: &TransferQuery, hints: &[B256]) -> Result<Transfers, ChainError> {
        let mut search = Search::begin(self, query).await?;
        if search.ends.is_none() {
            return Err(ChainError::NoHistory(query.through.number));
        }
        for hints in hints.chunks(RECEIPTS_AT_ONCE) {
            let receipts = self.receipts_if_served(hints).await?.into_iter();
            let in_range = receipts.filter(|it| (query.after + 1..=query.through.number).contains(&it.block_number));
            search.flows.add(self, in_range.flat_map(|receipt| receipt.logs).collect()).await?;
        }
        search.finish().await
    }

    /// Whether the balance at an old block is given in any of several tries. One refusal does not show that it is pruned.
    pub async fn has_balance_at(&self, account: TokenAccount, number: u64) -> Result<bool, ChainError> {
        let (view, mut backoff) = (account.balance_view(), LAG_BACKOFF);
        for tries_left in (0..=LAG_RETRIES).rev() {
            match self.ask::<Bytes>(view.call(json!(U64::from(number)))).await {
                Err(ChainError::Rejected(_)) if tries_left > 0 => backoff.wait().await,
                Err(ChainError::Rejected(_)) => {}
                returned => return Ok(view.word(&returned?).is_ok()),
            }
        }
        Ok(false)
    }

    /// Whether a provider that has served logs has just failed to.
    fn are_logs_interrupted(&self) -> bool {
        self.providers.all.iter().any(|it| it.has_served_logs.load(Relaxed) && it.log_suspension.until().is_some())
    }
}

struct Search<'a> {
    chain: &'a Chain,
    query: &'a TransferQuery,
    flows: Flows,
    balances: Balances<'a>,
    ends: Option<(u128, u128)>,
}

impl<'a> Search<'a> {
    async fn begin(chain: &'a Chain, query: &'a TransferQuery) -> Result<Self, ChainError> {
        let TransferQuery { account, after, through, head, .. } = query;
        let head_units = match chain.balance(account.token, account.owner, head).await {
            Err(ChainError::Rejected(_)) if chain.block(head.number).await? == *head => None,
            units => Some(units?),
        };
        let mut balances = Balances::new(chain, *account, head, head_units, through);
        let ends = match balances.at(*after).await? {
            Some(opening) => balances.at(through.number).await?.map(|closing| (opening, closing)),
            None => None,
        };
        Ok(Self { chain, query, flows: Flows::new(*account), balances, ends })
    }

    /// False if the logs are not served to the end.
    async fn add_logs(&mut self, filter: &LogFilter) -> Result<bool, ChainError> {
        let queries = if self.ends.is_some() { MAX_LOG_QUERIES } else { MAX_LOG_QUERIES_WITHOUT_STATE };
        let mut range = LogRange::within(self.query.after + 1, self.query.through.number, queries);
        while range.first <= range.last {
            let Some((logs, last)) = self.chain.logs(filter, range).await else {
                // Receipts and balances can miss a transfer, so they do not stand in for logs that will be back.
                if self.chain.are_logs_interrupted() {
                    return Err(ChainError::Unreachable("it has stopped serving logs for the moment".into()));
                }
                return Ok(false);
            };
            self.flows.add(self.chain, logs).await?;
            if self.flows.inflows.len() + self.flows.outflows.len() > self.query.max_transfers {
                return Err(ChainError::TooManyTransfers);
            }
            range.first = last.number + 1;
        }
        Ok(true)
    }

    fn is_unbalanced(&self) -> bool {
        let gain = |(opening, closing)| signed(closing).saturating_sub(signed(opening));
        self.ends.is_some_and(|ends| gain(ends) != self.flows.net_through(u64::MAX))
    }

    async fn finish(mut self) -> Result<Transfers, ChainError> {
        let TransferQuery { after, through, .. } = *self.query;
        if self.is_unbalanced() {
            self.balances.locate(&mut self.flows, after, through.number, usize::MAX).await?;
            // The node has the balance before the range, so it has pruned none that is later.
            if let Some(number) = self.balances.refused_block() {
                return Err(ChainError::NoHistory(number));
            }
        }
        // Otherwise what was read may be of two forks.
        if self.chain.block(through.number).await? != through {
            return Err(ChainError::OutOfStep(through.number));
        }
        let moved_tokens = |it: &Outflow| matches!(it.movement, Movement::Transfer { value: 1.., .. });
        Ok(Transfers {
            inflows: self.flows.inflows.into_values().collect(),
            outflows: self.flows.outflows.into_values().filter(moved_tokens).collect(),
            balances: self.ends,
        })
    }
}

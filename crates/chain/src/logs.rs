//! Queries for logs, which a provider may refuse or limit to a few blocks. Nothing depends on their being served.

use std::sync::atomic::Ordering::Relaxed;

use alloy_primitives::{Address, B256, U64};
use serde_json::json;

use crate::block::block_by_number;
use crate::failover::{LAG_BACKOFF, LAG_RETRIES};
use crate::provider::{Patience, Provider};
use crate::{Block, Chain, ChainError, Log, RpcCall};

/// Logs are cheap if one query covers this much of the chain's time.
const CHEAP_QUERY_SECONDS: u64 = 60;
/// So many queries are cheap whatever they cover.
const FEW_QUERIES: u64 = 3;

/// Which of a contract's logs to read. A topic with no choices matches anything.
pub(crate) struct LogFilter {
    pub contract: Address,
    pub topics: Vec<Vec<B256>>,
}

/// The blocks `first..=last`, and the fewest of them that one query must cover to be worth sending.
#[derive(Clone, Copy)]
pub(crate) struct LogRange {
    pub first: u64,
    pub last: u64,
    pub least_blocks: u64,
}

/// What a provider does with queries for logs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LogService {
    /// One query covers at least a minute of the chain.
    Served,
    /// It serves only fewer blocks at once.
    Narrow,
    /// It serves none.
    Refused,
}

impl LogRange {
    /// The blocks `first..=last`, to be read in at most `queries`.
    pub(crate) fn within(first: u64, last: u64, queries: u64) -> Self {
        Self { first, last, least_blocks: (last + 1 - first).div_ceil(queries.max(1)) }
    }

    /// How many queries are cheap for blocks that span so many seconds.
    pub(crate) fn cheap_queries(seconds: u64) -> u64 {
        FEW_QUERIES + seconds / CHEAP_QUERY_SECONDS
    }

    /// The last block of a query that `provider` is thought to serve, if that query is worth sending.
    fn reach(self, provider: &Provider) -> Option<u64> {
        let blocks = self.last + 1 - self.first;
        let size = provider.log_range.at_least(self.least_blocks.min(blocks))?.min(blocks);
        provider.log_suspension.until().is_none().then(|| self.first + size - 1)
    }
}

impl LogFilter {
    pub(crate) fn matches(&self, log: &Log) -> bool {
        let allows = |(position, any_of): (usize, &Vec<B256>)| {
            any_of.is_empty() || log.topics.get(position).is_some_and(|topic| any_of.contains(topic))
        };
        log.address == self.contract && self.topics.iter().enumerate().all(allows)
    }

    fn query(&self, first: u64, last: u64) -> RpcCall {
        let topics: Vec<_> = self.topics.iter().map(|any_of| (!any_of.is_empty()).then_some(any_of)).collect();
        let (address, from, to) = (self.contract, U64::from(first), U64::from(last));
        RpcCall::new("eth_getLogs", json!([{"address": address, "topics": topics, "fromBlock": from, "toBlock": to}]))
    }
}

impl Chain {
    /// Tries a query for the logs of the last minute before `head`.
    pub async fn check_logs(&self, token: Address, head: &Block) -> Result<LogService, ChainError> {
        let first = self.block_before(head.timestamp.saturating_sub(CHEAP_QUERY_SECONDS), head).await?.number;
        let filter = LogFilter { contract: token, topics: vec![vec![B256::ZERO]] };
        for (first, service) in [(first, LogService::Served), (head.number, LogService::Narrow)] {
            if self.logs(&filter, LogRange::within(first, head.number, 1)).await.is_some() {
                return Ok(service);
            }
        }
        Ok(LogService::Refused)
    }

    /// False while every provider is known to refuse them.
    pub(crate) fn may_serve_logs(&self) -> bool {
        self.providers.all.iter().any(|provider| provider.log_suspension.until().is_none())
    }

    /// The matching logs of as many of the range's blocks as a provider serves at once, and the last such block.
    /// `None` if no provider serves enough.
    pub(crate) async fn logs(&self, filter: &LogFilter, range: LogRange) -> Option<(Vec<Log>, Block)> {
        for (provider, patience) in self.providers.in_order() {
            // Some providers refuse all logs in the words of a rate limit, so one that has served none gets one retry.
            let retries = if provider.has_served_logs.load(Relaxed) { patience.retries } else { 1 };
            let (patience, mut backoff, mut lags) = (Patience { retries, ..patience }, LAG_BACKOFF, 0);
            while let Some(last) = range.reach(provider) {
                match logs_and_last_block(provider, filter, range.first, last, patience).await {
                    Err(ChainError::OutOfStep(_)) if lags == LAG_RETRIES => break,
                    Err(ChainError::OutOfStep(_)) => {
                        lags += 1;
                        backoff.wait().await;
                    }
                    outcome => match self.learn(provider, last + 1 - range.first, outcome) {
                        Some(found) => return Some(found),
                        None => continue,
                    },
                }
            }
        }
        None
    }

    /// Like [`Self::logs`], but it costs one call at most. It gives whether any log matches, and the last block read.
    pub(crate) async fn has_logs(&self, filter: &LogFilter, range: LogRange) -> Option<(bool, u64)> {
        let serving = |(provider, _)| Some((provider, range.reach(provider)?));
        let (provider, last) = self.providers.in_order().into_iter().find_map(serving)?;
        let answers =
            provider.answers(&[&filter.query(range.first, last)], Patience { retries: 0, ..Patience::FULL }).await;
        let logs = answers.and_then(|mut answers| answers.swap_remove(0).read::<Vec<Log>>());
        self.learn(provider, last + 1 - range.first, logs).map(|logs| (!logs.is_empty(), last))
    }

    /// Remembers how a query for `size` blocks went.
    fn learn<T>(&self, provider: &Provider, size: u64, outcome: Result<T, ChainError>) -> Option<T> {
        match &outcome {
            Ok(_) => {
                provider.log_range.served(size);
                provider.log_suspension.end();
                provider.has_served_logs.store(true, Relaxed);
            }
            Err(ChainError::Rejected(_) | ChainError::TooLarge) if size > 1 => provider.log_range.refused(size),
            // A firewall's refusal has no JSON-RPC in it, and so looks like a provider that is down.
            Err(error) => {
                if matches!(error, ChainError::TimedOut) {
                    provider.log_range.overloaded(size);
                }
                provider.log_suspension.begin();
                let (network, rpc) = (self.network(), provider.position);
                tracing::debug!(%network, rpc, %error, "cannot read logs; reading receipts and state for a while");
            }
        }
        outcome.ok()
    }
}

/// A lagging node answers "no logs" for blocks that it lacks. To detect that, this asks for the last block in the same
/// batch, which normally reaches the same node.
async fn logs_and_last_block(
    provider: &Provider,
    filter: &LogFilter,
    first: u64,
    last: u64,
    patience: Patience,
) -> Result<(Vec<Log>, Block), ChainError> {
    let mut answers = provider.answers(&[&block_by_number(last), &filter.query(first, last)], patience).await?;
    let block =
        answers.remove(0).read::<Option<Block>>()?.filter(|it| it.number == last).ok_or(ChainError::OutOfStep(last))?;
    let mut logs: Vec<Log> = answers.remove(0).read()?;
    logs.retain(|log| filter.matches(log));
    Ok((logs, block))
}

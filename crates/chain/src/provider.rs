//! One RPC URL. Calls to it are split and retried to stay within its limits on batches and rates.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use alloy_primitives::U64;
use bursar_host::Backoff;
use bursar_money::Network;
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::sync::OnceCell;
use tokio::time::{Instant, timeout};

use crate::limit::{LearnedLimit, MEMORY, Suspension};
use crate::pace::{CALLS_PER_SECOND, Pace};
use crate::{ChainError, Finality, Rejection, RpcAnswer, RpcCall, Transport, Tuning};

const BACKOFF: Backoff = Backoff::new(Duration::from_millis(200), Duration::from_secs(4));
const FIRST_SUSPENSION: Duration = Duration::from_secs(15);
/// A smaller batch is not halved after a timeout or a rate limit, because a request for logs must stay in the same
/// batch as the request for their last block.
const MIN_SPLITTABLE_BATCH: u64 = 4;

/// A node, and what has been learned about it.
pub(crate) struct Provider {
    /// Its place in the network's list of URLs, from 1. The URL itself is a secret.
    pub(crate) position: usize,
    pub(crate) suspension: Suspension,
    /// In force once its head has stood still. Unlike `suspension`, an answer does not end it.
    pub(crate) standstill: Suspension,
    /// Its newest block of each finality, and when it first showed it.
    heads: Mutex<BTreeMap<Finality, (u64, Instant)>>,
    pub(crate) log_range: LearnedLimit,
    pub(crate) log_suspension: Suspension,
    pub(crate) has_served_logs: AtomicBool,
    /// Whether its last request was answered. If not, it is probably down, and a lost request is not sent again.
    is_answering: AtomicBool,
    network: Network,
    batch_size: LearnedLimit,
    pace: Option<Pace>,
    transport: Arc<dyn Transport>,
    /// Set once the provider has shown that it serves `network`.
    id_checked: OnceCell<()>,
}

/// How long to keep trying one provider.
#[derive(Clone, Copy)]
pub(crate) struct Patience {
    /// How often in a row to wait for a rate limit to lift.
    pub retries: u32,
    /// How often in a row to repeat a read that got no answer. Catching up can take hundreds of requests, and would
    /// never finish if each loss made it start again.
    pub repeats: u32,
    /// The time for each request, if it is less than the transport's own.
    pub timeout: Option<Duration>,
}

impl Patience {
    /// For the last provider that is left.
    pub(crate) const FULL: Self = Self { retries: 5, repeats: 2, timeout: None };
    /// For a provider that another can stand in for. A buyer who waits on a read gives it five seconds in all.
    pub(crate) const BRIEF: Self = Self { retries: 0, repeats: 0, timeout: Some(Duration::from_secs(3)) };
}

impl Provider {
    pub(crate) fn new(network: Network, position: usize, transport: Arc<dyn Transport>, tuning: &Tuning) -> Self {
        Self {
            position,
            suspension: Suspension::new(FIRST_SUSPENSION),
            standstill: Suspension::new(MEMORY),
            heads: Mutex::default(),
            log_range: LearnedLimit::new(tuning.log_range.max(1).into()),
            log_suspension: Suspension::new(FIRST_SUSPENSION),
            has_served_logs: AtomicBool::new(false),
            is_answering: AtomicBool::new(false),
            network,
            batch_size: LearnedLimit::new(tuning.batch_size.max(1).into()),
            pace: None,
            transport,
            id_checked: OnceCell::new(),
        }
    }

    /// The same node at a slow pace, with nothing learned yet.
    pub(crate) fn paced(&self) -> Self {
        Self {
            pace: Some(Pace::default()),
            log_range: LearnedLimit::new(self.log_range.get()),
            batch_size: LearnedLimit::new(self.batch_size.get().min(CALLS_PER_SECOND.into())),
            ..Self::new(self.network, self.position, self.transport.clone(), &Tuning::default())
        }
    }

    /// Notes a head that it has shown, and says whether that has been its head for too long.
    pub(crate) fn stands_still_at(&self, finality: Finality, number: u64) -> bool {
        let mut heads = self.heads.lock();
        let (newest, since) = heads.entry(finality).or_insert((number, Instant::now()));
        if number > *newest {
            (*newest, *since) = (number, Instant::now());
        }
        since.elapsed() > finality.longest_standstill()
    }

    pub(crate) async fn check_id(&self, patience: Patience) -> Result<(), ChainError> {
        let check = || async {
            match self.chain_id(patience).await? {
                served if served == self.network.chain_id() => Ok(()),
                served => Err(ChainError::WrongChain { configured: self.network, served }),
            }
        };
        self.id_checked.get_or_try_init(check).await.copied()
    }

    pub(crate) async fn chain_id(&self, patience: Patience) -> Result<u64, ChainError> {
        let call = RpcCall::new("eth_chainId", json!([]));
        Ok(self.send(&[&call], patience).await?.swap_remove(0).read::<U64>()?.to())
    }

    /// One answer for each call, in order. Nothing is sent to a provider of another network.
    pub(crate) async fn answers(&self, calls: &[&RpcCall], patience: Patience) -> Result<Vec<RpcAnswer>, ChainError> {
        self.check_id(patience).await?;
        self.send(calls, patience).await
    }

    async fn send(&self, calls: &[&RpcCall], patience: Patience) -> Result<Vec<RpcAnswer>, ChainError> {
        let mut answers = Vec::with_capacity(calls.len());
        let (mut backoff, mut failures) = (BACKOFF, 0);
        while answers.len() < calls.len() {
            let waiting = &calls[answers.len()..];
            let size = self.batch_size.get().min(waiting.len() as u64);
            let batch = &waiting[..size as usize];
            let error = match self.exchange(batch, patience).await {
                Ok(served) => {
                    self.is_answering.store(true, Relaxed);
                    self.batch_size.served(served.len() as u64);
                    answers.extend(served);
                    (backoff, failures) = (BACKOFF, 0);
                    continue;
                }
                Err(ChainError::TooLarge) if size > 1 => {
                    self.batch_size.refused(size);
                    continue;
                }
                Err(error) => error,
            };
            // Each call in a batch counts towards the rate, so a batch can be too large ever to pass.
            if matches!(error, ChainError::RateLimited | ChainError::TimedOut) && size >= MIN_SPLITTABLE_BATCH {
                self.batch_size.overloaded(size);
            }
            let is_lost = matches!(error, ChainError::Unreachable(_) | ChainError::TimedOut);
            let may_repeat = is_lost && self.is_answering.load(Relaxed) && batch.iter().all(|it| it.is_repeatable());
            let allowed = match error {
                ChainError::RateLimited => patience.retries,
                _ if may_repeat => patience.repeats,
                _ => 0,
            };
            if failures >= allowed {
                if is_lost {
                    self.is_answering.store(false, Relaxed);
                }
                return Err(error);
            }
            backoff.wait().await;
            failures += 1;
        }
        Ok(answers)
    }

    /// The answers to at least one of `calls`, from the first up to where the provider stopped serving.
    async fn exchange(&self, calls: &[&RpcCall], patience: Patience) -> Result<Vec<RpcAnswer>, ChainError> {
        if let Some(pace) = &self.pace {
            pace.wait(calls.len()).await?;
        }
        let exchange = self.transport.exchange(match calls {
            [only] => only.to_request(0),
            _ => calls.iter().enumerate().map(|(id, call)| call.to_request(id)).collect(),
        });
        let answer = match patience.timeout {
            Some(limit) => timeout(limit, exchange).await.map_err(|_| ChainError::TimedOut)?,
            None => exchange.await,
        };
        let mut responses = match answer? {
            Value::Array(responses) => responses,
            response => vec![response],
        };
        responses.sort_by_key(|response| response["id"].as_u64());
        let ids_match = responses.len() == calls.len() && responses.iter().zip(0..).all(|(r, id)| r["id"] == id);
        let answers: Option<Vec<_>> = responses.iter_mut().map(RpcAnswer::from_response).collect();
        let mut answers = answers.ok_or_else(|| ChainError::Malformed("neither a result nor an error".into()))?;

        let limited = answers.iter().position(|answer| answer.0.as_ref().is_err_and(Rejection::is_rate_limit));
        let is_batch_truncated =
            answers.iter().any(|answer| answer.0.as_ref().is_err_and(Rejection::is_batch_truncated));
        match (ids_match, limited) {
            (true, None) if is_batch_truncated && calls.len() as u64 >= MIN_SPLITTABLE_BATCH => {
                Err(ChainError::TooLarge)
            }
            (true, None) => Ok(answers),
            // Keep the answers before the rate limit, unless there is only one: that may be the block that goes with a
            // request for logs, and the two must be answered together.
            (true, Some(served @ 2..)) => Ok(answers.drain(..served).collect()),
            (_, Some(_)) => Err(ChainError::RateLimited),
            // A batch is refused with one error for the whole, in words that differ at every provider.
            (false, None) if calls.len() > 1 => Err(ChainError::TooLarge),
            (false, None) => Err(match answers.pop() {
                Some(RpcAnswer(Err(rejection))) => rejection.into(),
                _ => ChainError::Malformed("it answers another request".into()),
            }),
        }
    }
}

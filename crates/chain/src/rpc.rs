//! Sends JSON-RPC calls, splitting and retrying them to stay within the provider's batch and rate limits.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use alloy_primitives::U64;
use bursar_host::Backoff;
use bursar_money::Network;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use tokio::sync::OnceCell;
use tokio::time::Instant;

use crate::limit::LearnedLimit;
use crate::{ChainError, Rejection, Transport, Tuning};

const BACKOFF: Backoff = Backoff::new(Duration::from_millis(200), Duration::from_secs(4));
const MAX_RETRIES: u32 = 5;
/// A smaller batch is not halved after a timeout or a rate limit, because a request for logs must stay in the same
/// batch as the request for their last block.
const MIN_SPLITTABLE_BATCH: u64 = 4;

/// A JSON-RPC method and its parameters.
#[derive(Clone)]
pub struct RpcCall {
    method: &'static str,
    params: Value,
}

/// A node's result or error for one call.
#[derive(Clone)]
pub struct RpcAnswer(Result<Value, Rejection>);

impl RpcCall {
    /// `params` is a JSON array.
    pub fn new(method: &'static str, params: Value) -> Self {
        Self { method, params }
    }
}

impl RpcAnswer {
    /// The result as a `T`, or the node's rejection.
    pub fn read<T: DeserializeOwned>(self) -> Result<T, ChainError> {
        serde_json::from_value(self.0?).map_err(|error| ChainError::Malformed(error.to_string()))
    }

    fn from_response(response: &mut Value) -> Option<Self> {
        match response.get("error").filter(|error| !error.is_null()) {
            Some(error) => Some(Self(Err(Rejection::read(error)))),
            None => response.get_mut("result").map(|result| Self(Ok(result.take()))),
        }
    }
}

/// A node, and what has been learned about it.
pub(crate) struct Provider {
    pub(crate) network: Network,
    pub(crate) log_range: LearnedLimit,
    pub(crate) logs_refused_at: Mutex<Option<Instant>>,
    batch_size: LearnedLimit,
    transport: Arc<dyn Transport>,
    /// Set once the provider has shown that it serves `network`.
    id_checked: OnceCell<()>,
}

impl Provider {
    pub(crate) fn new(network: Network, transport: Arc<dyn Transport>, tuning: &Tuning) -> Self {
        Self {
            network,
            log_range: LearnedLimit::new(tuning.log_range.max(1).into()),
            logs_refused_at: Mutex::default(),
            batch_size: LearnedLimit::new(tuning.batch_size.max(1).into()),
            transport,
            id_checked: OnceCell::new(),
        }
    }

    pub(crate) async fn check_id(&self) -> Result<(), ChainError> {
        let check = || async {
            match self.chain_id().await? {
                served if served == self.network.chain_id() => Ok(()),
                served => Err(ChainError::WrongChain { configured: self.network, served }),
            }
        };
        self.id_checked.get_or_try_init(check).await.copied()
    }

    pub(crate) async fn chain_id(&self) -> Result<u64, ChainError> {
        Ok(self.answers(&[RpcCall::new("eth_chainId", json!([]))]).await?.swap_remove(0).read::<U64>()?.to())
    }

    pub(crate) async fn answers(&self, calls: &[RpcCall]) -> Result<Vec<RpcAnswer>, ChainError> {
        let mut answers = Vec::with_capacity(calls.len());
        let (mut backoff, mut retries) = (BACKOFF, 0);
        while answers.len() < calls.len() {
            let waiting = &calls[answers.len()..];
            let size = self.batch_size.get().min(waiting.len() as u64);
            match self.exchange(&waiting[..size as usize]).await {
                Ok(served) => {
                    self.batch_size.served(served.len() as u64);
                    answers.extend(served);
                    (backoff, retries) = (BACKOFF, 0);
                }
                Err(ChainError::RateLimited) if retries < MAX_RETRIES => {
                    // Each call in a batch counts towards the rate, so a batch can be too large ever to pass.
                    self.batch_size.refused(size.max(MIN_SPLITTABLE_BATCH));
                    backoff.wait().await;
                    retries += 1;
                }
                Err(ChainError::TooLarge) if size > 1 => self.batch_size.refused(size),
                Err(ChainError::TimedOut) if size >= MIN_SPLITTABLE_BATCH => {
                    self.batch_size.refused(size);
                    return Err(ChainError::TimedOut);
                }
                Err(error) => return Err(error),
            }
        }
        Ok(answers)
    }

    /// The answers to at least one of `calls`, from the first up to where the provider stopped serving.
    async fn exchange(&self, calls: &[RpcCall]) -> Result<Vec<RpcAnswer>, ChainError> {
        let request = |(id, call): (usize, &RpcCall)| json!({"jsonrpc": "2.0", "id": id, "method": call.method, "params": call.params});
        let body = match calls {
            [only] => request((0, only)),
            _ => calls.iter().enumerate().map(request).collect(),
        };
        let mut responses = match self.transport.exchange(body).await? {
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

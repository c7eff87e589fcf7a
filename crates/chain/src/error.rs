//! Why a read failed. No message holds the provider's URL, which may contain an API key.

use bursar_money::Network;
use serde_json::Value;

use crate::Finality;

/// A failed read. It proves nothing about the chain, and is always safe to retry.
#[derive(Clone, Debug, thiserror::Error)]
pub enum ChainError {
    /// No answer came.
    #[error("the RPC provider cannot be reached: {0}")]
    Unreachable(String),
    /// No answer came in time, perhaps because too much was asked.
    #[error("the RPC provider did not answer in time")]
    TimedOut,
    /// The provider's rate limit still applied after several retries.
    #[error("the RPC provider is limiting our rate")]
    RateLimited,
    /// The request or its answer was more than one side accepts.
    #[error("the RPC request or its answer is too large")]
    TooLarge,
    /// A [paced](crate::Chains::paced) client has made all its calls for the day.
    #[error("the {0} RPC calls that this work may make in a day are used up")]
    OverBudget(u32),
    /// A range of blocks has more transfers than its reader would hold.
    #[error("there are too many transfers")]
    TooManyTransfers,
    /// The node answered with an error.
    #[error("the RPC provider refused: {0}")]
    Rejected(#[from] Rejection),
    /// The answer is not what the method returns.
    #[error("the RPC provider's answer cannot be read: {0}")]
    Malformed(String),
    /// The node lacks a block that we know of, or holds a different one.
    #[error("the RPC provider is behind, or on another fork, at block {0}")]
    OutOfStep(u64),
    /// The node knows no block of the configured finality.
    #[error("the RPC provider has no {0} block; wait until it has synced, or choose another `finality`")]
    NoHead(Finality),
    /// The node will not read state at the configured finality. Most keep only the last 128 blocks' by default.
    #[error("the RPC provider cannot read state at its {0} block: {1}; use an archive node, or a newer `finality`")]
    NoState(Finality, Rejection),
    /// The node cannot show the transfers by which a balance changed.
    #[error(
        "the RPC provider has neither the logs nor the state to show the wallet's transfers up to block {0}; use an archive node"
    )]
    NoHistory(u64),
    /// The URL leads to another network than the one it is configured for.
    #[error("the RPC provider for {configured} serves chain {served}; correct that network's `rpc`")]
    WrongChain {
        /// The network in the configuration.
        configured: Network,
        /// The chain id that the provider gave.
        served: u64,
    },
}

/// A JSON-RPC error from a node.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{message} (code {code})")]
pub struct Rejection {
    /// The JSON-RPC error code.
    pub code: i64,
    /// The node's message, shortened to fit a log line.
    pub message: String,
}

impl Rejection {
    /// Whether the node ran the call and the contract refused it.
    pub fn is_revert(&self) -> bool {
        self.code == 3 || self.mentions(&["revert"])
    }

    pub(crate) fn read(error: &Value) -> Self {
        Self {
            code: error["code"].as_i64().unwrap_or_default(),
            message: error["message"].as_str().or(error.as_str()).unwrap_or("no message").chars().take(200).collect(),
        }
    }

    /// Providers share no code for this: -32005 means "too fast" at one and "too many logs" at the next.
    pub(crate) fn is_rate_limit(&self) -> bool {
        const WORDS: &[&str] = &[
            "rate limit",
            "rate exceeded",
            "request limit",
            "too many requests",
            "per second",
            "rate-limit",
            "credits limited",
            "concurrent requests",
        ];
        !self.is_revert() && (self.code == 429 || self.mentions(WORDS))
    }

    /// Whether this is geth's error for the calls that remain when a batch hits its size or time limit.
    pub(crate) fn is_batch_truncated(&self) -> bool {
        !self.is_revert() && self.mentions(&["response too large", "request timed out"])
    }

    fn mentions(&self, phrases: &[&str]) -> bool {
        let message = self.message.to_lowercase();
        phrases.iter().any(|phrase| message.contains(phrase))
    }
}

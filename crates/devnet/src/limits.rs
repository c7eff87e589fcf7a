//! The limits and faults of public RPC providers, for tests of the code that must cope with them.

use std::time::{Duration, Instant};

use serde_json::Value;

/// How the devnet's JSON-RPC falls short. By default it hardly does.
#[derive(Clone, Copy, Debug)]
pub struct Limits {
    /// Whether every `eth_getLogs` is refused, with status 429 and the words of a rate limit.
    pub refuses_logs: bool,
    /// The most blocks that one `eth_getLogs` may cover.
    pub log_range: u64,
    /// The most logs that one `eth_getLogs` may return.
    pub log_results: usize,
    /// The most calls in one batch.
    pub batch_size: usize,
    /// The most calls that are answered in one second, counting a batch's members.
    pub calls_per_second: u64,
    /// Every second request reaches a node that lacks this many of the newest blocks, as behind a balancer.
    pub lag_blocks: u64,
    /// For how many of the newest blocks the state can be read.
    pub state_blocks: u64,
    /// Whether nothing is answered, with status 503.
    pub is_down: bool,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            refuses_logs: false,
            log_range: u64::MAX,
            log_results: 10_000,
            batch_size: 1_000,
            calls_per_second: u64::MAX,
            lag_blocks: 0,
            state_blocks: u64::MAX,
            is_down: false,
        }
    }
}

/// What has been asked so far.
#[derive(Default)]
pub(crate) struct Usage {
    pub(crate) requests: u64,
    /// The method of each call, once a test has asked for them.
    pub(crate) methods: Option<Vec<String>>,
    /// When the current second began, and the calls in it.
    second: Option<(Instant, u64)>,
}

impl Usage {
    /// Counts a request, whether or not it is then answered.
    pub(crate) fn count(&mut self, calls: &[Value]) {
        self.requests += 1;
        if let Some(methods) = &mut self.methods {
            methods.extend(calls.iter().map(|call| call["method"].as_str().unwrap_or_default().to_owned()));
        }
    }

    /// Whether one more call is within the rate.
    pub(crate) fn admit(&mut self, calls_per_second: u64) -> bool {
        self.second.take_if(|(began, _)| began.elapsed() >= Duration::from_secs(1));
        let (_, calls) = self.second.get_or_insert_with(|| (Instant::now(), 0));
        *calls += 1;
        *calls <= calls_per_second
    }
}

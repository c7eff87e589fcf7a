//! Limits on JSON-RPC requests.

/// The limits of a public provider, for tests of the code that must cope with them.
#[derive(Clone, Copy, Debug)]
pub struct Limits {
    /// The most blocks that one `eth_getLogs` may cover.
    pub log_range: u64,
    /// The most logs that one `eth_getLogs` may return.
    pub log_results: usize,
    /// The most calls in one batch.
    pub batch_size: usize,
}

impl Default for Limits {
    fn default() -> Self {
        Self { log_range: u64::MAX, log_results: 10_000, batch_size: 1_000 }
    }
}

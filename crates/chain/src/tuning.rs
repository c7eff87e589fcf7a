//! The settings that say how a chain is read.

use std::time::Duration;

use crate::Finality;

/// The fields of a [`NetworkConfig`](crate::NetworkConfig) other than its URLs, with defaults filled in.
#[derive(Clone, Copy, Debug)]
#[allow(missing_docs)]
pub struct Tuning {
    pub finality: Finality,
    pub poll_interval: Duration,
    pub log_range: u32,
    pub batch_size: u32,
}

impl Default for Tuning {
    fn default() -> Self {
        Self {
            finality: Finality::default(),
            poll_interval: Duration::from_secs(1),
            log_range: 10_000,
            batch_size: 100,
        }
    }
}

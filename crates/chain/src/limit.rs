//! Learns by trial how much a provider accepts in one request, since providers do not report their limits.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

/// A size that halves after a refusal and grows slowly after each success, so that a brief fault does not lower it
/// permanently.
pub(crate) struct LearnedLimit {
    current: AtomicU64,
    configured: u64,
}

impl LearnedLimit {
    pub(crate) fn new(configured: u64) -> Self {
        Self { current: AtomicU64::new(configured), configured }
    }

    pub(crate) fn get(&self) -> u64 {
        self.current.load(Relaxed)
    }

    pub(crate) fn refused(&self, size: u64) {
        self.current.fetch_min((size / 2).max(1), Relaxed);
    }

    pub(crate) fn served(&self, size: u64) {
        self.current.fetch_max((size + size / 8 + 1).min(self.configured), Relaxed);
    }
}

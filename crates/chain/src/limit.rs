//! Learns how much a provider accepts at once, since none of them says so in a form that a program can read.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

/// A size that halves when refused and creeps back when served, so that a passing fault does not shrink it for good.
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

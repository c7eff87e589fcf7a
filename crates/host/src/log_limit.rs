//! A bound on log lines that a caller can cause again and again.

use std::hash::Hash;

use bursar_config::Rate;

use crate::{Host, RateLimiter};

const LINES: Rate = Rate::new(20, 60);

#[derive(Clone, Default)]
struct LoggedLines(RateLimiter);

impl Host {
    /// Whether to write one more line of this kind, of which a role logs 20 a minute. Leave out of `kind` whatever a
    /// caller can vary, and count the event in a metric either way.
    pub fn should_log(&self, kind: &impl Hash) -> bool {
        self.caches.get::<LoggedLines>().0.take(kind, LINES).is_ok()
    }
}

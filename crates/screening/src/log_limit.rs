//! A bound on the log lines that anyone can cause for free.

use std::collections::BTreeMap;

use bursar_config::Rate;
use bursar_host::RateLimiter;
use parking_lot::Mutex;

const LINES_OF_ONE_KIND: Rate = Rate::new(120, 60);

/// Counts the lines of each kind, such as a refusal's code.
#[derive(Default)]
pub struct LogLimit {
    lines: RateLimiter,
    skipped: Mutex<BTreeMap<&'static str, u64>>,
}

impl LogLimit {
    /// Calls `log` unless there have been too many such lines. It is told how many were skipped before it, if any were.
    pub fn write(&self, kind: &'static str, log: impl FnOnce(Option<u64>)) {
        if self.lines.take(&kind, LINES_OF_ONE_KIND).is_ok() {
            let skipped = self.skipped.lock().remove(kind);
            log(skipped);
        } else {
            *self.skipped.lock().entry(kind).or_default() += 1;
        }
    }
}

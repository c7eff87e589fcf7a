//! When an idle broadcaster looks for a reorganisation. Each look is one call.

use std::time::Duration;

use crate::monitor::IDLE_INTERVAL;

/// The first looks after a settlement. They come while a payment that was undone may still be valid.
const EARLY_LOOKS: [Duration; 2] = [Duration::from_secs(3), Duration::from_secs(30)];
/// Later looks take turns with the readings of the relayer's ether.
const LATER_INTERVAL: Duration = IDLE_INTERVAL.saturating_mul(2);
/// Longer than a block of Base or Ethereum takes to become final.
const WATCH: Duration = Duration::from_secs(35 * 60);

#[derive(Default)]
pub(super) struct ReorgWatch {
    /// The nonce of the last finished settlement, and when it was seen to be finished.
    finished: Option<(u64, i64)>,
    looks: usize,
    pub(super) looked_at_ms: i64,
}

impl ReorgWatch {
    /// Whether to look now, given the nonce and the time of admission of the last finished settlement.
    pub(super) fn is_due(&mut self, last_finished: Option<(u64, i64)>, now_ms: i64) -> bool {
        let Some((nonce, created_at_ms)) = last_finished else { return false };
        let since = |moment_ms: i64| Duration::from_millis(now_ms.abs_diff(moment_ms));
        let finished_at_ms = match self.finished {
            Some((seen, at_ms)) if seen == nonce => at_ms,
            earlier => {
                // What was finished before a restart is watched for the rest of its time.
                let at_ms = if earlier.is_none() && since(created_at_ms) >= WATCH { created_at_ms } else { now_ms };
                (self.finished, self.looks) = (Some((nonce, at_ms)), 0);
                at_ms
            }
        };
        let age = since(finished_at_ms);
        let is_due = match EARLY_LOOKS.get(self.looks) {
            Some(early) => age >= *early,
            None => since(self.looked_at_ms) >= LATER_INTERVAL,
        };
        if !is_due || age >= WATCH {
            return false;
        }
        self.looks = EARLY_LOOKS.iter().filter(|early| age >= **early).count();
        self.looked_at_ms = now_ms;
        true
    }

    /// Watches afresh, since the same nonces will be finished again.
    pub(super) fn restart(&mut self) {
        self.finished = None;
    }
}

//! How long a payment must be valid, and how long it may be.

use std::time::Duration;

/// For a buyer to sign and send a payment, and for the paywall to verify it.
const PAYING_TIME: Duration = Duration::from_secs(5);

#[derive(Clone, Copy, Debug)]
pub struct Validity {
    /// The `maxTimeoutSeconds` of the terms.
    pub asked_seconds: u64,
    /// `maxValidity`, if it is set.
    pub cap: Option<Duration>,
    pub clock_skew: Duration,
    pub settle_margin: Duration,
}

impl Validity {
    /// The longest that is accepted, apart from `clock_skew`.
    pub fn longest(&self) -> Duration {
        self.cap.unwrap_or(Duration::from_secs(self.asked_seconds))
    }

    /// One that asks for enough to run `work` before settling, even from a buyer whose clock is behind.
    pub fn covering(self, work: Duration) -> Self {
        let wanted =
            [self.settle_margin, self.clock_skew, PAYING_TIME].into_iter().fold(work, Duration::saturating_add);
        let allowed = self.cap.map_or(wanted, |cap| cap.min(wanted));
        Self { asked_seconds: self.asked_seconds.max(allowed.as_secs()).min(u32::MAX.into()), ..self }
    }
}

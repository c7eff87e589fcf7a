//! A limit on the calls to one provider, for work that must leave its rate and its quota to payments.

use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::{Instant, sleep_until};

use crate::ChainError;

/// It is also the largest batch, since each call in a batch counts towards a provider's rate.
pub(crate) const CALLS_PER_SECOND: u32 = 5;
const CALLS_PER_DAY: u32 = 20_000;
const DAY: Duration = Duration::from_secs(86_400);

#[derive(Default)]
pub(crate) struct Pace(Mutex<Option<Usage>>);

struct Usage {
    /// When the first of `calls` was made.
    since: Instant,
    calls: u32,
    next_at: Instant,
}

impl Pace {
    /// Waits until so many calls may be sent.
    pub(crate) async fn wait(&self, calls: usize) -> Result<(), ChainError> {
        sleep_until(self.reserve(calls.try_into().unwrap_or(u32::MAX))?).await;
        Ok(())
    }

    fn reserve(&self, calls: u32) -> Result<Instant, ChainError> {
        let (mut usage, now) = (self.0.lock(), Instant::now());
        usage.take_if(|usage| now.duration_since(usage.since) >= DAY);
        let usage = usage.get_or_insert(Usage { since: now, calls: 0, next_at: now });
        if calls > CALLS_PER_DAY - usage.calls {
            return Err(ChainError::OverBudget(CALLS_PER_DAY));
        }
        let send_at = usage.next_at.max(now);
        usage.calls += calls;
        usage.next_at = send_at + Duration::from_secs(calls.into()) / CALLS_PER_SECOND;
        Ok(send_at)
    }
}

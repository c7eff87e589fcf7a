//! The wall clock.

use std::sync::Arc;

use jiff::Timestamp;

/// Tells the time. It may jump in either direction, as real clocks do.
#[derive(Clone)]
pub struct Clock(Arc<dyn Fn() -> Timestamp + Send + Sync>);

impl Clock {
    /// The machine's clock.
    pub fn system() -> Self {
        Self::new(Timestamp::now)
    }

    /// A clock that asks `now`.
    pub fn new(now: impl Fn() -> Timestamp + Send + Sync + 'static) -> Self {
        Self(Arc::new(now))
    }

    /// The present moment.
    pub fn now(&self) -> Timestamp {
        (self.0)()
    }

    /// Whole seconds since 1970, as chains and tokens count.
    pub fn seconds(&self) -> u64 {
        self.now().as_second().try_into().unwrap_or(0)
    }

    /// Milliseconds since 1970.
    pub fn millis(&self) -> i64 {
        self.now().as_millisecond()
    }
}

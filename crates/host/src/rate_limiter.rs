//! Rate limits by key, in memory that does not grow with the number of keys.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;
use std::time::Duration;

use bursar_config::Rate;
use parking_lot::Mutex;
use tokio::time::Instant;

/// Past this many keys, the one that has used least of its allowance is forgotten.
const MAX_KEYS: usize = 65_536;

/// A token bucket for each key. The rate is passed to each call, so the buckets outlive a reload. Clones share them.
#[derive(Clone, Default)]
pub struct RateLimiter(Arc<Mutex<Buckets>>);

/// How long until a key may try again.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct RetryAfter(pub Duration);

/// A bucket is stored as the time when it will be full again. A full one is not stored.
#[derive(Default)]
struct Buckets {
    full_at: BTreeMap<u64, Instant>,
    by_time: BTreeSet<(Instant, u64)>,
}

impl RateLimiter {
    /// Counts one event for `key`, unless that would pass `rate`.
    pub fn take(&self, key: &impl Hash, rate: Rate) -> Result<(), RetryAfter> {
        let (key, now, mut buckets) = (digest(key), Instant::now(), self.0.lock());
        let full_at = buckets.after_one_more(key, rate, now)?;
        buckets.set(key, full_at, now);
        Ok(())
    }

    /// Whether [`Self::take`] would succeed. Nothing is counted.
    pub fn check(&self, key: &impl Hash, rate: Rate) -> Result<(), RetryAfter> {
        self.0.lock().after_one_more(digest(key), rate, Instant::now()).map(|_| ())
    }

    /// Undoes one [`Self::take`], for an event that turned out not to count.
    pub fn give_back(&self, key: &impl Hash, rate: Rate) {
        let (key, now, mut buckets) = (digest(key), Instant::now(), self.0.lock());
        if let Some(&full_at) = buckets.full_at.get(&key) {
            buckets.set(key, full_at.checked_sub(rate.interval()).unwrap_or(now), now);
        }
    }
}

impl RetryAfter {
    /// In whole seconds, rounded up, as `Retry-After` has it.
    pub fn seconds(self) -> u64 {
        self.0.as_secs() + u64::from(self.0.subsec_nanos() > 0)
    }
}

impl fmt::Display for RetryAfter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} s", self.seconds())
    }
}

impl Buckets {
    fn after_one_more(&self, key: u64, rate: Rate, now: Instant) -> Result<Instant, RetryAfter> {
        // A reload may have shortened the period.
        let full_at = self.full_at.get(&key).map_or(now, |at| (*at).clamp(now, now + rate.period.0)) + rate.interval();
        match (full_at - now).saturating_sub(rate.period.0) {
            Duration::ZERO => Ok(full_at),
            excess => Err(RetryAfter(excess)),
        }
    }

    fn set(&mut self, key: u64, full_at: Instant, now: Instant) {
        if let Some(before) = self.full_at.insert(key, full_at) {
            self.by_time.remove(&(before, key));
        }
        self.by_time.insert((full_at, key));
        while let Some(&(soonest, key)) = self.by_time.first()
            && (soonest <= now || self.by_time.len() > MAX_KEYS)
        {
            self.by_time.pop_first();
            self.full_at.remove(&key);
        }
    }
}

fn digest(key: &impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    key.hash(&mut hasher);
    hasher.finish()
}

//! What is learned of a provider by trial, since providers do not report their limits. None of it is kept for long, so
//! that a brief fault does no lasting harm.

use std::time::Duration;

use bursar_host::Backoff;
use parking_lot::Mutex;
use tokio::time::Instant;

/// How long a refusal is remembered.
pub(crate) const MEMORY: Duration = Duration::from_secs(600);

/// A size that halves after a refusal, and after each success grows slowly towards the size that was refused.
pub(crate) struct LearnedLimit {
    configured: u64,
    learned: Mutex<Option<Learned>>,
}

struct Learned {
    size: u64,
    ceiling: u64,
    refused_at: Instant,
}

impl LearnedLimit {
    pub(crate) fn new(configured: u64) -> Self {
        Self { configured, learned: Mutex::default() }
    }

    pub(crate) fn get(&self) -> u64 {
        let mut learned = self.learned.lock();
        learned.take_if(|it| it.refused_at.elapsed() >= MEMORY);
        learned.as_ref().map_or(self.configured, |it| it.size)
    }

    /// The size to try for something that is only worth doing with `least`, unless that much has been refused.
    pub(crate) fn at_least(&self, least: u64) -> Option<u64> {
        let size = self.get();
        let ceiling = self.learned.lock().as_ref().map_or(self.configured, |it| it.ceiling);
        (least <= ceiling).then_some(size.max(least))
    }

    /// The provider accepts nothing of this size.
    pub(crate) fn refused(&self, size: u64) {
        self.halve(size, size - 1);
    }

    /// The provider was too busy for this size, and may accept it later.
    pub(crate) fn overloaded(&self, size: u64) {
        self.halve(size, self.configured);
    }

    pub(crate) fn served(&self, size: u64) {
        if let Some(learned) = &mut *self.learned.lock() {
            learned.size = learned.size.max((size + size / 8 + 1).min(learned.ceiling));
        }
    }

    fn halve(&self, size: u64, ceiling: u64) {
        let (size, mut learned) = ((size / 2).clamp(1, self.get()), self.learned.lock());
        let ceiling = learned.as_ref().map_or(ceiling, |it| it.ceiling.min(ceiling));
        *learned = Some(Learned { size, ceiling, refused_at: Instant::now() });
    }
}

/// A time for which something that has failed is not tried. It doubles with each failure in a row.
pub(crate) struct Suspension(Mutex<(Backoff, Option<Instant>)>);

impl Suspension {
    pub(crate) fn new(first: Duration) -> Self {
        Self(Mutex::new((Backoff::new(first, MEMORY), None)))
    }

    /// When it ends, if it is in force.
    pub(crate) fn until(&self) -> Option<Instant> {
        self.0.lock().1.filter(|until| *until > Instant::now())
    }

    /// Says whether it was not in force before. Requests that fail together count as one failure.
    pub(crate) fn begin(&self) -> bool {
        let (backoff, until) = &mut *self.0.lock();
        let is_new = until.is_none_or(|until| until <= Instant::now());
        if is_new {
            *until = Some(Instant::now() + backoff.pause());
        }
        is_new
    }

    pub(crate) fn end(&self) {
        let (backoff, until) = &mut *self.0.lock();
        backoff.reset();
        *until = None;
    }
}

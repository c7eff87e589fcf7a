//! The cost of an evaluation, in steps. It is a count and never a time, so every role and the audit get the same answer.

use std::panic::resume_unwind;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use cel::common::types::{CelBytes, CelList, CelMap, CelOptional, CelString};
use cel::common::value::Val;

/// The most steps that one evaluation may take. A step is about one operator, one value or 64 bytes of text.
pub const COST_LIMIT: usize = 1_000_000;

/// What a map costs before it has any entry, since its table is allocated and hashed.
pub(crate) const MAP_STEPS: usize = 4;

const BYTES_PER_STEP: usize = 64;

/// The steps that one evaluation has left.
pub(crate) struct Meter(AtomicUsize);

/// What an evaluation unwinds with when it has no steps left.
pub(crate) struct Exhausted;

impl Meter {
    pub fn new(limit: usize) -> Self {
        Self(AtomicUsize::new(limit))
    }

    pub fn left(&self) -> usize {
        self.0.load(Relaxed)
    }

    /// Takes `steps`, or ends the evaluation if there are not that many.
    pub fn charge(&self, steps: usize) {
        match self.left().checked_sub(steps) {
            Some(left) => self.0.store(left, Relaxed),
            None => self.exhaust(),
        }
    }

    /// Ends the evaluation. It unwinds, because `||`, `&&`, `all` and `exists` would absorb an error and carry on.
    pub fn exhaust(&self) -> ! {
        resume_unwind(Box::new(Exhausted))
    }
}

/// The steps that it takes to copy or compare all of a value.
pub(crate) fn weight(value: &dyn Val) -> usize {
    if let Some(text) = value.downcast_ref::<CelString>() {
        text_weight(text.len())
    } else if let Some(list) = value.downcast_ref::<CelList>() {
        1 + list.iter().map(|element| weight(&**element)).sum::<usize>()
    } else if let Some(map) = value.downcast_ref::<CelMap>() {
        MAP_STEPS + map.iter().map(|(key, value)| weight(key.inner()) + weight(&**value)).sum::<usize>()
    } else if let Some(optional) = value.downcast_ref::<CelOptional>() {
        1 + optional.option().map_or(0, weight)
    } else {
        text_weight(value.downcast_ref::<CelBytes>().map_or(0, |bytes| bytes.len()))
    }
}

pub(crate) fn text_weight(bytes: usize) -> usize {
    1 + bytes / BYTES_PER_STEP
}

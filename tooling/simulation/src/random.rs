//! The run's only source of randomness.

use std::{ops::Range, time::Duration};

use parking_lot::Mutex;
use rand::{Rng, SeedableRng, rngs::StdRng};

pub struct Random(Mutex<StdRng>);

impl Random {
    pub fn new(seed: u64) -> Self {
        Self(Mutex::new(StdRng::seed_from_u64(seed)))
    }

    pub fn number(&self) -> u64 {
        self.0.lock().next_u64()
    }

    pub fn within(&self, range: Range<u64>) -> u64 {
        range.start + self.number() % (range.end - range.start)
    }

    pub fn one_in(&self, odds: u64) -> bool {
        self.within(0..odds) == 0
    }

    pub fn pick<T: Clone>(&self, choices: &[T]) -> T {
        choices[self.within(0..choices.len() as u64) as usize].clone()
    }

    pub fn millis(&self, range: Range<u64>) -> Duration {
        Duration::from_millis(self.within(range))
    }

    /// A duration of up to 2^`bits` ms. Each order of magnitude is equally likely, so it hits quick steps and slow ones.
    pub fn any_duration(&self, bits: u64) -> Duration {
        self.millis(0..2 << self.within(0..bits))
    }

    pub fn bytes(&self) -> [u8; 32] {
        let mut bytes = [0; 32];
        self.0.lock().fill_bytes(&mut bytes);
        bytes
    }
}

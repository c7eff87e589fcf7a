//! What a run's calls came to.

use std::collections::BTreeMap;
use std::time::Duration;

use serde_json::{Value, json};

#[derive(Default)]
pub struct Tally {
    /// How long each call that got its result took.
    answered: Vec<Duration>,
    refused: BTreeMap<String, u64>,
}

impl Tally {
    pub fn add(&mut self, outcome: Result<(), String>, took: Duration) {
        match outcome {
            Ok(()) => self.answered.push(took),
            Err(cause) => *self.refused.entry(cause).or_default() += 1,
        }
    }

    pub fn figures(mut self, elapsed: Duration) -> Value {
        self.answered.sort_unstable();
        let micros = |percent: usize| self.answered.get(self.answered.len() * percent / 100).map(Duration::as_micros);
        json!({
            "answered": self.answered.len(),
            "refused": self.refused,
            "elapsedMicros": elapsed.as_micros(),
            "p50Micros": micros(50),
            "p99Micros": micros(99),
        })
    }
}

//! How a run ended.

use std::fmt;

use crate::plan::Plan;
use crate::tally::Tally;
use crate::violation::Violation;

/// A run in which every promise held.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Report {
    /// What was injected, and what came of it.
    pub tally: Tally,
    /// A hash of every message, block and fault, in order, with its time.
    pub trace: u64,
}

/// A run in which a promise was broken.
#[derive(Clone, Debug)]
pub struct Failure {
    /// What to run again.
    pub plan: Plan,
    /// Simulated milliseconds since the run began.
    pub at_ms: u64,
    /// The first thing that went wrong.
    pub violation: Violation,
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { plan, at_ms, violation } = self;
        writeln!(f, "seed {} failed at {at_ms} ms: {violation}", plan.seed)?;
        write!(f, "replay it with: scripts/simulate {} --trace", plan.arguments())
    }
}

impl std::error::Error for Failure {}

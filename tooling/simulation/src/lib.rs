//! Drives the real roles through seeded faults, and checks the promises against a model of their surroundings.
//!
//! Gateways, authorities, signers, paywalls and facilitators are the product's own code (`cluster`). The `chain`, the
//! `network` and the `cast` of agents, buyers, vendors and tools are models. The `checks` know only what crossed the
//! network and what the chain holds. A run has one thread and a paused clock, so its [`Plan`] decides all of it.

mod cast;
mod chain;
mod checks;
mod cluster;
mod dice;
mod fault;
mod letter;
mod network;
mod panics;
mod plan;
mod restore;
mod story;
mod tally;
mod world;

use std::fmt;

pub use checks::{Promise, Violation};
pub use cluster::{Role, Step};
pub use fault::Fault;
pub use plan::{Plan, Scenario};
pub use tally::{Kind, Outcome, Tally};

use crate::world::World;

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

/// Runs one plan on this thread.
pub fn run(plan: Plan) -> Result<Report, Failure> {
    panics::watch();
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build();
    let runtime = runtime.expect("a runtime with no I/O needs nothing of the system");
    let world = runtime.block_on(async {
        let world = World::new(plan);
        tokio::select! {
            biased;
            () = world.broken() => {}
            () = story::play(&world) => {}
        }
        world
    });
    let verdict = world.verdict();
    // The roles hold the world and the world holds the roles.
    drop(runtime);
    world.cluster.dismantle();
    verdict
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { plan, at_ms, violation } = self;
        writeln!(f, "seed {} failed at {at_ms} ms: {violation}", plan.seed)?;
        write!(f, "replay it with: scripts/simulate {} --trace", plan.arguments())
    }
}

impl std::error::Error for Failure {}

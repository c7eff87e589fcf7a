//! Drives the real roles through seeded faults, and checks the promises against a model of their surroundings.
//!
//! Gateways, authorities, signers, paywalls and facilitators are the product's own code (`cluster`). The `chain`, the
//! `network` and the `actors` (agents, buyers, vendors, tools) are models. The `checks` know only what crossed the
//! network and what the chain holds. A run has one thread and a paused clock, so its [`Plan`] decides all of it.

mod actors;
mod chain;
mod chain_setup;
mod checks;
mod cluster;
mod fault;
mod market;
mod network;
mod outage;
mod panics;
mod phases;
mod plan;
mod random;
mod restore;
mod role;
mod tally;
mod traffic;
mod verdict;
mod violation;
mod world;

pub use fault::Fault;
pub use plan::{Plan, Scenario};
pub use role::{Role, Step};
pub use tally::{Kind, Outcome, Tally};
pub use verdict::{Failure, Report};
pub use violation::{Promise, Violation};

use crate::world::World;

/// Runs one plan on this thread.
pub fn run(plan: Plan) -> Result<Report, Failure> {
    panics::watch();
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build();
    let runtime = runtime.expect("a runtime with no I/O needs nothing of the system");
    let world = runtime.block_on(async {
        let world = World::new(plan);
        tokio::select! {
            biased;
            () = world.wait_for_violation() => {}
            () = phases::run_all(&world) => {}
        }
        world
    });
    let verdict = world.verdict();
    // The roles and the world hold references to each other, which would never be freed.
    drop(runtime);
    world.cluster.drop_servers();
    verdict
}

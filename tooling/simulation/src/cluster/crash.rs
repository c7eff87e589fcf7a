//! Crashes a process at one of its steps, and injects faults into its reads and writes.

use std::future::pending;

use bursar_store::{Access, Fault as StoreFault};

use super::process::Process;
use crate::fault::Fault;
use crate::role::Step;
use crate::tally::Kind;
use crate::world::World;

/// Passes a step. If the process crashes there, it never returns.
pub async fn step(world: &World, process: &Process, step: Step) {
    if !survives(world, process, step) {
        pending::<()>().await;
    }
}

/// Which fault a read or a write meets, if any.
///
/// A task of a killed process runs on until its next `await`, so the database refuses a process that is dead.
pub(super) fn store_fault(world: &World, process: &Process, access: Access) -> Option<StoreFault> {
    let writes = access == Access::Write;
    if process.is_dead() || writes && !survives(world, process, Step::BeforeWrite) {
        return Some(StoreFault::BeforeCommit);
    }
    if world.cluster.is_store_down(process.role) || world.occurs(Fault::StoreError) {
        return Some(StoreFault::BeforeCommit);
    }
    if writes && (!survives(world, process, Step::AfterWrite) || world.occurs(Fault::StoreAckLost)) {
        return Some(StoreFault::AfterCommit);
    }
    if world.occurs(Fault::StoreStall) {
        return Some(StoreFault::Slow(world.random.millis(500..12_000)));
    }
    // A short pause lets other tasks run between a read and the write that depends on it.
    world.random.one_in(2).then(|| StoreFault::Slow(world.random.millis(1..4)))
}

fn survives(world: &World, process: &Process, step: Step) -> bool {
    if !process.is_dead() && (world.cluster.is_crash_due(process.role, step) || world.occurs(Fault::Crash)) {
        world.count(Kind::Crash(process.role, step));
        world.cluster.kill(process);
    }
    !process.is_dead()
}

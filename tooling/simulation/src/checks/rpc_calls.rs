//! RPC calls must follow activity, and not the number of blocks.

use std::collections::BTreeMap;
use std::time::Duration;

use tokio::time::sleep;

use crate::chain::token::PAYER;
use crate::role::Role;
use crate::tally::Outcome;
use crate::violation::{Checked, require};
use crate::world::World;

const IDLE_CALLS_A_MINUTE: u64 = 5;
/// A day has 432,000 blocks, so this is less than one call for each 200 of them.
const CALLS_TO_CATCH_UP: u64 = 2000;
/// Finding a transfer without its hash or a log takes a search by halves, which faults make the authority repeat.
const CALLS_FOR_EACH_TRANSFER: u64 = 60;
/// At each start an authority reads again the transfers that are not final: a receipt, its block and its calldata.
const CALLS_FOR_EACH_START_AND_TRANSFER: u64 = 3;

/// The calls of each process since a moment.
pub struct Meter(BTreeMap<(Role, usize), u64>);

impl Meter {
    pub fn start(world: &World) -> Self {
        Self(world.providers.lock().calls.clone())
    }

    /// The process that has made the most calls, and how many.
    fn busiest(&self, world: &World) -> Option<((Role, usize), u64)> {
        let since = |(process, calls): (&_, &u64)| (*process, calls - self.0.get(process).unwrap_or(&0));
        world.providers.lock().calls.iter().map(since).max_by_key(|(_, calls)| *calls)
    }
}

/// The books have caught up on a day's outage, which ended when `meter` started.
pub fn caught_up(world: &World, meter: &Meter) -> Checked {
    let busiest = meter.busiest(world);
    let is_cheap = busiest.is_none_or(|(_, calls)| calls <= CALLS_TO_CATCH_UP);
    require!(Calls, is_cheap, "catching up on a day took these calls: {busiest:?}");
    Ok(())
}

/// The run's work is over. No authority has made calls out of proportion to what it had to find.
pub fn in_proportion(world: &World) -> Checked {
    let payments = world.facts.lock().payments.len();
    let transfers = (payments + world.chain.lock().plain_transfers(PAYER.address).len()) as u64;
    let providers = world.providers.lock();
    for (process, calls) in providers.calls.iter().filter(|((role, _), _)| *role == Role::Authority) {
        let starts = providers.starts[process];
        let each = CALLS_FOR_EACH_TRANSFER + starts * CALLS_FOR_EACH_START_AND_TRANSFER;
        let is_cheap = *calls <= CALLS_TO_CATCH_UP + transfers * each;
        require!(Calls, is_cheap, "an authority made {calls} calls for {transfers} transfers and {starts} starts");
    }
    Ok(())
}

/// Waits a minute with nothing to do, and counts.
pub async fn while_idle(world: &World) -> Checked {
    let meter = Meter::start(world);
    sleep(Duration::from_secs(60)).await;
    let busiest = meter.busiest(world);
    let is_quiet = busiest.is_none_or(|(_, calls)| calls <= IDLE_CALLS_A_MINUTE);
    require!(Calls, is_quiet, "an idle minute took these calls: {busiest:?}");
    world.reached(Outcome::StayedIdle);
    Ok(())
}

//! The faults that come with time, rather than with a step or a message.

use std::{sync::Arc, time::Duration};

use strum::IntoEnumIterator;
use tokio::time::{Instant, sleep};

use super::{Role, Server};
use crate::{
    chain::{
        miner,
        token::{BANK, Deed, PAYER},
    },
    fault::Fault,
    world::World,
};

const GRACE: Duration = Duration::from_secs(10);

pub async fn brew(world: Arc<World>) {
    let roles: Vec<_> = Role::iter().collect();
    loop {
        sleep(world.dice.millis(1..2000)).await;
        if let Some(server) = world.cluster.server(world.dice.pick(&roles), world.dice.number()) {
            afflict(&world, server);
        }
        for (role, fault) in [(Role::Paywall, Fault::PayeeChanges), (Role::Authority, Fault::BudgetsEdited)] {
            let server = world.cluster.server(role, world.dice.number());
            if let Some(reload) = server.and_then(|it| it.reload).filter(|_| world.strikes(fault)) {
                reload(!world.dice.one_in(3));
            }
        }
        if world.strikes(Fault::StrayTransfer) {
            miner::submit(&world, Deed::Move { from: PAYER.address, to: BANK, units: 7 });
        }
    }
}

fn afflict(world: &Arc<World>, Server { process, .. }: Server) {
    let (role, instance) = (process.role, process.instance);
    if let Some(fault) = world.first_of(&[Fault::ClockAhead, Fault::ClockBack]) {
        let jump_ms = world.dice.pick(&[3, 12, 45, 700, 7200]) * if fault == Fault::ClockAhead { 1000 } else { -1000 };
        world.note(jump_ms, format_args!("the clock of {role:?} {instance} jumps {jump_ms} ms"));
        world.cluster.state.lock().skews_ms.insert((role, instance), jump_ms);
        let world = world.clone();
        tokio::spawn(async move {
            sleep(world.dice.millis(500..15_000)).await;
            world.cluster.state.lock().skews_ms.remove(&(role, instance));
        });
    }
    if role != Role::Gateway && world.strikes(Fault::StoreOutage) {
        let back = Instant::now() + world.dice.millis(500..15_000);
        world.cluster.state.lock().store_back_at.insert(role, back);
    }
    match world.first_of(&[Fault::Kill, Fault::Drain]) {
        Some(Fault::Kill) => process.kill(),
        Some(_) => {
            world.cluster.unlist(role, instance);
            tokio::spawn(async move {
                process.tasks.shutdown(GRACE).await;
                process.kill();
            });
        }
        None => {}
    }
}

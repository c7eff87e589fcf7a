//! The faults that are injected on a timer, rather than at a step or a message.

use std::{sync::Arc, time::Duration};

use strum::IntoEnumIterator;
use tokio::time::{Instant, sleep};

use super::Server;
use crate::chain::miner;
use crate::chain::operation::Operation;
use crate::chain::token::{BANK, PAYER};
use crate::fault::Fault;
use crate::role::Role;
use crate::world::World;

const GRACE: Duration = Duration::from_secs(10);

pub async fn inject(world: Arc<World>) {
    let roles: Vec<_> = Role::iter().collect();
    loop {
        sleep(world.random.millis(1..2000)).await;
        if let Some(server) = world.cluster.server(world.random.pick(&roles), world.random.number()) {
            inject_into(&world, server);
        }
        for (role, fault) in [(Role::Paywall, Fault::PayeeChanges), (Role::Authority, Fault::BudgetsEdited)] {
            let server = world.cluster.server(role, world.random.number());
            if let Some(reload) = server.and_then(|it| it.reload).filter(|_| world.occurs(fault)) {
                reload(!world.random.one_in(3));
            }
        }
        if world.occurs(Fault::StrayTransfer) {
            miner::submit(&world, Operation::Move { from: PAYER.address, to: BANK, units: 7 });
        }
        if world.occurs(Fault::TopUp) {
            let units = world.random.within(1000..20_000).into();
            miner::submit(&world, Operation::Move { from: BANK, to: PAYER.address, units });
        }
        if world.setup.chain.providers.len() > 1 && world.occurs(Fault::ProviderDown) {
            world.providers.lock().first_back_at_ms = world.now_ms() + world.random.within(1000..45_000);
        }
    }
}

fn inject_into(world: &Arc<World>, Server { process, .. }: Server) {
    let (role, instance) = (process.role, process.instance);
    if let Some(fault) = world.first_to_occur(&[Fault::ClockAhead, Fault::ClockBack]) {
        let jump_ms =
            world.random.pick(&[3, 12, 45, 700, 7200]) * if fault == Fault::ClockAhead { 1000 } else { -1000 };
        world.trace(jump_ms, format_args!("the clock of {role:?} {instance} jumps {jump_ms} ms"));
        world.cluster.state.lock().skews_ms.insert((role, instance), jump_ms);
        let world = world.clone();
        tokio::spawn(async move {
            sleep(world.random.millis(500..15_000)).await;
            world.cluster.state.lock().skews_ms.remove(&(role, instance));
        });
    }
    if role != Role::Gateway && world.occurs(Fault::StoreOutage) {
        let back = Instant::now() + world.random.millis(500..15_000);
        world.cluster.state.lock().store_back_at.insert(role, back);
    }
    match world.first_to_occur(&[Fault::Kill, Fault::Drain]) {
        Some(Fault::Kill) => world.cluster.kill(&process),
        Some(_) => {
            world.cluster.stop_listening(role, instance);
            let world = world.clone();
            tokio::spawn(async move {
                process.tasks.shutdown(GRACE).await;
                world.cluster.kill(&process);
            });
        }
        None => {}
    }
}

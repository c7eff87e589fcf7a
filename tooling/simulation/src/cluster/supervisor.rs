//! Starts each instance, and starts it again after it dies, with nothing but its database.

use std::sync::Arc;

use bursar_host::{Client, Clock, Entropy, Host, Metrics};
use jiff::Timestamp;
use strum::IntoEnumIterator;
use tokio::time::sleep;

use super::process::Process;
use super::{Server, crash};
use crate::chain::provider;
use crate::network::HttpTransport;
use crate::role::Role;
use crate::world::World;

pub fn start_all(world: &Arc<World>) {
    for role in Role::iter() {
        (0..world.setup.instances).for_each(|instance| drop(tokio::spawn(supervise(world.clone(), role, instance))));
    }
}

async fn supervise(world: Arc<World>, role: Role, instance: usize) {
    loop {
        world.trace((), format_args!("{role:?} {instance} starts"));
        let process = Arc::new(Process::new(role, instance));
        start(&world, &process);
        process.wait_for_death().await;
        world.trace((), format_args!("{role:?} {instance} is down"));
        sleep(world.random.any_duration(12)).await;
    }
}

fn start(world: &Arc<World>, process: &Arc<Process>) {
    let (role, instance) = (process.role, process.instance);
    let host = Host {
        troubles: Default::default(),
        memory: Default::default(),
        caches: Default::default(),
        clock: clock(world.clone(), role, instance),
        entropy: Entropy::seeded(world.random.number()),
        tasks: process.tasks.clone(),
        client: Client::new(HttpTransport { world: world.clone(), process: process.clone() }),
        metrics: Metrics::default(),
        tracer: Default::default(),
    };
    let store_fault = {
        let (world, process) = (world.clone(), process.clone());
        move |access| crash::store_fault(&world, &process, access)
    };
    let store = || world.cluster.store(role).with_faults(store_fault);
    let (router, reload) = world.cluster.deployment.start(role, store, provider::connect(world, Some(process)), host);
    // `with_state` builds the routes now. Without it, axum would build them again for each request.
    let server = Server { process: process.clone(), router: router.with_state(()), reload };
    world.cluster.state.lock().listening.insert((role, instance), server);
}

fn clock(world: Arc<World>, role: Role, instance: usize) -> Clock {
    Clock::new(move || {
        let mut state = world.cluster.state.lock();
        let shown_ms =
            world.now_ms().saturating_add_signed(state.skews_ms.get(&(role, instance)).copied().unwrap_or(0));
        state.latest_shown_ms = state.latest_shown_ms.max(shown_ms);
        Timestamp::from_millisecond(shown_ms.cast_signed()).expect("it is within days of the start")
    })
}

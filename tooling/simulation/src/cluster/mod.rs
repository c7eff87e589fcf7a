//! The real roles: several instances of each, on one database a role, each with a clock of its own.

mod deployment;
mod process;
pub mod trouble;

use std::collections::BTreeMap;
use std::sync::Arc;

use axum::Router;
use bursar_host::{Client, Clock, Entropy, Host, Metrics};
use bursar_store::Store;
use jiff::Timestamp;
use parking_lot::Mutex;
use strum::IntoEnumIterator;
use tokio::time::{Instant, sleep};

use self::deployment::{Deployment, Reload};
pub use self::process::{Process, Role, Step};
use crate::chain::node::Node;
use crate::network::Wire;
use crate::plan::Setup;
use crate::world::World;

pub struct Cluster {
    pub deployment: Deployment,
    stores: BTreeMap<Role, Store>,
    state: Mutex<State>,
}

/// An instance that takes requests.
#[derive(Clone)]
pub struct Server {
    pub process: Arc<Process>,
    pub router: Router,
    /// A paywall and an authority have one.
    pub reload: Option<Reload>,
}

#[derive(Default)]
struct State {
    listening: BTreeMap<(Role, usize), Server>,
    /// How wrong each machine's clock is. It stays wrong through a restart.
    skews_ms: BTreeMap<(Role, usize), i64>,
    furthest_ms: u64,
    store_back_at: BTreeMap<Role, Instant>,
    /// A crash that is to come, after so many steps of its kind have been passed.
    aim: Option<(Role, Step, u32)>,
}

impl Cluster {
    pub fn new(setup: &Setup) -> Self {
        let schemas = [
            (Role::Authority, bursar_authority::SCHEMA),
            (Role::Signer, bursar_signer::SCHEMA),
            (Role::Paywall, bursar_paywall::SCHEMA),
            (Role::Facilitator, bursar_facilitator::SCHEMA),
        ];
        let stores = schemas.map(|(role, schema)| (role, Store::in_memory(&schema).expect("the migrations apply")));
        Self { deployment: Deployment::new(setup), stores: stores.into(), state: Mutex::default() }
    }

    /// A role's database, with no faults.
    pub fn store(&self, role: Role) -> &Store {
        &self.stores[&role]
    }

    /// Whichever instance a load balancer would pick, by `luck`.
    pub fn server(&self, role: Role, luck: u64) -> Option<Server> {
        let state = self.state.lock();
        let mut up = state.listening.range((role, 0)..(role, usize::MAX)).map(|(_, server)| server);
        let position = luck.checked_rem(up.clone().count() as u64)?;
        up.nth(position as usize).cloned()
    }

    /// Crashes `role` at a step of this kind, once it has passed `spared` of them.
    pub fn aim(&self, role: Role, step: Step, spared: u32) {
        self.state.lock().aim = Some((role, step, spared));
    }

    /// Calls off the aimed crash, and says whether it was still to come.
    pub fn disarm(&self) -> bool {
        self.state.lock().aim.take().is_some()
    }

    /// Sets every clock right, and returns the latest time that any has shown.
    pub fn correct_clocks(&self) -> u64 {
        let mut state = self.state.lock();
        state.skews_ms.clear();
        state.furthest_ms
    }

    /// Kills every instance of a role. Each comes back after a while.
    pub fn kill_all(&self, role: Role) {
        while let Some(server) = self.server(role, 0) {
            server.process.kill();
        }
    }

    pub fn dismantle(&self) {
        let listening = std::mem::take(&mut self.state.lock().listening);
        drop(listening);
    }

    fn is_aimed_at(&self, role: Role, step: Step) -> bool {
        let aim = &mut self.state.lock().aim;
        let Some((.., spared)) = aim.filter(|aim| (aim.0, aim.1) == (role, step)) else { return false };
        *aim = spared.checked_sub(1).map(|spared| (role, step, spared));
        aim.is_none()
    }

    fn is_store_away(&self, role: Role) -> bool {
        self.state.lock().store_back_at.get(&role).is_some_and(|back| Instant::now() < *back)
    }

    fn unlist(&self, role: Role, instance: usize) -> Option<Server> {
        self.state.lock().listening.remove(&(role, instance))
    }
}

pub fn start_all(world: &Arc<World>) {
    for role in Role::iter() {
        (0..world.setup.instances).for_each(|instance| start(world, role, instance));
    }
}

fn restart(world: &Arc<World>, role: Role, instance: usize) {
    world.cluster.unlist(role, instance);
    let (world, downtime) = (world.clone(), world.dice.any_span(12));
    tokio::spawn(async move {
        sleep(downtime).await;
        start(&world, role, instance);
    });
}

fn start(world: &Arc<World>, role: Role, instance: usize) {
    world.note((), format_args!("{role:?} {instance} starts"));
    let process = Process::new(world.clone(), role, instance);
    let host = Host {
        caches: Default::default(),
        clock: clock(world.clone(), role, instance),
        entropy: Entropy::seeded(world.dice.number()),
        tasks: process.tasks.clone(),
        client: Client::new(Wire(process.clone())),
        metrics: Metrics::default(),
        tracer: Default::default(),
    };
    let user = process.clone();
    let store = || world.cluster.store(role).with_faults(move |access| user.store_fault(access));
    let (router, reload) = world.cluster.deployment.start(role, store, Node(process.clone()), host);
    // Giving it a state builds its routes now, and not again for each request.
    world
        .cluster
        .state
        .lock()
        .listening
        .insert((role, instance), Server { process, router: router.with_state(()), reload });
}

fn clock(world: Arc<World>, role: Role, instance: usize) -> Clock {
    Clock::new(move || {
        let mut state = world.cluster.state.lock();
        let shown_ms =
            world.now_ms().saturating_add_signed(state.skews_ms.get(&(role, instance)).copied().unwrap_or(0));
        state.furthest_ms = state.furthest_ms.max(shown_ms);
        Timestamp::from_millisecond(shown_ms.cast_signed()).expect("it is within hours of the start")
    })
}

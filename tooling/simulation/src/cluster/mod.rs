//! The real roles: several instances of each, with one database for each role and one clock for each instance.

pub mod crash;
mod deployment;
mod process;
pub mod supervisor;
pub mod timed_faults;

use std::collections::BTreeMap;
use std::sync::Arc;

use axum::Router;
use bursar_store::Store;
use parking_lot::Mutex;
use tokio::time::Instant;

use self::deployment::{Deployment, Reload};
pub use self::process::Process;
use crate::plan::Setup;
use crate::role::{Role, Step};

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
    /// Only a paywall and an authority can be reloaded.
    pub reload: Option<Reload>,
}

#[derive(Default)]
struct State {
    listening: BTreeMap<(Role, usize), Server>,
    /// The error of each instance's clock. A restart does not correct it.
    skews_ms: BTreeMap<(Role, usize), i64>,
    /// The latest time that any clock has shown.
    latest_shown_ms: u64,
    store_back_at: BTreeMap<Role, Instant>,
    /// The role and the kind of step to crash at, and how many such steps to let pass first.
    scheduled_crash: Option<(Role, Step, u32)>,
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

    /// One of the running instances, as a load balancer would pick it. `choice` is any number.
    pub fn server(&self, role: Role, choice: u64) -> Option<Server> {
        let state = self.state.lock();
        let mut up = state.listening.range((role, 0)..(role, usize::MAX)).map(|(_, server)| server);
        let position = choice.checked_rem(up.clone().count() as u64)?;
        up.nth(position as usize).cloned()
    }

    /// Crashes `role` at a step of this kind, once it has passed `skipped` of them.
    pub fn schedule_crash(&self, role: Role, step: Step, skipped: u32) {
        self.state.lock().scheduled_crash = Some((role, step, skipped));
    }

    /// Cancels the scheduled crash. Returns true if it had not happened yet.
    pub fn cancel_crash(&self) -> bool {
        self.state.lock().scheduled_crash.take().is_some()
    }

    /// Sets every clock right, and returns the latest time that any has shown.
    pub fn correct_clocks(&self) -> u64 {
        let mut state = self.state.lock();
        state.skews_ms.clear();
        state.latest_shown_ms
    }

    /// Ends a process at once. Its supervisor starts the instance again after a while.
    pub fn kill(&self, process: &Process) {
        if process.kill() {
            self.stop_listening(process.role, process.instance);
        }
    }

    /// Kills every instance of a role. Each comes back after a while.
    pub fn kill_all(&self, role: Role) {
        while let Some(server) = self.server(role, 0) {
            self.kill(&server.process);
        }
    }

    pub fn drop_servers(&self) {
        let listening = std::mem::take(&mut self.state.lock().listening);
        drop(listening);
    }

    fn is_crash_due(&self, role: Role, step: Step) -> bool {
        let scheduled_crash = &mut self.state.lock().scheduled_crash;
        let Some((.., skipped)) =
            scheduled_crash.filter(|scheduled_crash| (scheduled_crash.0, scheduled_crash.1) == (role, step))
        else {
            return false;
        };
        *scheduled_crash = skipped.checked_sub(1).map(|skipped| (role, step, skipped));
        scheduled_crash.is_none()
    }

    fn is_store_down(&self, role: Role) -> bool {
        self.state.lock().store_back_at.get(&role).is_some_and(|back| Instant::now() < *back)
    }

    fn stop_listening(&self, role: Role, instance: usize) -> Option<Server> {
        self.state.lock().listening.remove(&(role, instance))
    }
}

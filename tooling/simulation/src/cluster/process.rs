//! One instance of a role, from a start to the next crash.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use bursar_host::Tasks;
use tokio::sync::Notify;

use crate::role::Role;

pub struct Process {
    pub role: Role,
    pub instance: usize,
    pub tasks: Tasks,
    is_dead: AtomicBool,
    died: Notify,
}

impl Process {
    pub(super) fn new(role: Role, instance: usize) -> Self {
        Self { role, instance, tasks: Tasks::default(), is_dead: AtomicBool::new(false), died: Notify::new() }
    }

    pub(super) fn is_dead(&self) -> bool {
        self.is_dead.load(Relaxed)
    }

    /// Ends its tasks. Returns false if it was already dead.
    pub(super) fn kill(&self) -> bool {
        let was_alive = !self.is_dead.swap(true, Relaxed);
        if was_alive {
            self.tasks.kill();
            self.died.notify_one();
        }
        was_alive
    }

    pub(super) async fn wait_for_death(&self) {
        self.died.notified().await;
    }
}

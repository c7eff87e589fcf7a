//! The handle by which a role starts, confines and watches a stdio server.

use std::sync::{Arc, Once};

use bursar_host::Host;
use bursar_sandbox::Protected;
use tokio::sync::{broadcast, watch};
use tokio_util::sync::{CancellationToken, DropGuard};

use super::confinement::Confinement;
use super::program::Program;
use super::state::{ReadyChild, SharedState, Status};
use super::supervisor;

/// One child process, across its restarts. It is stopped when the last clone is dropped.
#[derive(Clone)]
pub struct Server {
    pub(super) shared: Arc<SharedState>,
    _in_use: Arc<DropGuard>,
}

impl Server {
    /// Nothing runs before [`Server::start`]. `role` labels logs and metrics.
    pub fn new(role: &'static str, program: Program) -> Self {
        let (status, changes) = (watch::Sender::new(Status::Starting), broadcast::Sender::new(16));
        let (confinement, unused) = (Confinement::default(), CancellationToken::new());
        let shared = SharedState { role, program, confinement, status, changes, unused, started: Once::new() };
        Self { _in_use: shared.unused.clone().drop_guard().into(), shared: shared.into() }
    }

    /// Keeps it running from now on. A second call does nothing.
    pub fn start(&self, host: &Host) {
        self.shared.started.call_once(|| host.tasks.background(supervisor::run(self.shared.clone(), host.clone())));
    }

    /// Checks that the program works: starts a separate child, does the handshake and stops it again.
    pub async fn check_starts(&self, host: &Host) -> Result<(), String> {
        let trial = Self::new(self.shared.role, self.shared.program.clone());
        trial.protect_the_same_as(self);
        tokio::select! {
            () = supervisor::run(trial.shared.clone(), host.clone()) => unreachable!("the trial is still in use"),
            child = trial.ready_child() => child.map(drop),
        }
    }

    /// Whether both have the same command, environment and settings.
    pub fn runs_the_same_as(&self, other: &Self) -> bool {
        self.shared.program == other.shared.program
    }

    /// Keeps these paths from the child. An error says why that cannot be done, and then no child will be started.
    pub fn protect(&self, protected: Protected) -> Result<(), String> {
        let checked = self.shared.program.check(&protected);
        self.set_protected(protected);
        checked
    }

    /// Keeps from the child whatever is kept from `other`'s. A child that can reach any of that is replaced at once.
    pub fn protect_the_same_as(&self, other: &Self) {
        self.set_protected(other.shared.confinement.protected());
    }

    /// Whether a child is running and has completed the handshake.
    pub fn is_up(&self) -> bool {
        matches!(*self.shared.status.borrow(), Status::Up(_))
    }

    /// Whether the last try to start a child failed. A child that is only slow to start has not.
    pub fn has_failed_to_start(&self) -> bool {
        matches!(*self.shared.status.borrow(), Status::Down(_))
    }

    /// Waits while a child is starting. The error says why it did not start.
    pub(super) async fn ready_child(&self) -> Result<ReadyChild, String> {
        let mut status = self.shared.status.subscribe();
        match status.wait_for(|status| !matches!(status, Status::Starting)).await.as_deref() {
            Ok(Status::Up(child)) => Ok(child.clone()),
            Ok(Status::Down(why)) => Err(why.clone()),
            _ => unreachable!("the sender is ours, and the wait was for one of the two"),
        }
    }

    fn set_protected(&self, protected: Protected) {
        self.shared.confinement.protect(protected, || _ = self.shared.status.send_replace(Status::Starting));
    }
}

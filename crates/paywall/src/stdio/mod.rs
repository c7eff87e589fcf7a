//! An MCP server that speaks over its standard streams, shown to the rest of the paywall as a Streamable HTTP one.
//!
//! `supervisor` keeps one `program` running and shakes hands with it. Every caller shares that child through its
//! `link`. `front` answers in the caller's era of MCP, and `translate` puts each request into the child's.
//! `confinement` keeps the child from Bursar's own files.

mod confinement;
mod front;
mod handshake;
mod link;
mod program;
mod supervisor;
mod translate;

use std::sync::{Arc, Once};

use bursar_config::Problems;
use bursar_host::{Entropy, Host};
use bursar_mcp::Upstream;
use bursar_sandbox::Protected;
use tokio::sync::{broadcast, watch};
use tokio_util::sync::{CancellationToken, DropGuard};

use self::confinement::Confinement;
use self::handshake::Profile;
pub use self::link::ANSWER_LOST;
use self::link::Link;
pub use self::program::Program;
use crate::Settings;

/// One child, across its restarts. It is stopped when the last clone is dropped.
#[derive(Clone)]
pub struct Server {
    shared: Arc<Shared>,
    _in_use: Arc<DropGuard>,
}

struct Shared {
    program: Program,
    confinement: Confinement,
    state: watch::Sender<State>,
    /// Which of its lists have changed.
    changes: broadcast::Sender<&'static str>,
    unused: CancellationToken,
    started: Once,
}

#[derive(Clone)]
enum State {
    /// Requests wait.
    Starting,
    Up(Child),
    /// The last try to start it failed, for this reason.
    Down(String),
}

/// A child that has shaken hands.
#[derive(Clone)]
struct Child {
    link: Arc<Link>,
    profile: Arc<Profile>,
    entropy: Entropy,
}

impl Settings {
    /// If the upstream is a program, keeps from it the paths that `list` adds, or reports why that cannot be done.
    pub fn protect(&self, problems: &mut Problems, list: impl FnOnce(&mut Protected)) {
        if let Some(server) = &self.child {
            let mut protected = Protected::default();
            list(&mut protected);
            problems.check("upstream.command", server.shared.program.check(&protected));
            server.protect(protected);
        }
    }
}

impl Server {
    /// Nothing runs before [`Server::start`].
    pub fn new(program: Program) -> Self {
        let (state, changes) = (watch::Sender::new(State::Starting), broadcast::Sender::new(16));
        let (confinement, unused) = (Confinement::default(), CancellationToken::new());
        let shared = Shared { program, confinement, state, changes, unused, started: Once::new() };
        Self { _in_use: shared.unused.clone().drop_guard().into(), shared: shared.into() }
    }

    pub fn upstream(&self) -> Upstream {
        Upstream::behind(self.clone(), "http://stdio.invalid/mcp".parse().expect("it is a URL"))
    }

    /// Keeps it running from now on. A second call does nothing.
    pub fn start(&self, host: &Host) {
        self.shared.started.call_once(|| host.tasks.background(supervisor::run(self.shared.clone(), host.clone())));
    }

    /// Starts a child of its own, shakes hands and stops it again.
    pub async fn try_out(&self, host: &Host) -> Result<(), String> {
        let trial = Self::new(self.shared.program.clone());
        trial.protect_the_same_as(self);
        tokio::select! {
            () = supervisor::run(trial.shared.clone(), host.clone()) => unreachable!("the trial is still in use"),
            child = trial.child() => child.map(drop),
        }
    }

    pub fn runs_the_same_as(&self, other: &Self) -> bool {
        self.shared.program == other.shared.program
    }

    /// Keeps from the child whatever is kept from `other`'s. One that can reach any of that is replaced at once.
    pub fn protect_the_same_as(&self, other: &Self) {
        self.protect(other.shared.confinement.protected());
    }

    pub fn is_up(&self) -> bool {
        matches!(*self.shared.state.borrow(), State::Up(_))
    }

    fn protect(&self, protected: Protected) {
        self.shared.confinement.protect(protected, || _ = self.shared.state.send_replace(State::Starting));
    }

    async fn child(&self) -> Result<Child, String> {
        let mut state = self.shared.state.subscribe();
        match state.wait_for(|state| !matches!(state, State::Starting)).await.as_deref() {
            Ok(State::Up(child)) => Ok(child.clone()),
            Ok(State::Down(why)) => Err(why.clone()),
            _ => unreachable!("the sender is ours, and the wait was for one of the two"),
        }
    }
}

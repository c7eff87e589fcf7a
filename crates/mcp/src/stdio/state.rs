//! What a server's supervisor and its callers share.

use std::sync::{Arc, Once};

use bursar_host::Entropy;
use tokio::sync::{broadcast, watch};
use tokio_util::sync::CancellationToken;

use super::confinement::Confinement;
use super::handshake::Profile;
use super::pipe::Pipe;
use super::program::Program;

pub struct SharedState {
    /// Labels logs and metrics.
    pub role: &'static str,
    pub program: Program,
    pub confinement: Confinement,
    pub status: watch::Sender<Status>,
    /// Carries the name of each list that has changed.
    pub changes: broadcast::Sender<&'static str>,
    /// Cancelled when the last clone of the server is dropped.
    pub unused: CancellationToken,
    pub started: Once,
}

#[derive(Clone)]
pub enum Status {
    /// Requests wait until it is up or down.
    Starting,
    Up(ReadyChild),
    /// The last try to start it failed, for this reason.
    Down(String),
}

/// A child that has completed the handshake.
#[derive(Clone)]
pub struct ReadyChild {
    pub pipe: Arc<Pipe>,
    pub profile: Arc<Profile>,
    pub entropy: Entropy,
}

//! Everything a role takes from its surroundings, behind seams that a simulation can replace.

mod client;
mod clock;
mod entropy;
mod metrics;
mod pool;
mod tasks;

pub use client::{CallError, Client, SendError, Transport};
pub use clock::Clock;
pub use entropy::Entropy;
pub use metrics::Metrics;
pub(crate) use pool::{Pool, system_roots};
pub use tasks::Tasks;

use crate::trace::Tracer;

/// A role's only source of time, randomness, concurrency and outbound HTTP. Clones share everything.
#[derive(Clone)]
pub struct Host {
    /// The wall clock. Use `tokio::time` for durations.
    pub clock: Clock,
    /// Unguessable bytes.
    pub entropy: Entropy,
    /// Work that outlives a request.
    pub tasks: Tasks,
    /// Outbound HTTP.
    pub client: Client,
    /// What `/metrics` shows.
    pub metrics: Metrics,
    /// Where spans go.
    pub tracer: Tracer,
}

impl Host {
    /// The real machine.
    pub fn system() -> Self {
        Self {
            clock: Clock::system(),
            entropy: Entropy::system(),
            tasks: Tasks::default(),
            client: Client::system(),
            metrics: Metrics::default(),
            tracer: Tracer::default(),
        }
    }

    /// The same host for another role in the process, which is stopped apart and fetches issuers' keys for itself.
    pub fn sibling(&self) -> Self {
        Self { tasks: Tasks::default(), client: self.client.afresh(), ..self.clone() }
    }
}

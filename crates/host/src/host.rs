//! Everything a role takes from its surroundings, behind seams that a simulation can replace.

use std::sync::Arc;

use http::Extensions;
use parking_lot::Mutex;

use crate::memory::MemoryBudget;
use crate::trace::Tracer;
use crate::{Client, Clock, Entropy, Metrics, Tasks, Troubles};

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
    /// What callers and upstreams may make the whole process hold.
    pub memory: MemoryBudget,
    /// What `/metrics` shows.
    pub metrics: Metrics,
    /// The lasting faults of every role in the process.
    pub troubles: Troubles,
    /// Where spans go.
    pub tracer: Tracer,
    /// What the role has fetched, and keeps across a reload of its settings.
    pub caches: Caches,
}

/// One cache of each type.
#[derive(Clone, Default)]
pub struct Caches(Arc<Mutex<Extensions>>);

impl Host {
    /// The real machine.
    pub fn system() -> Self {
        let metrics = Metrics::default();
        Self {
            clock: Clock::system(),
            entropy: Entropy::system(),
            tasks: Tasks::default(),
            client: Client::system(),
            memory: MemoryBudget::default(),
            troubles: Troubles::shown_in(&metrics),
            metrics,
            tracer: Tracer::default(),
            caches: Caches::default(),
        }
    }

    /// The same host for another role in the process, with tasks and caches of its own.
    pub fn sibling(&self) -> Self {
        Self { tasks: Tasks::default(), caches: Caches::default(), ..self.clone() }
    }
}

impl Caches {
    /// The cache of this type, which starts empty. Its clones must share their contents.
    pub fn get<T: Clone + Default + Send + Sync + 'static>(&self) -> T {
        self.0.lock().get_or_insert_default::<T>().clone()
    }
}

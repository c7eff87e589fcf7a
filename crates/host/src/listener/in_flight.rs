//! A bound on concurrent work, past which load is shed rather than queued.

use std::sync::Arc;

use tokio::sync::{OwnedSemaphorePermit, Semaphore};

/// A fixed number of slots. Clones share them.
#[derive(Clone)]
pub struct InFlight(Arc<Semaphore>);

/// One taken slot, given back when dropped. Move it into detached work, which may outlast its request.
pub struct Slot {
    _permit: OwnedSemaphorePermit,
}

impl InFlight {
    /// At most `limit` at once.
    pub fn new(limit: usize) -> Self {
        Self(Arc::new(Semaphore::new(limit.min(Semaphore::MAX_PERMITS))))
    }

    /// A slot, or `None` at once if all are taken.
    pub fn admit(&self) -> Option<Slot> {
        self.0.clone().try_acquire_owned().ok().map(|permit| Slot { _permit: permit })
    }
}

//! Requests with a large body take turns at the processor, away from the threads that serve everyone else.
//!
//! Reading megabytes of JSON takes long, and a request does so at many steps. So each poll of such a request takes a
//! turn. A turn is never held across an `await`, and so cannot be part of a deadlock. The number of turns also bounds the
//! memory that those steps use for a moment.

use std::collections::BTreeMap;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use tokio::runtime::{Handle, RuntimeFlavor};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::shares::Owner;

pub(super) struct Turns {
    count: usize,
    all: Arc<Semaphore>,
    by_owner: Mutex<BTreeMap<Owner, Weak<Semaphore>>>,
}

/// Where one owner's requests wait. Only a few of them wait among everyone's, so another owner is soon served.
#[derive(Clone)]
pub(super) struct Queue([Arc<Semaphore>; 2]);

pub(super) struct Turn([OwnedSemaphorePermit; 2]);

impl Turns {
    pub fn new(count: usize) -> Self {
        Self { count, all: Semaphore::new(count).into(), by_owner: Mutex::default() }
    }

    pub fn queue(&self, owner: Owner) -> Queue {
        let mut by_owner = self.by_owner.lock();
        let own = by_owner.get(&owner).and_then(Weak::upgrade).unwrap_or_else(|| {
            let own = Arc::new(Semaphore::new(self.count));
            by_owner.retain(|_, other| other.strong_count() > 0);
            by_owner.insert(owner, Arc::downgrade(&own));
            own
        });
        Queue([own, self.all.clone()])
    }
}

impl Queue {
    pub async fn wait(self) -> Turn {
        let Self([own, all]) = self;
        let permits = [own.acquire_owned().await, all.acquire_owned().await];
        Turn(permits.map(|permit| permit.expect("the semaphores are never closed")))
    }
}

impl Turn {
    /// Runs `step` while the runtime's other tasks move to another thread.
    pub fn run<T>(self, step: impl FnOnce() -> T) -> T {
        let Self(_permits) = self;
        match Handle::current().runtime_flavor() {
            RuntimeFlavor::MultiThread => tokio::task::block_in_place(step),
            _ => step(),
        }
    }
}

//! The gateway's copy of the freezes, so that a free call needs no question to the authority.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use bursar_receipt::{Freezes, Refusal};
use parking_lot::Mutex;
use tokio::time::timeout;

use crate::ROLE;
use crate::peers::Peers;
use crate::refusal::unavailable;

/// Allowing for the time that a read takes, a freeze takes effect within a second.
pub const READ_EVERY: Duration = Duration::from_millis(500);
/// An authority that hangs must not hold up the next read for the whole of `peerTimeout`.
const TIMEOUT: Duration = Duration::from_secs(2);

#[derive(Default)]
pub struct FreezeCache {
    /// The freezes, with the sequence number of the read that fetched them, so that a slow answer never replaces a
    /// newer one.
    known: Mutex<Option<(u64, Arc<Freezes>)>>,
    reads: AtomicU64,
    is_failing: AtomicBool,
}

impl FreezeCache {
    /// The last that were read. It fails only if none ever were, and the authority does not answer now.
    pub async fn get(&self, peers: &Peers) -> Result<Arc<Freezes>, Refusal> {
        match self.last_read() {
            Some(freezes) => Ok(freezes),
            None => self.read(peers).await,
        }
    }

    pub fn last_read(&self) -> Option<Arc<Freezes>> {
        self.known.lock().as_ref().map(|(_, freezes)| freezes.clone())
    }

    /// Asks the authority.
    pub async fn read(&self, peers: &Peers) -> Result<Arc<Freezes>, Refusal> {
        let number = self.reads.fetch_add(1, Relaxed);
        let freezes = Arc::new(peers.freezes().await?);
        let mut known = self.known.lock();
        if known.as_ref().is_none_or(|(last, _)| *last < number) {
            *known = Some((number, freezes.clone()));
        }
        Ok(freezes)
    }

    /// One of the regular reads. It logs when they begin to fail, and when they work again.
    pub async fn refresh(&self, peers: &Peers) {
        let late = |_| Err(unavailable("The authority did not answer in time"));
        let read = timeout(TIMEOUT, self.read(peers)).await.unwrap_or_else(late);
        match (self.is_failing.swap(read.is_err(), Relaxed), read) {
            (false, Err(why)) => tracing::warn!(role = ROLE, reason = why.message, "cannot read the freezes"),
            (true, Ok(_)) => tracing::info!(role = ROLE, "reading the freezes again"),
            _ => {}
        }
    }
}

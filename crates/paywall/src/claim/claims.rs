//! Running transactions on the claims' tables, with the host's clock.

use std::any::Any;
use std::sync::Arc;
use std::time::Duration;

use bursar_host::{Backoff, Host};
use bursar_store::{Group, Store, StoreError};
use tokio::sync::{Semaphore, SemaphorePermit};

use super::notice::Notice;
use super::{Tables, Timing, row};

/// The pauses before a write is tried again. A brief outage of the database should not waste a tool's work.
const BACKOFF: Backoff = Backoff::new(Duration::from_millis(150), Duration::from_millis(300));

/// Small enough that payments queued behind the transaction hardly notice it.
const ARCHIVE_BATCH: usize = 500;

/// The results in one commit take no more than this, unless one alone does. SQLite's log must hold a whole commit.
pub const RESULT_BYTES_PER_COMMIT: u32 = 16 << 20;

/// Every claim, of every instance that shares the store.
pub struct Claims {
    pub store: Store,
    pub host: Host,
    pub timing: Timing,
    /// Writes that arrive together share a savepoint, which would otherwise cost as much as each of them.
    writes: Group<(Write, i64), Box<dyn Any + Send>>,
    result_bytes: Semaphore,
}

type Write = Arc<dyn Fn(&mut Tables) -> Result<Box<dyn Any + Send>, StoreError> + Send + Sync>;

impl Claims {
    pub fn new(store: Store, host: Host, timing: Timing) -> Self {
        let writes = store.group(move |tx, writes: &[(Write, i64)]| {
            writes
                .iter()
                .map(|(work, now_ms)| work(&mut Tables { tx, now_ms: *now_ms, timing, notices: Vec::new() }))
                .collect()
        });
        Self { store, host, timing, writes, result_bytes: Semaphore::new(RESULT_BYTES_PER_COMMIT as usize) }
    }

    /// Waits until the next commit has room for a result of this size. Hold the permit until the result is written.
    pub async fn turn_to_store(&self, bytes: usize) -> SemaphorePermit<'_> {
        let bytes = u32::try_from(bytes).unwrap_or(u32::MAX).min(RESULT_BYTES_PER_COMMIT);
        self.result_bytes.acquire_many(bytes).await.expect("it is never closed")
    }

    pub async fn read<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut Tables) -> Result<T, StoreError> + Send + 'static,
    ) -> Result<T, StoreError> {
        let (now_ms, timing) = (self.host.clock.millis(), self.timing);
        self.store.read(move |tx| work(&mut Tables { tx, now_ms, timing, notices: Vec::new() })).await
    }

    /// A write that failed may still have landed, so `work` must be safe to repeat.
    pub async fn write<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut Tables) -> Result<T, StoreError> + Clone + Send + Sync + 'static,
    ) -> Result<T, StoreError> {
        let work: Write =
            Arc::new(move |tables| Ok(Box::new((work.clone()(tables)?, std::mem::take(&mut tables.notices)))));
        let submit = || self.writes.submit((work.clone(), self.host.clock.millis()));
        let outcome = BACKOFF.retry(3, submit, |error| matches!(error, StoreError::Unavailable(_))).await?;
        let (output, notices): (T, Vec<Notice>) = *outcome.downcast().expect("a write is given its own output");
        notices.into_iter().for_each(|notice| notice.announce(&self.host));
        Ok(output)
    }

    /// Moves a batch of decided claims to the history, and says whether more may be ready.
    pub async fn archive(&self) -> Result<bool, StoreError> {
        let batch = self.store.batch_size(ARCHIVE_BATCH);
        let ids = self.read(move |tables| tables.ready_to_archive(batch)).await?;
        let (Some(&first), Some(&last)) = (ids.first(), ids.last()) else { return Ok(false) };
        self.write(move |tables| row::archive(tables.tx, first, last)).await?;
        Ok(ids.len() == batch)
    }

    /// A random id for one request's hold on a claim. It is odd, so it never equals `NOBODY`.
    pub fn new_owner(&self) -> i64 {
        i64::from_le_bytes(self.host.entropy.bytes()) | 1
    }
}

//! The way to the table: through the store, at the host's time.

use std::any::Any;
use std::sync::Arc;
use std::time::Duration;

use bursar_host::{Backoff, Host};
use bursar_store::{Group, Store, StoreError};

use super::confirmation::HONEST_SALES_TO_REGAIN_TRUST;
use super::{Table, Timing};
use crate::ROLE;

/// The pauses before a write is tried again. A blink of the database should not cost a tool's work.
const BACKOFF: Backoff = Backoff::new(Duration::from_millis(150), Duration::from_millis(300));

/// Every claim, of every instance that shares the store.
pub struct Claims {
    pub store: Store,
    pub host: Host,
    pub timing: Timing,
    /// Writes that arrive together share a savepoint, which would otherwise cost as much as each of them.
    writes: Group<(Write, i64), Box<dyn Any + Send>>,
}

type Write = Arc<dyn Fn(&mut Table) -> Result<Box<dyn Any + Send>, StoreError> + Send + Sync>;

impl Claims {
    pub fn new(store: Store, host: Host, timing: Timing) -> Self {
        let writes = store.group(move |tx, writes: &[(Write, i64)]| {
            writes
                .iter()
                .map(|(work, now_ms)| work(&mut Table { tx, now_ms: *now_ms, timing, newly_distrusted: Vec::new() }))
                .collect()
        });
        Self { store, host, timing, writes }
    }

    pub async fn read<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut Table) -> Result<T, StoreError> + Send + 'static,
    ) -> Result<T, StoreError> {
        let (now_ms, timing) = (self.host.clock.millis(), self.timing);
        self.store.read(move |tx| work(&mut Table { tx, now_ms, timing, newly_distrusted: Vec::new() })).await
    }

    /// A write that failed may still have landed, so `work` must be safe to repeat.
    pub async fn write<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut Table) -> Result<T, StoreError> + Clone + Send + Sync + 'static,
    ) -> Result<T, StoreError> {
        let work: Write =
            Arc::new(move |table| Ok(Box::new((work.clone()(table)?, std::mem::take(&mut table.newly_distrusted)))));
        let submit = || self.writes.submit((work.clone(), self.host.clock.millis()));
        let outcome = BACKOFF.retry(3, submit, |error| matches!(error, StoreError::Unavailable(_))).await?;
        let (output, distrusted): (T, Vec<String>) = *outcome.downcast().expect("a write is given its own output");
        distrusted.iter().for_each(|facilitator| self.announce_distrust(facilitator));
        Ok(output)
    }

    /// A name for one request's hold on a claim. It is odd, so never that of nobody.
    pub fn new_owner(&self) -> i64 {
        i64::from_le_bytes(self.host.entropy.bytes()) | 1
    }

    fn announce_distrust(&self, facilitator: &str) {
        tracing::error!(
            role = ROLE,
            facilitator,
            "the facilitator reported a transfer that the chain denies; results now wait for the chain, \
             until {HONEST_SALES_TO_REGAIN_TRUST} of its successes in a row are confirmed"
        );
        self.host.metrics.event(ROLE, "facilitator_distrusted");
    }
}

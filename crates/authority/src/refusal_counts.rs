//! Counts repeated refusals in memory, and writes the counts to the ledger as one record.

use std::time::Duration;

use bursar_audit::Event;
use bursar_receipt::{RefusalCount, RefusalKind};
use bursar_store::Obstacle;

use crate::ledger::rollups::Refusals;
use crate::ledger::{evidence, seconds};
use crate::{Authority, ROLE};

/// It bounds both how fast counts grow the ledger, and how much of them a crash loses.
const RECORD_AFTER: Duration = Duration::from_secs(10);

impl Authority {
    /// Writes the refusals that have been counted since the last time. It happens by itself within ten seconds of a
    /// count, and at shutdown.
    ///
    /// A write that fails may still have been committed, so it is not repeated: a count is never too high.
    pub async fn record_refusal_counts(&self) -> Result<(), Obstacle> {
        let Some((since, mut counts)) = self.refusal_counts.lock().take() else { return Ok(()) };
        let (counts, now) = (counts.take(), self.host.clock.now());
        for RefusalCount { kind: RefusalKind { agent, call, code, .. }, count } in &counts {
            let (agent, (target, tool)) =
                (agent.as_ref().map(|it| &it.sub), call.as_ref().map(|it| (&it.target, &it.tool)).unzip());
            tracing::info!(role = ROLE, %code, agent, target, tool, count, "repeated refusals");
        }
        // The last of the disk is kept for freezes and pruning.
        self.store.check_room().await?;
        let write = self.store.write(move |tx| {
            let mut rollup = Refusals::default();
            counts.iter().for_each(|count| rollup.counted(count, seconds(now)));
            rollup.save(tx)?;
            evidence::record(tx, &Event::Refusals { since, counts }, now)
        });
        write.await.map_err(Obstacle::WritesFail)
    }

    pub(crate) fn add_refusal_count(&self, count: RefusalCount) {
        let mut waiting = self.refusal_counts.lock();
        if waiting.is_none() {
            let authority = self.clone();
            self.host.tasks.defer(RECORD_AFTER, async move {
                if let Err(error) = authority.record_refusal_counts().await {
                    tracing::warn!(role = ROLE, %error, "cannot record a count of repeated refusals");
                    authority.host.metrics.event(ROLE, "refusal_count_lost");
                }
            });
        }
        waiting.get_or_insert_with(|| (self.host.clock.now(), Default::default())).1.add(count);
    }
}

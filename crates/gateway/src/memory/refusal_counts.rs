//! Counts the calls that were refused without asking the authority, and sends it the counts.

use std::sync::Arc;
use std::time::Duration;

use bursar_host::Host;
use bursar_receipt::{RefusalCount, RefusalCounts, RefusalKind};
use parking_lot::Mutex;

use crate::ROLE;
use crate::peers::Peers;

const SEND_AFTER: Duration = Duration::from_secs(1);

#[derive(Clone, Default)]
pub struct UnsentCounts(Arc<Mutex<RefusalCounts>>);

impl UnsentCounts {
    /// Counts one refusal. The authority is sent it within a second, or at shutdown.
    pub fn add(&self, kind: RefusalKind, peers: &Peers, host: &Host) {
        let mut counts = self.0.lock();
        if counts.is_empty() {
            host.tasks.defer(SEND_AFTER, self.clone().send(peers.clone(), host.clone()));
        }
        counts.add(RefusalCount { kind, count: 1 });
    }

    /// A message that got no answer may still have arrived, so it is not repeated: a count is never too high.
    async fn send(self, peers: Peers, host: Host) {
        let counts = self.0.lock().take();
        let count = RefusalCount::total(&counts);
        if let Err(why) = peers.count_refusals(counts).await {
            tracing::warn!(role = ROLE, count, reason = why.message, "cannot send a count of repeated refusals");
            host.metrics.event(ROLE, "refusal_count_lost");
        }
    }
}

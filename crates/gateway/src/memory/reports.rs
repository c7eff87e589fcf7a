//! Reports that the authority has not yet acknowledged.
//!
//! The authority needs these reports to tell a stock client's retry from a new purchase. So each is repeated until it
//! is acknowledged, and a call is not proposed while a report about the same call is pending.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use alloy_primitives::B256;
use bursar_host::{Backoff, Host};
use bursar_receipt::{Action, Code, Outcome, Principal, ReceiptId, Refusal, Report, Told};
use futures_util::future::try_join_all;
use parking_lot::Mutex;
use tokio::time::Instant;

use crate::ROLE;
use crate::peers::Peers;

/// A report that is given up leaves its purchase looking undelivered, which errs towards not paying.
const REPEATED_FOR: Duration = Duration::from_secs(15 * 60);
const BACKOFF: Backoff = Backoff::new(Duration::from_millis(250), Duration::from_secs(10));

/// Its size is bounded by the purchases in flight, since an authority that takes no reports gives no permits.
#[derive(Clone, Default)]
pub struct PendingReports(Arc<Mutex<BTreeMap<Key, Pending>>>);

impl PendingReports {
    /// Sends a report, and returns the number of attempts at the purchase. If that fails, it is repeated in the
    /// background. An identical call waits for an urgent report from the start, and for any other only once sending it
    /// has failed.
    pub async fn submit(
        &self,
        report: Report,
        is_urgent: bool,
        action: &Action,
        peers: &Peers,
        host: &Host,
    ) -> Option<u32> {
        let key = (action.request.params_digest, report.receipt_id, report.attempt, report.outcome, report.told);
        let pending = || Pending { agent: action.principal.clone(), report: report.clone() };
        if is_urgent {
            self.0.lock().insert(key, pending());
        }
        self.send(key, report.clone(), peers).await.unwrap_or_else(|_| {
            self.0.lock().insert(key, pending());
            host.tasks.detach(self.clone().repeat(key, peers.clone(), host.clone()));
            None
        })
    }

    /// Sends the pending reports about this agent's earlier tries at the call with this digest.
    pub async fn flush_call(&self, agent: &Principal, digest: impl Fn() -> B256, peers: &Peers) -> Result<(), Refusal> {
        if self.0.lock().is_empty() {
            return Ok(());
        }
        let first = (digest(), ReceiptId::new(0, [0; 16]), 0, Outcome::NeverSent, None);
        let pending: Vec<_> = {
            let all = self.0.lock();
            let same_call = all.range(first..).take_while(|(key, _)| key.0 == first.0);
            same_call
                .filter(|(_, pending)| pending.agent == *agent)
                .map(|(key, pending)| (*key, pending.report.clone()))
                .collect()
        };
        for (key, report) in pending {
            self.send(key, report, peers).await?;
        }
        Ok(())
    }

    /// Sends every pending report.
    pub async fn flush(&self, peers: &Peers) -> Result<(), Refusal> {
        let pending: Vec<_> = self.0.lock().iter().map(|(key, pending)| (*key, pending.report.clone())).collect();
        try_join_all(pending.into_iter().map(|(key, report)| self.send(key, report, peers))).await.map(drop)
    }

    async fn repeat(self, key: Key, peers: Peers, host: Host) {
        let (started, mut backoff) = (Instant::now(), BACKOFF);
        while !host.tasks.is_draining() && started.elapsed() < REPEATED_FOR {
            tokio::select! {
                biased;
                () = host.tasks.draining() => {}
                () = backoff.wait() => {}
            }
            let Some(report) = self.0.lock().get(&key).map(|pending| pending.report.clone()) else { return };
            if self.send(key, report, &peers).await.is_ok() {
                return;
            }
        }
        self.0.lock().remove(&key);
        tracing::warn!(role = ROLE, receipt = %key.1, outcome = %key.3, "the authority never took this report");
        host.metrics.event(ROLE, "report_lost");
    }

    /// An error means that the report is still pending. A refusal other than `UNAVAILABLE` would only recur, so it
    /// drops the report.
    async fn send(&self, key: Key, report: Report, peers: &Peers) -> Result<Option<u32>, Refusal> {
        match peers.report(report).await {
            Err(refusal) if refusal.code == Code::Unavailable => Err(refusal),
            answer => {
                self.0.lock().remove(&key);
                Ok(answer.ok())
            }
        }
    }
}

/// The call's digest, the purchase, the attempt, how it ended, and whether the agent was told.
type Key = (B256, ReceiptId, u32, Outcome, Option<Told>);

struct Pending {
    agent: Principal,
    report: Report,
}

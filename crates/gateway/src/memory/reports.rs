//! Reports that the authority has not yet acknowledged.
//!
//! The authority tells a stock client's retry from a new purchase by these reports. So each is repeated until it is
//! heard, and a call is not proposed while a report about the same call is owed.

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
pub struct Reports(Arc<Mutex<BTreeMap<Key, Owed>>>);

impl Reports {
    /// Tells the authority now, and gives the number of attempts at the purchase. Failing that, it goes on in the
    /// background. An identical call waits for the report if it `is_urgent`, and otherwise only once it is late.
    pub async fn file(
        &self,
        report: Report,
        is_urgent: bool,
        about: &Action,
        peers: &Peers,
        host: &Host,
    ) -> Option<u32> {
        let key = (about.request.params_digest, report.receipt_id, report.attempt, report.outcome, report.told);
        let owed = || Owed { agent: about.principal.clone(), report: report.clone() };
        if is_urgent {
            self.0.lock().insert(key, owed());
        }
        self.send(key, report.clone(), peers).await.unwrap_or_else(|_| {
            self.0.lock().insert(key, owed());
            host.tasks.detach(self.clone().repeat(key, peers.clone(), host.clone()));
            None
        })
    }

    /// Sends whatever is owed about this agent's earlier tries at the call with this digest.
    pub async fn catch_up(&self, agent: &Principal, digest: impl Fn() -> B256, peers: &Peers) -> Result<(), Refusal> {
        if self.0.lock().is_empty() {
            return Ok(());
        }
        let first = (digest(), ReceiptId::new(0, [0; 16]), 0, Outcome::NeverSent, None);
        let owed: Vec<_> = {
            let all = self.0.lock();
            let same_call = all.range(first..).take_while(|(key, _)| key.0 == first.0);
            same_call.filter(|(_, owed)| owed.agent == *agent).map(|(key, owed)| (*key, owed.report.clone())).collect()
        };
        for (key, report) in owed {
            self.send(key, report, peers).await?;
        }
        Ok(())
    }

    /// Sends all that is owed.
    pub async fn flush(&self, peers: &Peers) -> Result<(), Refusal> {
        let owed: Vec<_> = self.0.lock().iter().map(|(key, owed)| (*key, owed.report.clone())).collect();
        try_join_all(owed.into_iter().map(|(key, report)| self.send(key, report, peers))).await.map(drop)
    }

    async fn repeat(self, key: Key, peers: Peers, host: Host) {
        let (started, mut backoff) = (Instant::now(), BACKOFF);
        while !host.tasks.is_draining() && started.elapsed() < REPEATED_FOR {
            tokio::select! {
                biased;
                () = host.tasks.draining() => {}
                () = backoff.wait() => {}
            }
            let Some(report) = self.0.lock().get(&key).map(|owed| owed.report.clone()) else { return };
            if self.send(key, report, &peers).await.is_ok() {
                return;
            }
        }
        self.0.lock().remove(&key);
        tracing::warn!(role = ROLE, receipt = %key.1, outcome = %key.3, "the authority never took this report");
        host.metrics.event(ROLE, "report_lost");
    }

    /// An error means that it is still owed. Any other refusal would only be given again.
    async fn send(&self, key: Key, report: Report, peers: &Peers) -> Result<Option<u32>, Refusal> {
        match peers.report(report).await {
            Err(refusal) if refusal.code == Code::Unavailable => Err(refusal),
            heard => {
                self.0.lock().remove(&key);
                Ok(heard.ok())
            }
        }
    }
}

/// The call's digest, the purchase, the attempt, how it ended, and whether the agent was told.
type Key = (B256, ReceiptId, u32, Outcome, Option<Told>);

struct Owed {
    agent: Principal,
    report: Report,
}

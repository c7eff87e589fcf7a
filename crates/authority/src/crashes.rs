//! Finds out whether the gateway behind an unreported attempt is still alive.
//!
//! While that gateway is alive, an identical call is a new purchase. If it has crashed, the call is a retry, and must
//! not pay again.

use std::collections::BTreeMap;
use std::time::Duration;

use alloy_primitives::B128;
use bursar_host::Backoff;
use bursar_receipt::{Heartbeat, Outcome, Report};
use bursar_store::{StoreError, Tx};
use futures_util::future::try_join_all;
use tokio::time::Instant;

use crate::Authority;
use crate::ledger::gateways;
use crate::ledger::purchases::{self, OpenAttempt};
use crate::ledger::reports::ReceivedReport;

/// A gateway that sends no heartbeat in this time is assumed to have crashed. If it has not, its report is still
/// accepted.
const HEARTBEAT_TIMEOUT: Duration = Heartbeat::INTERVAL.saturating_mul(6);
const BACKOFF: Backoff = Backoff::new(Duration::from_millis(10), Duration::from_millis(200));
/// One heartbeat could have been in flight when the gateway crashed. A second must have been sent after the wait began.
const HEARTBEATS_AS_PROOF: u64 = 2;

impl Authority {
    /// Waits until each attempt has reported or its gateway has proved to be alive. The rest get the outcome `unknown`.
    pub(crate) async fn give_up_on_crashed(&self, attempts: Vec<OpenAttempt>) -> Result<(), StoreError> {
        let (mut open, at_first) = self.store.read(move |tx| still_open(tx, attempts)).await?;
        let (deadline, mut backoff) = (Instant::now() + HEARTBEAT_TIMEOUT, BACKOFF);
        while !open.is_empty() && Instant::now() < deadline {
            backoff.wait().await;
            let heartbeats;
            (open, heartbeats) = self.store.read(move |tx| still_open(tx, open)).await?;
            open.retain(|it| heartbeats[&it.gateway] < at_first[&it.gateway] + HEARTBEATS_AS_PROOF);
        }
        let give_up = |OpenAttempt { receipt_id, attempt, .. }| {
            let reason = Some("Its gateway stopped before it could report".to_owned());
            let report = Report { reason, ..Report::new(receipt_id, attempt, Outcome::Unknown) };
            self.reports.submit(ReceivedReport { report, time: self.host.clock.now(), trace: None })
        };
        try_join_all(open.into_iter().map(give_up)).await.map(drop)
    }
}

/// The attempts that have still not reported, and the last heartbeat of each of their gateways.
fn still_open(tx: &mut Tx, mut open: Vec<OpenAttempt>) -> Result<(Vec<OpenAttempt>, BTreeMap<B128, u64>), StoreError> {
    let purchases = purchases::load(tx, open.iter().map(|it| it.receipt_id))?;
    open.retain(|it| {
        purchases
            .get(&it.receipt_id)
            .is_some_and(|purchase| (purchase.attempts.count, purchase.attempts.latest) == (it.attempt, None))
    });
    let mut heartbeats: BTreeMap<_, _> = open.iter().map(|it| (it.gateway, 0)).collect();
    for (gateway, number) in &mut heartbeats {
        *number = gateways::last_heartbeat(tx, *gateway)?;
    }
    Ok((open, heartbeats))
}

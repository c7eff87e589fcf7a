//! Finds out whether the gateway behind an unreported attempt is still alive.
//!
//! An identical call beside a live attempt is a purchase of its own. After a crash it is a retry, and must not pay.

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
use crate::ledger::reports::Heard;

/// A gateway that sends no heartbeat in this time is taken to have crashed. If it has not, its own report still counts.
const PATIENCE: Duration = Heartbeat::INTERVAL.saturating_mul(6);
const BACKOFF: Backoff = Backoff::new(Duration::from_millis(10), Duration::from_millis(200));
/// One heartbeat could have been on its way as the gateway crashed. A second was sent after the wait began.
const HEARTBEATS_AS_PROOF: u64 = 2;

impl Authority {
    /// Waits until each attempt has ended or its gateway has shown life. The rest are recorded as unknown outcomes.
    pub(crate) async fn give_up_on_crashed(&self, attempts: Vec<OpenAttempt>) -> Result<(), StoreError> {
        let (mut open, at_first) = self.store.read(move |tx| still_open(tx, attempts)).await?;
        let (deadline, mut backoff) = (Instant::now() + PATIENCE, BACKOFF);
        while !open.is_empty() && Instant::now() < deadline {
            backoff.wait().await;
            let heartbeats;
            (open, heartbeats) = self.store.read(move |tx| still_open(tx, open)).await?;
            open.retain(|it| heartbeats[&it.gateway] < at_first[&it.gateway] + HEARTBEATS_AS_PROOF);
        }
        let give_up = |OpenAttempt { receipt_id, attempt, .. }| {
            let reason = Some("Its gateway stopped before it could report".to_owned());
            let report = Report { reason, ..Report::new(receipt_id, attempt, Outcome::Unknown) };
            self.reports.submit(Heard { report, time: self.host.clock.now(), trace: None })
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

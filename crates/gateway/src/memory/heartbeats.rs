//! Tells the authority that this gateway is alive while it has slow purchases under way.
//!
//! Without that, an identical call at another gateway would be taken for a retry after a crash.

use std::convert::Infallible;

use alloy_primitives::B128;
use bursar_host::Host;
use bursar_receipt::Heartbeat;
use tokio::sync::Mutex;
use tokio::time::{Instant, sleep, sleep_until};

use super::reports::PendingReports;
use crate::peers::Peers;

pub struct Heartbeats {
    /// This process's id.
    pub gateway: B128,
    /// The last heartbeat's number, and when the next is due. The purchase that holds the lock sends heartbeats for
    /// all.
    last: Mutex<(u64, Instant)>,
}

impl Heartbeats {
    pub fn new(host: &Host) -> Self {
        Self { gateway: host.entropy.bytes().into(), last: Mutex::new((0, Instant::now())) }
    }

    /// Runs until it is dropped. A quick purchase is over before the first is sent.
    pub async fn send(&self, reports: &PendingReports, peers: &Peers) -> Infallible {
        sleep(Heartbeat::INTERVAL).await;
        let (number, due) = &mut *self.last.lock().await;
        loop {
            sleep_until(*due).await;
            *due = Instant::now() + Heartbeat::INTERVAL;
            // A heartbeat says that every attempt here with no report is still running, so pending reports go first.
            if reports.flush(peers).await.is_err() {
                continue;
            }
            *number += 1;
            // If it is lost, another gateway's identical call joins this purchase, which costs no money.
            let _ = peers.heartbeat(Heartbeat { gateway: self.gateway, number: *number }).await;
        }
    }
}

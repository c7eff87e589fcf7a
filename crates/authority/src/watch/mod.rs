//! Watches the decisions for a changed payee, a sharp price rise, and an agent that buys one call again and again.
//!
//! It follows the evidence in the background. So it costs a purchase no time, and each instance sees the decisions of
//! all. After a start it reads the newest records again, to learn what is usual.

mod message;
mod prices;
mod recent;
pub mod signs;

use std::time::Duration;

use bursar_audit::{DecisionRecord, Event, Record};
use bursar_notify::Outbox;
use bursar_store::{StoreError, Tx, params};

use self::signs::Sign;
use crate::decision_settings::DecisionSettings;
use crate::ledger::{evidence, from_json, notice_teams, seconds};
use crate::{Authority, ROLE};

const WATCH_EVERY: Duration = Duration::from_secs(2);
/// How far back an instance begins to read, and the most that it lets itself fall behind.
const BACKLOG_RECORDS: u64 = 20_000;
const RECORDS_PER_READ: u64 = 1000;
/// An older decision only teaches what is usual.
const NEWS_SECONDS: u64 = 3600;

impl Authority {
    /// Reads the decisions that are new to this instance, and raises the notices that they call for.
    pub async fn watch_decisions(&self) -> Result<(), StoreError> {
        let mut guard = self.watch.lock().await;
        // After a failure it starts afresh, since its memory would hold signs as reported that were never stored.
        let mut watch = std::mem::take(&mut *guard);
        let head = self.store.read(evidence::head).await?.0.seq;
        watch.read_through = watch.read_through.clamp(head.saturating_sub(BACKLOG_RECORDS), head);
        while watch.read_through < head {
            let (after, through) = (watch.read_through, head.min(watch.read_through + RECORDS_PER_READ));
            let mut signs = Vec::new();
            for Record { time, event, .. } in self.store.read(move |tx| decisions(tx, after, through)).await? {
                let (Event::Decision(decided), time) = (event, seconds(time)) else { continue };
                signs.extend(watch.observe(&decided, time).into_iter().map(|it| (it, decided.clone(), time)));
            }
            watch.read_through = through;
            if signs.is_empty() {
                continue;
            }
            let (settings, now) = (self.settings.load().decision_settings.clone(), self.host.clock.seconds());
            self.store.write(move |tx| raise(tx, signs, &settings, now)).await?;
        }
        *guard = watch;
        Ok(())
    }

    pub(crate) async fn keep_watching(self) {
        loop {
            if let Err(error) = self.watch_decisions().await {
                tracing::warn!(role = ROLE, %error, "cannot look for changed payees, price rises and repeated calls");
            }
            tokio::time::sleep(WATCH_EVERY).await;
        }
    }
}

/// Each sign comes with its decision and that decision's second.
fn raise(
    tx: &mut Tx,
    signs: Vec<(Sign, Box<DecisionRecord>, u64)>,
    DecisionSettings { policy, team_claim, .. }: &DecisionSettings,
    now: u64,
) -> Result<(), StoreError> {
    let mut notices = Vec::new();
    for (sign, decided, time) in signs {
        notices.extend(message::notice(tx, sign, &decided, policy, time)?.filter(|_| time + NEWS_SECONDS > now));
    }
    notice_teams::assign(tx, &mut notices, team_claim)?;
    Outbox::of(ROLE).add(tx, &notices)
}

fn decisions(tx: &mut Tx, after: u64, through: u64) -> Result<Vec<Record>, StoreError> {
    let sql = "SELECT body FROM authority_evidence WHERE seq > $1 AND seq <= $2 AND kind = 'decision' ORDER BY seq";
    // A record that has been tampered with is for the audit to find.
    Ok(tx.query(sql, params![after, through])?.iter().filter_map(|row| from_json(row, "body").ok()).collect())
}

//! Paused vendors, as operators see them and resume them.

use bursar_receipt::{CardId, ReceiptId};
use bursar_store::{Store, StoreError, Tx};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::control::{ControlError, Person, checked_name, checked_note, write_ledger};
use crate::ledger::pauses::{self, Pause};
use crate::ledger::{failures, instant};
use crate::{Authority, ROLE};

/// A vendor that is not being paid.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct PauseRow {
    /// Its name in the policy.
    pub vendor: String,
    /// The subject of the one agent that it is paused for. `None` if it is paused for all.
    pub agent: Option<String>,
    /// The one card of that agent that it is paused for, with the cards under it.
    pub card: Option<CardId>,
    /// When the pause began.
    pub since: Timestamp,
    /// How many payments in a row have brought nothing.
    pub payments: usize,
    /// How many of those the chain shows. The others can still be settled.
    pub charged: usize,
    /// How many calls have been let through as trials.
    pub trials: u32,
    /// When the next can be.
    pub next_trial: Timestamp,
    /// The newest of the payments.
    pub receipt_id: Option<ReceiptId>,
}

/// The pauses in force: those for all agents first, and then the newest.
pub async fn pauses(store: &Store) -> Result<Vec<PauseRow>, StoreError> {
    store.read(|tx| pauses::all(tx)?.iter().map(|pause| row(tx, pause)).collect()).await
}

/// Ends every pause of a vendor, and returns them. Its count of failures starts again.
pub async fn resume(
    store: &Store,
    vendor: &str,
    by: &Person,
    note: Option<&str>,
    now: Timestamp,
) -> Result<Vec<PauseRow>, ControlError> {
    let (vendor, by, note) = (checked_name(vendor)?, checked_name(&by.name)?, checked_note(note)?);
    write_ledger(store, move |tx| {
        let in_force = Vec::from_iter(pauses::all(tx)?.into_iter().filter(|pause| pause.scope.target == vendor));
        if in_force.is_empty() {
            return Err(ControlError::NotFound(format!("The vendor {vendor} is not paused.")));
        }
        let rows = in_force.iter().map(|pause| row(tx, pause)).collect::<Result<_, _>>()?;
        failures::forget_all(tx, &vendor)?;
        pauses::note_resumption(tx, &in_force[0].scope)?;
        in_force.iter().try_for_each(|pause| pause.end(tx, Some(by.clone()), note.clone(), now))?;
        Ok(rows)
    })
    .await
}

impl PauseRow {
    /// Whom it is paused for, in words.
    pub fn whom(&self) -> String {
        bursar_audit::paused_for(self.agent.as_deref(), self.card)
    }
}

impl Authority {
    /// Begins and ends the pauses that follow from what the chain has shown. If it fails, the next review makes up.
    pub(crate) async fn review_pauses(&self) {
        let (settings, now) = (self.settings.load().decision_settings.clone(), self.host.clock.now());
        let rules = settings.pause_rules;
        let review = async {
            if self.store.read(move |tx| failures::needs_review(tx, rules, now)).await? {
                self.store.write(move |tx| failures::review(tx, &settings, now)).await?;
            }
            Ok::<_, StoreError>(())
        };
        if let Err(error) = review.await {
            tracing::warn!(role = ROLE, %error, "cannot review the paused vendors");
        }
    }
}

fn row(tx: &mut Tx, pause: &Pause) -> Result<PauseRow, StoreError> {
    let failures = failures::behind(tx, &pause.scope)?;
    Ok(PauseRow {
        vendor: pause.scope.target.clone(),
        agent: pause.scope.agent.clone().map(|agent| agent.sub),
        card: pause.scope.card(),
        since: instant(pause.paused_at),
        payments: failures.len(),
        charged: failures.iter().filter(|it| it.is_charged).count(),
        trials: pause.trials,
        next_trial: instant(pause.trial_at),
        receipt_id: failures.last().map(|it| it.receipt_id),
    })
}

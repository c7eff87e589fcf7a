//! The pauses in force, and their trials.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use bursar_audit::Event;
use bursar_receipt::ReceiptId;
use bursar_store::{Row, StoreError, Tx, params};
use jiff::Timestamp;

use super::notices::Notices;
use super::{evidence, from_json, notice_teams, seconds};
use crate::checked_proposal::CheckedProposal;
use crate::decision_settings::DecisionSettings;
use crate::denial::Denial;
use crate::pause_rules::{Failure, PauseRules, is_own_purchase};
use crate::pause_scope::PauseScope;

#[derive(Clone)]
pub struct Pause {
    pub scope: PauseScope,
    /// Calls up to this price go on, since such a one has brought a result.
    pub spared_units: u128,
    pub paused_at: u64,
    pub trials: u32,
    tried_at: u64,
    /// The key of the part of its scope that had the last trial.
    tried_by: Option<String>,
    pub trial_at: u64,
}

/// The pauses that may stop a group of calls.
#[derive(Default)]
pub struct Pauses(Vec<Pause>);

impl Pauses {
    pub fn load<'a>(tx: &mut Tx, calls: impl Iterator<Item = &'a CheckedProposal>) -> Result<Self, StoreError> {
        let spenders = BTreeSet::from_iter(calls.map(CheckedProposal::pause_scope));
        of(tx, &spenders.iter().flat_map(PauseScope::with_wider).collect()).map(Self)
    }

    /// The denial for a call that would send a payment for the first time, if a pause stops it.
    pub fn denial(&self, checked: &CheckedProposal) -> Option<Denial> {
        let own = self.0.iter().filter_map(|pause| Some((pause, pause.trial_at_for(checked)?)));
        let (pause, trial_at) =
            own.filter(|(_, trial_at)| checked.now < *trial_at).max_by_key(|(_, trial_at)| *trial_at)?;
        Some(Denial::vendor_is_paused(checked.verdict.as_ref().ok(), &pause.scope, trial_at))
    }

    /// Whether a call that has no [denial](Self::denial) would be a trial.
    pub fn covers(&self, checked: &CheckedProposal) -> bool {
        self.0.iter().any(|pause| pause.trial_at_for(checked).is_some())
    }

    /// The purchase `id` may now be sent for the first time. It is the trial of any pause that covers it, unless it is a
    /// handshake or a list. Those prove nothing, and the call that needs them would come too late.
    pub fn note_purchase(&mut self, tx: &mut Tx, checked: &CheckedProposal, id: ReceiptId) -> Result<(), StoreError> {
        if is_own_purchase(&checked.action.request.name) {
            return Ok(());
        }
        let rules = checked.decision_settings.pause_rules;
        let mut covering = self.0.iter_mut().filter(|pause| pause.trial_at_for(checked).is_some());
        covering.try_for_each(|pause| pause.note_trial(tx, (&checked.pause_scope(), id), rules, checked.now))
    }
}

impl Pause {
    /// Ends it. `by` is the person who does.
    pub fn end(&self, tx: &mut Tx, by: Option<String>, note: Option<String>, now: Timestamp) -> Result<(), StoreError> {
        tx.execute("DELETE FROM authority_pauses WHERE scope = $1", params![self.scope.key()])?;
        let (target, agent, card_id) = (self.scope.target.clone(), self.scope.agent.clone(), self.scope.card());
        evidence::record(tx, &Event::PauseEnd { target, agent, card_id, by, note }, now)
    }

    /// Counts a trial by `spender`, and sets the time of the next.
    pub fn note_trial(
        &mut self,
        tx: &mut Tx,
        (spender, id): (&PauseScope, ReceiptId),
        rules: PauseRules,
        now: u64,
    ) -> Result<(), StoreError> {
        (self.trials, self.tried_at) = (self.trials.saturating_add(1), now);
        self.tried_by = self.scope.part_with(spender).map(|part| part.key());
        self.trial_at = now + rules.wait_seconds(self.trials);
        let Self { scope, trials, tried_at, tried_by, trial_at, .. } = &*self;
        let sql =
            "UPDATE authority_pauses SET trials = $2, tried_at = $3, tried_by = $4, trial_at = $5, tried_with = $6
                   WHERE scope = $1";
        tx.execute(sql, params![scope.key(), trials, tried_at, tried_by, trial_at, id.to_bytes()]).map(drop)
    }

    /// Lets calls up to this price go on, and no others.
    pub fn spare(&self, tx: &mut Tx, units: u128) -> Result<(), StoreError> {
        let sql = "UPDATE authority_pauses SET spared_units = $2 WHERE scope = $1";
        tx.execute(sql, params![self.scope.key(), units]).map(drop)
    }

    /// `None` if it does not cover the call.
    fn trial_at_for(&self, checked: &CheckedProposal) -> Option<u64> {
        let spender = checked.pause_scope();
        if !self.scope.contains(&spender) || checked.action.payment.amount <= self.spared_units {
            return None;
        }
        // Whoever had the last trial waits twice as long, or one agent or card could fail every trial for the others.
        let had_last = self.scope.part_with(&spender).is_some_and(|part| Some(part.key()) == self.tried_by);
        Some(self.trial_at + if had_last { self.trial_at.saturating_sub(self.tried_at) } else { 0 })
    }
}

/// Pauses a vendor in a scope that has no pause.
pub fn begin(
    tx: &mut Tx,
    (scope, spared_units): (&PauseScope, u128),
    failures: &[Failure],
    DecisionSettings { pause_rules: rules, team_claim, .. }: &DecisionSettings,
    time: Timestamp,
) -> Result<(), StoreError> {
    let sql = "INSERT INTO authority_pauses (scope, spared_units, paused_at, trials, tried_at, trial_at)
               VALUES ($1, $2, $3, 0, $3, $4)";
    let now = seconds(time);
    tx.execute(sql, params![scope.key(), spared_units, now, now + rules.wait_seconds(0)])?;
    // No one agent may put a vendor back on probation for the others.
    if scope.agent.is_none() {
        tx.execute("UPDATE authority_vendors SET results = 0 WHERE scope = $1", params![scope.key()])?;
    }
    let receipt_ids = Vec::from_iter(failures.iter().map(|it| it.receipt_id));
    let (teams, mut notices) = (notice_teams::of_purchases(tx, &receipt_ids, team_claim)?, Notices::default());
    let sql = "SELECT resumptions FROM authority_vendors WHERE scope = $1";
    let resumptions = tx.query_opt(sql, params![scope.whole_vendor().key()])?.map_or(Ok(0), |row| row.get(0))?;
    notices.vendor_paused(scope, failures.len(), &teams, resumptions, now);
    notices.save(tx)?;
    let (target, agent, card_id) = (scope.target.clone(), scope.agent.clone(), scope.card());
    evidence::record(tx, &Event::Pause { target, agent, card_id, receipt_ids }, time)
}

/// Notes that an operator has resumed the vendor of this scope, which puts it on probation. Its next pause is
/// announced however soon it comes.
pub fn note_resumption(tx: &mut Tx, scope: &PauseScope) -> Result<(), StoreError> {
    let sql = "INSERT INTO authority_vendors (scope, resumptions) VALUES ($1, 1)
               ON CONFLICT (scope) DO UPDATE SET results = 0, resumptions = authority_vendors.resumptions + 1";
    tx.execute(sql, params![scope.whole_vendor().key()]).map(drop)
}

/// If this purchase was a trial, makes that due again, since its payment never left.
pub fn return_trial(tx: &mut Tx, id: ReceiptId, now: u64) -> Result<(), StoreError> {
    let sql = "UPDATE authority_pauses SET trials = trials - 1, tried_at = $2, trial_at = $2, tried_with = NULL
               WHERE tried_with = $1";
    tx.execute(sql, params![id.to_bytes(), now]).map(drop)
}

/// The pauses of exactly these scopes.
pub fn of(tx: &mut Tx, scopes: &BTreeSet<PauseScope>) -> Result<Vec<Pause>, StoreError> {
    let sql = "SELECT * FROM authority_pauses WHERE scope IN ({keys}) ORDER BY scope";
    tx.query_in(sql, &[], scopes.iter().map(PauseScope::key))?.iter().map(read).collect()
}

/// Those for all come first, and then the newest.
pub fn all(tx: &mut Tx) -> Result<Vec<Pause>, StoreError> {
    let mut all = tx.query("SELECT * FROM authority_pauses", [])?.iter().map(read).collect::<Result<Vec<_>, _>>()?;
    all.sort_by_cached_key(|it| (it.scope.agent.is_some(), Reverse(it.paused_at), it.scope.clone()));
    Ok(all)
}

fn read(row: &Row) -> Result<Pause, StoreError> {
    Ok(Pause {
        scope: from_json(row, "scope")?,
        spared_units: row.get("spared_units")?,
        paused_at: row.get("paused_at")?,
        trials: row.get("trials")?,
        tried_at: row.get("tried_at")?,
        tried_by: row.get("tried_by")?,
        trial_at: row.get("trial_at")?,
    })
}

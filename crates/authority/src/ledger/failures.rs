//! Each vendor's run of payments that brought nothing, by which its pauses begin and end.

use std::collections::BTreeSet;

use bursar_receipt::{Code, Outcome, ReceiptId, Report};
use bursar_store::{Row, StoreError, Tx, params};
use jiff::Timestamp;

use super::standing::Standing;
use super::wallets::{Wallet, WalletKey};
use super::{from_json, pauses, receipt_id, seconds, unanswered};
use crate::attempts::Attempts;
use crate::decision_settings::DecisionSettings;
use crate::pause_rules::{Failure, PauseRules, is_own_purchase};
use crate::pause_scope::PauseScope;
use crate::purchase::Purchase;
use crate::state::State;
use crate::undelivered::Undelivered;

/// A failure is forgotten after this long, so that the rows of agents that have gone do not pile up.
const KEPT_SECONDS: u64 = 30 * 86_400;
/// The same once it counts only for a card, of which an agent may have a new one for each task.
const KEPT_FOR_CARD_SECONDS: u64 = 86_400;

/// What one report says of a vendor.
pub struct Finding {
    receipt_id: ReceiptId,
    pub spender: PauseScope,
    tool: String,
    units: u128,
    wallet: WalletKey,
    ending: Ending,
    claims_charge: bool,
    is_settled: bool,
    rules: PauseRules,
    time: Timestamp,
}

enum Ending {
    Result,
    Failure(Undelivered),
    NeverSent,
}

impl Finding {
    /// `before` is what was known until `report` was applied to `purchase`. A purchase fails only once and delivers only
    /// once, however often it is retried.
    pub fn of(
        purchase: &Purchase,
        before: &Attempts,
        report: &Report,
        rules: PauseRules,
        time: Timestamp,
    ) -> Option<Self> {
        let (was, is) = (Undelivered::if_settled(before), Undelivered::if_settled(&purchase.attempts));
        let is_news = matches!(was, Some(Undelivered::Unreported | Undelivered::AgentLeft));
        // A gateway that crashed, or that stopped for a freeze, reports no such code.
        let got_no_result = report.code == Some(Code::OutcomeUnknown);
        let (tool, is_first_sending) = (&purchase.action.request.name, before.before_latest() == Outcome::NeverSent);
        let is_first_sending = is_first_sending || report.attempt == 1;
        let ending = match is {
            None if was.is_some() && report.outcome >= Outcome::Unread && !is_own_purchase(tool) => Ending::Result,
            _ if !is_news || purchase.state == State::Released || !rules.is_on() => return None,
            _ if purchase.attempts.outcome() == Outcome::NeverSent => Ending::NeverSent,
            Some(Undelivered::Error) => Ending::Failure(Undelivered::Error),
            Some(Undelivered::NoResult) if got_no_result => Ending::Failure(Undelivered::NoResult),
            // Hanging up says nothing of the vendor. But the purchase runs to its end, and that may show it to fail.
            Some(Undelivered::AgentLeft) if is_first_sending && got_no_result => Ending::Failure(Undelivered::NoResult),
            Some(Undelivered::AgentLeft) if is_first_sending && report.is_error => Ending::Failure(Undelivered::Error),
            _ => return None,
        };
        Some(Self {
            receipt_id: purchase.id,
            spender: purchase.pause_scope(),
            tool: tool.clone(),
            units: purchase.action.payment.amount,
            wallet: (&purchase.action.payment).into(),
            ending,
            claims_charge: report.transaction.is_some(),
            is_settled: purchase.state == State::Settled,
            rules,
            time,
        })
    }
}

/// Applies findings in order. While vendors deliver, that costs nothing.
pub fn record(
    tx: &mut Tx,
    findings: &[Finding],
    standing: &mut Standing,
    settings: &DecisionSettings,
) -> Result<(), StoreError> {
    let mut affected = BTreeSet::new();
    for finding @ Finding { spender, time, .. } in findings {
        let is_failing = standing.is_failing(spender);
        let is_changed = match finding.ending {
            // A wallet that is being emptied fails its payments under way, through no fault of their vendors.
            Ending::Failure(_) if Wallet::find(tx, finding.wallet)?.is_some_and(|it| it.is_retired) => false,
            Ending::Failure(kind) => {
                standing.failing.insert(spender.whole_vendor());
                add(tx, finding, kind)?
            }
            _ if !is_failing => false,
            Ending::Result => end_runs(tx, finding)?,
            Ending::NeverSent => pauses::return_trial(tx, finding.receipt_id, seconds(*time)).map(|()| false)?,
        };
        if is_changed {
            affected.extend(spender.with_wider());
        }
    }
    findings.last().map_or(Ok(()), |last| judge(tx, affected, "it has delivered", settings, last.time))
}

/// Says whether the failure is new.
fn add(tx: &mut Tx, finding: &Finding, kind: Undelivered) -> Result<bool, StoreError> {
    let Finding { receipt_id, spender, tool, units, claims_charge, is_settled, rules, time, .. } = finding;
    let (is_plain_error, now) = (kind == Undelivered::Error && !claims_charge, seconds(*time));
    // A handshake or a list that fails has used up the trial that let it through.
    if is_own_purchase(tool) {
        let in_force = pauses::of(tx, &spender.with_wider().collect())?;
        for mut pause in in_force.into_iter().filter(|pause| pause.trial_at <= now) {
            pause.note_trial(tx, (spender, *receipt_id), *rules, now)?;
        }
    }
    let (id, run, kept_until) = (receipt_id.to_bytes(), spender.whole_vendor().key(), now + KEPT_SECONDS);
    let row =
        params![id, spender.target, spender.key(), run, tool, units, 0u128, is_plain_error, is_settled, kept_until];
    let sql = "INSERT INTO authority_failures VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10) ON CONFLICT DO NOTHING";
    Ok(tx.execute(sql, row)? == 1)
}

/// A result ends the run in each scope of whoever got it. A failure then counts only in those that it does not share
/// with them. One of a dearer tool stays, and spares calls as cheap as the result. Says whether any has changed.
fn end_runs(tx: &mut Tx, result: &Finding) -> Result<bool, StoreError> {
    let mut changed = 0;
    for failure in around(tx, &result.spender)? {
        let id = failure.receipt_id.to_bytes();
        changed += if !failure.is_ended_by(&result.tool, result.units) {
            let sql = "UPDATE authority_failures SET spared_units = $2 WHERE receipt = $1";
            if failure.spared_units < result.units { tx.execute(sql, params![id, result.units])? } else { 0 }
        } else if let Some(run) = failure.spender.with_wider().find(|scope| !scope.contains(&result.spender)) {
            let kept_until = run.card().map(|_| seconds(result.time) + KEPT_FOR_CARD_SECONDS);
            let sql =
                "UPDATE authority_failures SET run = $2, kept_until = COALESCE($3, kept_until) WHERE receipt = $1";
            tx.execute(sql, params![id, run.key(), kept_until])?
        } else {
            tx.execute("DELETE FROM authority_failures WHERE receipt = $1", params![id])?
        };
    }
    Ok(changed > 0)
}

/// Forgets every agent's failures at a vendor.
pub fn forget_all(tx: &mut Tx, target: &str) -> Result<(), StoreError> {
    tx.execute("DELETE FROM authority_failures WHERE target = $1", params![target]).map(drop)
}

/// Whether [`review`] has anything to do.
pub fn needs_review(tx: &mut Tx, rules: PauseRules, now: Timestamp) -> Result<bool, StoreError> {
    Ok(!changed(tx, now)?.is_empty()
        || unanswered::has_expired(tx, seconds(now))?
        || !rules.is_on() && !pauses::all(tx)?.is_empty())
}

/// Takes in what the chain has shown of the failures, and begins or ends the pauses that follow from it.
pub fn review(tx: &mut Tx, settings: &DecisionSettings, now: Timestamp) -> Result<(), StoreError> {
    unanswered::forget_expired(tx, seconds(now))?;
    let mut affected = BTreeSet::new();
    for row in changed(tx, now)? {
        let is_gone = row.get::<bool>("is_gone")?;
        let sql = match is_gone {
            true => "DELETE FROM authority_failures WHERE receipt = $1",
            false => "UPDATE authority_failures SET is_charged = 1 WHERE receipt = $1",
        };
        tx.execute(sql, params![receipt_id(&row, "receipt")?.to_bytes()])?;
        affected.extend(from_json::<PauseScope>(&row, "spender")?.with_wider());
    }
    if !settings.pause_rules.is_on() {
        affected.extend(pauses::all(tx)?.into_iter().map(|pause| pause.scope));
    }
    judge(tx, affected, "too few of the payments still count", settings, now)
}

/// The failures that count in a scope. The oldest come first.
pub fn behind(tx: &mut Tx, scope: &PauseScope) -> Result<Vec<Failure>, StoreError> {
    Ok(around(tx, scope)?.into_iter().filter(|it| scope.contains(&it.spender)).collect())
}

/// The failures that count in a scope or in a wider one. The oldest come first.
fn around(tx: &mut Tx, scope: &PauseScope) -> Result<Vec<Failure>, StoreError> {
    let read = |row: &Row| {
        Ok(Failure {
            receipt_id: receipt_id(row, "receipt")?,
            spender: from_json(row, "spender")?,
            tool: row.get("tool")?,
            units: row.get("units")?,
            spared_units: row.get("spared_units")?,
            is_plain_error: row.get("is_plain_error")?,
            is_charged: row.get("is_charged")?,
        })
    };
    let sql = "SELECT * FROM authority_failures WHERE run IN ({keys}) ORDER BY receipt";
    tx.query_in(sql, &[], scope.with_wider().map(|it| it.key()))?.iter().map(read).collect()
}

/// Begins or ends the pauses of these scopes. `relief` is what has happened, if one ends.
fn judge(
    tx: &mut Tx,
    scopes: BTreeSet<PauseScope>,
    relief: &str,
    settings: &DecisionSettings,
    now: Timestamp,
) -> Result<(), StoreError> {
    let rules = settings.pause_rules;
    let (in_force, relief) = (pauses::of(tx, &scopes)?, if rules.is_on() { relief } else { "pausing is off" });
    for scope in &scopes {
        let failures = behind(tx, scope)?;
        match (in_force.iter().find(|pause| pause.scope == *scope), rules.pauses_above(scope, &failures)) {
            (None, Some(units)) => pauses::begin(tx, (scope, units), &failures, settings, now)?,
            (Some(pause), Some(units)) if units != pause.spared_units => pause.spare(tx, units)?,
            (Some(pause), None) => pause.end(tx, None, Some(relief.into()), now)?,
            _ => {}
        }
    }
    Ok(())
}

/// The failures that are too old, or that the chain has released or newly shown to be charged.
fn changed(tx: &mut Tx, now: Timestamp) -> Result<Vec<Row>, StoreError> {
    let sql = "SELECT * FROM (
                   SELECT receipt, spender, is_charged, state,
                          CAST(CASE WHEN kept_until < $1 OR state = 'released' THEN 1 ELSE 0 END AS BIGINT) AS is_gone
                   FROM authority_failures LEFT JOIN authority_history ON id = receipt
               ) AS failures WHERE is_gone = 1 OR (state = 'settled' AND is_charged = 0)";
    tx.query(sql, params![seconds(now)])
}

//! Records what gateways report of their attempts.

use alloy_primitives::hex;
use bursar_audit::Event;
use bursar_receipt::{Outcome, RefusalKind, RefusedCall, RefusingRole, Report};
use bursar_store::{StoreError, Tx};
use jiff::Timestamp;

use super::{
    evidence::{self, Entry},
    failures::{self, Finding},
    notices::Notices,
    purchases,
    rollups::Refusals,
    seconds,
    standing::Standing,
    unanswered::{self, Update},
    undelivered,
};
use crate::attempts::{MAX_RECORDED_ATTEMPTS, truncate_reason};
use crate::decision_settings::DecisionSettings;
use crate::state::State;

/// A gateway's report, with when and under which trace it arrived.
pub struct ReceivedReport {
    /// What the gateway said.
    pub report: Report,
    /// When it arrived.
    pub time: Timestamp,
    /// The trace id of its request.
    pub trace: Option<[u8; 16]>,
}

/// What became of a report.
pub struct AppliedReport {
    /// How many attempts its purchase has had.
    pub attempts: u32,
    /// The refusal that it reports, if that got no record and is to be counted.
    pub repeat: Option<RefusalKind>,
}

/// Records reports. The result for one is `None` if there is no such purchase.
pub fn record(
    tx: &mut Tx,
    reports: &[ReceivedReport],
    settings @ DecisionSettings { team_claim, pause_rules, .. }: &DecisionSettings,
) -> Result<Vec<Option<AppliedReport>>, StoreError> {
    let mut purchases = purchases::load(tx, reports.iter().map(|received| received.report.receipt_id))?;
    let (mut entries, mut refusals, mut notices) = (Vec::new(), Refusals::default(), Notices::default());
    let (mut repeats, mut findings, mut updates) = (vec![None; reports.len()], Vec::new(), Vec::new());
    for (ReceivedReport { report, time, trace }, repeat) in reports.iter().zip(&mut repeats) {
        let Report { receipt_id, attempt, outcome, code, transaction: claimed_transaction, is_error, .. } = *report;
        let Some(purchase) = purchases.get_mut(&receipt_id) else { continue };
        let (furthest, before) = (purchase.attempts.furthest_reported(), purchase.attempts.clone());
        let (trace_id, is_new) = (trace.map(hex::encode), purchase.attempts.apply_report(report, seconds(*time)));
        findings.extend(Finding::of(purchase, &before, report, *pause_rules, *time));
        if pause_rules.is_on() {
            updates.extend(Update::of(purchase, &before, report, seconds(*time)));
        }
        if let Some(signature_digest) = report.signature_digest.filter(|_| !purchase.attempts.is_signed) {
            purchase.attempts.is_signed = true;
            entries.push(Entry::new(
                &Event::Signature { receipt_id, trace_id: trace_id.clone(), signature_digest },
                *time,
            ));
        }
        if !is_new {
            continue;
        }
        if attempt > MAX_RECORDED_ATTEMPTS && outcome <= furthest {
            let (agent, tool) = (Some(purchase.action.principal.clone()), purchase.action.request.name.clone());
            let call = Some(RefusedCall { target: purchase.attribution.target.clone(), tool, rule: None });
            *repeat = code.map(|code| RefusalKind { agent, call, role: RefusingRole::Gateway, code });
            continue;
        }
        let reason = report.reason.as_deref().map(truncate_reason);
        let event =
            Event::Outcome { receipt_id, trace_id, attempt, outcome, code, reason, claimed_transaction, is_error };
        entries.push(Entry::new(&event, *time));
        code.into_iter().for_each(|code| refusals.reported(code, seconds(*time)));
        if matches!(outcome, Outcome::Pending | Outcome::Unknown) {
            notices.outcome_unknown(purchase, seconds(*time));
        }
    }
    let now = reports.iter().map(|received| seconds(received.time)).min().unwrap_or(0);
    purchases::save_attempts(tx, purchases.values(), now)?;
    let settled = Vec::from_iter(purchases.values().filter(|it| it.state == State::Settled).map(|it| it.id));
    undelivered::remove(tx, &settled)?;
    undelivered::add(tx, &settled)?;
    evidence::append(tx, &entries)?;
    let spenders = findings.iter().map(|it| &it.spender).chain(updates.iter().map(|it| &it.payment.spender));
    let mut standing = Standing::load(tx, spenders.cloned())?;
    unanswered::record(tx, &updates, &mut standing, *pause_rules)?;
    failures::record(tx, &findings, &mut standing, settings)?;
    refusals.save(tx)?;
    notices.find_teams(tx, team_claim)?;
    notices.save(tx)?;
    let applied = |(received, repeat): (&ReceivedReport, _)| {
        purchases.get(&received.report.receipt_id).map(|it| AppliedReport { attempts: it.attempts.count, repeat })
    };
    Ok(reports.iter().zip(repeats).map(applied).collect())
}

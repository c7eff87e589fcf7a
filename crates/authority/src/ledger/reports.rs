//! Records what gateways report of their attempts.

use alloy_primitives::hex;
use bursar_audit::Event;
use bursar_receipt::{Outcome, Report};
use bursar_store::{StoreError, Tx};
use jiff::Timestamp;

use super::{
    evidence::{self, Entry},
    notices::Notices,
    purchases,
    rollups::Refusals,
    seconds,
};
use crate::attempts::truncate_reason;

/// A gateway's report, with when and under which trace it arrived.
pub struct ReceivedReport {
    /// What the gateway said.
    pub report: Report,
    /// When it arrived.
    pub time: Timestamp,
    /// The trace id of its request.
    pub trace: Option<[u8; 16]>,
}

/// Records reports. Returns for each the number of attempts at its purchase, or `None` if there is no such purchase.
pub fn record(tx: &mut Tx, reports: &[ReceivedReport]) -> Result<Vec<Option<u32>>, StoreError> {
    let mut purchases = purchases::load(tx, reports.iter().map(|received| received.report.receipt_id))?;
    let (mut entries, mut refusals, mut notices) = (Vec::new(), Refusals::default(), Notices::default());
    for ReceivedReport { report, time, trace } in reports {
        let Report { receipt_id, attempt, outcome, code, transaction: claimed_transaction, .. } = *report;
        let Some(purchase) = purchases.get_mut(&receipt_id) else { continue };
        let (trace_id, is_new) = (trace.map(hex::encode), purchase.attempts.apply_report(report, seconds(*time)));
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
        let reason = report.reason.as_deref().map(truncate_reason);
        let event = Event::Outcome { receipt_id, trace_id, attempt, outcome, code, reason, claimed_transaction };
        entries.push(Entry::new(&event, *time));
        code.into_iter().for_each(|code| refusals.reported(code, seconds(*time)));
        if matches!(outcome, Outcome::Pending | Outcome::Unknown) {
            notices.outcome_unknown(purchase, seconds(*time));
        }
    }
    let now = reports.iter().map(|received| seconds(received.time)).min().unwrap_or(0);
    purchases::save_attempts(tx, purchases.values(), now)?;
    evidence::append(tx, &entries)?;
    refusals.save(tx)?;
    notices.save(tx)?;
    Ok(reports.iter().map(|received| purchases.get(&received.report.receipt_id).map(|it| it.attempts.count)).collect())
}

//! Approvals, as a decision reads and opens them. Approving and denying are in [`crate::control`].

use bursar_audit::binding;
use bursar_gate::Permit;
use bursar_receipt::ReceiptId;
use bursar_store::{StoreError, Tx, params};
use serde::{Deserialize, Serialize};

use super::{tag, to_json};
use crate::checked_proposal::CheckedProposal;
use crate::denial::Denial;
use crate::lengths::{ARGUMENT_BYTES, cut};

/// Limits each agent's pending approvals, so that it cannot flood the approvers or fill the ledger with arguments.
const MAX_WAITING: u64 = 50;

/// Where an approval stands.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, strum::Display, strum::EnumString)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum ApprovalState {
    /// It waits for a person.
    Pending,
    /// It waits for the agent to repeat the call.
    Approved,
    /// A person said no.
    Denied,
    /// It paid for its call.
    Used,
    /// It waited too long, for a person or for the agent.
    Expired,
}

/// Whether a call has been approved.
pub enum ApprovalStatus {
    Approved(String),
    Refused(Denial),
    /// No approval has been requested, or the last one is used or has expired.
    NotRequested,
}

pub fn look_up(tx: &mut Tx, checked: &CheckedProposal, permit: &Permit) -> Result<ApprovalStatus, StoreError> {
    let standing = tx.query_opt(
        "SELECT id, state, expires_at FROM authority_approvals
         WHERE binding = $1 AND expires_at > $2 AND state NOT IN ('used', 'expired')
         ORDER BY expires_at DESC LIMIT 1",
        params![binding(&checked.action), checked.now],
    )?;
    if let Some(row) = standing {
        let id = row.get("id")?;
        return Ok(match row.parsed("state")? {
            ApprovalState::Approved => ApprovalStatus::Approved(id),
            ApprovalState::Pending => {
                ApprovalStatus::Refused(Denial::awaits_approval(permit, id, row.get("expires_at")?))
            }
            _ => ApprovalStatus::Refused(Denial::not_approved(permit, id)),
        });
    }
    let sql = "SELECT COUNT(*) FROM authority_approvals WHERE state = 'pending' AND expires_at > $1 AND agent_tag = $2";
    let waiting = tx.query_one(sql, params![checked.now, agent_tag(checked)])?.get(0)?;
    Ok(if waiting < MAX_WAITING {
        ApprovalStatus::NotRequested
    } else {
        ApprovalStatus::Refused(Denial::too_many_pending(permit, waiting))
    })
}

/// Opens a pending approval. Returns its id, which sorts by time, and when it expires.
pub fn open(
    tx: &mut Tx,
    checked: &CheckedProposal,
    Permit { rule, value, .. }: &Permit,
) -> Result<(String, u64), StoreError> {
    let id = format!("appr_{}", &checked.id.to_string()["rcpt_".len()..][..24]);
    let (expires_at, whole) =
        (checked.now + checked.decision_settings.decide_seconds, checked.arguments.as_deref().unwrap_or_default());
    let shown = cut(whole, ARGUMENT_BYTES);
    let wait = params![id, binding(&checked.action), checked.now, expires_at, checked.decision_settings.use_seconds];
    let call = params![
        agent_tag(checked),
        to_json(&checked.requesters),
        checked.target,
        checked.task,
        to_json(&checked.action),
        rule
    ];
    let price = params![value.currency.to_string(), value.micros, shown.len() < whole.len(), shown];
    tx.execute(
        "INSERT INTO authority_approvals (state, id, binding, asked_at, expires_at, use_seconds,
             agent_tag, requesters, target, task, action, rule, currency, micros, arguments_cut, arguments)
         VALUES ('pending', $1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12, $13, $14, $15)",
        [&wait[..], &call, &price].concat(),
    )?;
    Ok((id, expires_at))
}

pub fn use_up(tx: &mut Tx, id: &str, receipt: ReceiptId) -> Result<(), StoreError> {
    let sql = "UPDATE authority_approvals SET state = 'used', receipt = $2, arguments = NULL WHERE id = $1";
    tx.execute(sql, params![id, receipt.to_string()]).map(drop)
}

/// Ends every approval that waits for a person or for its agent, and says how many those were.
pub fn void_all(tx: &mut Tx, now: u64) -> Result<u64, StoreError> {
    let sql = "UPDATE authority_approvals SET state = 'expired', expires_at = $1
               WHERE state IN ('pending', 'approved') AND expires_at > $1";
    tx.execute(sql, params![now])
}

/// Whether an approval that has expired still holds its arguments.
pub fn has_stale_arguments(tx: &mut Tx, now: u64) -> Result<bool, StoreError> {
    let sql = "SELECT 1 FROM authority_approvals WHERE arguments IS NOT NULL AND expires_at <= $1 LIMIT 1";
    Ok(tx.query_opt(sql, params![now])?.is_some())
}

pub fn erase_stale_arguments(tx: &mut Tx, now: u64) -> Result<(), StoreError> {
    let sql = "UPDATE authority_approvals SET arguments = NULL WHERE arguments IS NOT NULL AND expires_at <= $1";
    tx.execute(sql, params![now]).map(drop)
}

fn agent_tag(checked: &CheckedProposal) -> i64 {
    tag(&to_json(&checked.action.principal))
}

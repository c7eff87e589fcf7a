//! Tracks which notices each webhook has been sent. They go in order, and one instance at a time holds the lease to
//! send.

use alloy_primitives::B256;
use bursar_store::{StoreError, Tx, params};
use serde_json::Value;

use super::{from_json, notices::NoticeKind};

/// How far back a webhook begins when it is first seen.
const FIRST_BACKLOG_SECONDS: u64 = 3600;
/// Well over the time that one request may take.
const LEASE_SECONDS: u64 = 60;

/// A notice on its way to one webhook.
pub struct PendingNotice {
    pub id: i64,
    pub occasion: B256,
    pub kind: NoticeKind,
    pub raised_at: u64,
    pub sentence: String,
    pub details: Value,
    /// How many tries in a row have failed.
    pub failures: u32,
}

/// Whether [`lease_next`] has anything to do. It only reads, so an idle webhook costs no commit.
pub fn is_due(tx: &mut Tx, webhook: &str, kinds: &[NoticeKind], now: u64) -> Result<bool, StoreError> {
    let is_known = tx.query_opt("SELECT 1 FROM authority_webhooks WHERE name = $1", params![webhook])?.is_some();
    Ok(!is_known || next(tx, webhook, kinds, now)?.is_some())
}

/// Takes the lease to send the webhook's next notice, if it has one and no other instance holds the lease.
pub fn lease_next(
    tx: &mut Tx,
    webhook: &str,
    kinds: &[NoticeKind],
    now: u64,
) -> Result<Option<PendingNotice>, StoreError> {
    if tx.query_opt("SELECT 1 FROM authority_webhooks WHERE name = $1", params![webhook])?.is_none() {
        tx.execute(
            "INSERT INTO authority_webhooks (name, sent_through, not_before, failures)
             VALUES ($1, (SELECT COALESCE(MAX(id), 0) FROM authority_notices WHERE raised_at < $2), 0, 0)",
            params![webhook, now.saturating_sub(FIRST_BACKLOG_SECONDS)],
        )?;
    }
    let notice = next(tx, webhook, kinds, now)?;
    if notice.is_some() {
        let sql = "UPDATE authority_webhooks SET not_before = $2 WHERE name = $1";
        tx.execute(sql, params![webhook, now + LEASE_SECONDS])?;
    }
    Ok(notice)
}

/// Marks a notice as done, and gives up the lease.
pub fn advance(tx: &mut Tx, webhook: &str, id: i64) -> Result<(), StoreError> {
    let sql = "UPDATE authority_webhooks SET sent_through = $2, not_before = 0, failures = 0
               WHERE name = $1 AND sent_through < $2";
    tx.execute(sql, params![webhook, id]).map(drop)
}

/// Leaves a notice for another try.
pub fn defer(tx: &mut Tx, webhook: &str, id: i64, until: u64) -> Result<(), StoreError> {
    let sql = "UPDATE authority_webhooks SET not_before = $3, failures = failures + 1
               WHERE name = $1 AND sent_through < $2";
    tx.execute(sql, params![webhook, id, until]).map(drop)
}

fn next(tx: &mut Tx, webhook: &str, kinds: &[NoticeKind], now: u64) -> Result<Option<PendingNotice>, StoreError> {
    let sql = "SELECT sent_through, failures FROM authority_webhooks WHERE name = $1 AND not_before <= $2";
    let Some(progress) = tx.query_opt(sql, params![webhook, now])? else { return Ok(None) };
    let kinds = kinds.iter().map(|kind| format!("'{kind}'")).collect::<Vec<_>>().join(", ");
    let sql = format!("SELECT * FROM authority_notices WHERE id > $1 AND kind IN ({kinds}) ORDER BY id LIMIT 1");
    let Some(row) = tx.query_opt(&sql, params![progress.get::<i64>("sent_through")?])? else { return Ok(None) };
    Ok(Some(PendingNotice {
        id: row.get("id")?,
        occasion: row.get("occasion")?,
        kind: row.parsed("kind")?,
        raised_at: row.get("raised_at")?,
        sentence: row.get("sentence")?,
        details: from_json(&row, "details")?,
        failures: progress.get("failures")?,
    }))
}

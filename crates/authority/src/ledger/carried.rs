//! Finds the earlier records that an export must carry, because what it holds or what the chain shows depends on them.

use std::collections::BTreeSet;

use alloy_primitives::B256;
use bursar_audit::{Event, KeptRecords, Record, WalletBlocks};
use bursar_store::{Row, StoreError, Tx, params};

use super::wallets::Wallet;
use super::{from_json, receipt_id};

/// How far the chain's clock may be ahead of the authority's.
const CLOCK_SKEW_SECONDS: u64 = 3600;

/// The answers, up to the record `after`, to the approvals that the permits among `records` used.
pub fn approvals_of(tx: &mut Tx, records: &[Row], after: u64) -> Result<Vec<Row>, StoreError> {
    let mut ids = BTreeSet::new();
    for row in records {
        if let Record { event: Event::Decision(decided), .. } = from_json(row, "body")? {
            ids.extend(decided.approval_id);
        }
    }
    let sql = "SELECT seq, hash, body FROM authority_evidence
               WHERE subject IN ({keys}) AND kind = 'approval' AND seq + 0 <= $1 ORDER BY seq + 0";
    tx.query_in(sql, &params![after], ids)
}

/// The alerts, explanations and losses up to the cut at the record `after`, since their age must not let an audit pass.
/// With them come the explanations of those alerts that are later than the record `through`.
pub fn kept_by_cut(tx: &mut Tx, after: u64, through: u64) -> Result<Vec<Row>, StoreError> {
    let sql =
        "SELECT seq, hash, body, subject FROM authority_evidence WHERE seq <= $1 AND kind IN ({keys}) ORDER BY seq";
    let mut rows = tx.query_in(sql, &params![after], KeptRecords::KINDS.map(String::from))?;
    let subjects = rows.iter().filter_map(|row| row.get::<Option<String>>("subject").transpose());
    let subjects = subjects.collect::<Result<BTreeSet<_>, _>>()?;
    let sql = "SELECT seq, hash, body FROM authority_evidence
               WHERE subject IN ({keys}) AND kind = 'explanation' AND seq + 0 > $1 ORDER BY seq + 0";
    rows.extend(tx.query_in(sql, &params![through], subjects)?);
    Ok(rows)
}

/// The permits and alerts of the payments that were captured by the checkpoint `after`, at `time`, in blocks beyond
/// those that it names. A nonce's state can show a payment before its block has been read.
pub fn captured_ahead(tx: &mut Tx, wallets: &[WalletBlocks], after: u64, time: u64) -> Result<Vec<Row>, StoreError> {
    const CAPTURES: &str = "FROM authority_postings WHERE kind = 'capture' AND wallet = $1 AND block_number > $2";
    let mut subjects = BTreeSet::new();
    for WalletBlocks { wallet, blocks } in wallets {
        let Some(Wallet { id, .. }) = Wallet::find(tx, *wallet)? else { continue };
        let through = blocks.map_or(0, |blocks| blocks.through);
        // This bound keeps the search from reading every later capture.
        let sql = format!("SELECT block_number {CAPTURES} AND block_time > $3 ORDER BY block_number LIMIT 1");
        let end = tx.query_opt(&sql, params![id, through, time + CLOCK_SKEW_SECONDS])?;
        let end = end.map_or(Ok(i64::MAX), |row| row.get(0))?;
        let sql = format!("SELECT receipt, transaction_hash {CAPTURES} AND block_number < $3 AND posted_at <= $4");
        for row in tx.query(&sql, params![id, through, end, time])? {
            subjects.insert(receipt_id(&row, "receipt")?.to_string());
            subjects.extend(row.get::<Option<B256>>("transaction_hash")?.map(|hash| hash.to_string()));
        }
    }
    about(tx, subjects, after)
}

/// The permits and alerts of these subjects up to the record `after`, and their explanations.
fn about(tx: &mut Tx, subjects: BTreeSet<String>, after: u64) -> Result<Vec<Row>, StoreError> {
    let sql = "SELECT seq, hash, body FROM authority_evidence WHERE subject IN ({keys})
               AND (kind IN ('decision', 'recovery', 'alert') AND seq + 0 <= $1 OR kind = 'explanation') ORDER BY seq + 0";
    tx.query_in(sql, &params![after], subjects)
}

//! Stored results, and the running totals of their sizes.

use bursar_money::Address;
use bursar_store::{Room, StoreError, Tx, params};
use bytes::Bytes;

use super::row;

/// The claims that may yet store a result. Its first part is the condition of the index `paywall_claims_by_state`.
const MAY_STORE_RESULT: &str = "state <> 'settled' AND state IN ('claimed', 'settling', 'unknown', 'paid', 'serving')
    AND (state = 'claimed' OR settle_first = 1)";

/// Which claims count as expecting a result.
#[derive(Clone, Copy)]
pub enum Expected {
    /// Those that are running, and have an id below this one. A sale that waits for its buyer may do so for a day, so
    /// it holds no room.
    RunningBefore(i64),
    /// Also those that would run if their buyers came back.
    All,
}

/// What results take now, and how many more may come.
#[derive(Clone, Copy)]
pub struct Usage {
    pub stored_bytes: u64,
    pub expected_results: u64,
}

/// The usage and the disk, at one moment.
pub struct Reading {
    pub all: Usage,
    pub of_payer: Usage,
    pub last_claim: i64,
    pub disk: Option<Room>,
}

/// Keeps the first result that a claim is given.
pub fn store(tx: &mut Tx, claim: i64, payer: Address, result: &Bytes) -> Result<(), StoreError> {
    let sql = "INSERT INTO paywall_results (claim, result) VALUES ($1, $2) ON CONFLICT (claim) DO NOTHING";
    if tx.execute(sql, params![claim, result])? == 0 {
        return Ok(());
    }
    count(tx, payer, result.len())
}

/// Adds to the running totals.
pub(super) fn count(tx: &mut Tx, payer: Address, bytes: usize) -> Result<(), StoreError> {
    let sql = "INSERT INTO paywall_stored_by_payer (payer, bytes) VALUES ($1, $2)
               ON CONFLICT (payer) DO UPDATE SET bytes = paywall_stored_by_payer.bytes + $2";
    tx.execute(sql, params![payer, bytes])?;
    tx.execute("UPDATE paywall_stored SET bytes = bytes + $1", params![bytes]).map(drop)
}

/// Deletes a claim's result and its parts, if it has any.
pub fn delete(tx: &mut Tx, claim: i64, payer: Address) -> Result<(), StoreError> {
    let Some(bytes) = size(tx, claim)? else { return Ok(()) };
    tx.execute("DELETE FROM paywall_results WHERE claim = $1", params![claim])?;
    tx.execute("DELETE FROM paywall_result_parts WHERE claim = $1", params![claim])?;
    tx.execute("UPDATE paywall_stored_by_payer SET bytes = bytes - $2 WHERE payer = $1", params![payer, bytes])?;
    tx.execute("DELETE FROM paywall_stored_by_payer WHERE payer = $1 AND bytes <= 0", params![payer])?;
    tx.execute("UPDATE paywall_stored SET bytes = bytes - $1", params![bytes]).map(drop)
}

/// Neither database reads the result to answer this.
pub fn size(tx: &mut Tx, claim: i64) -> Result<Option<u64>, StoreError> {
    let sql = "SELECT CAST(SUM(bytes) AS BIGINT) FROM (
                   SELECT LENGTH(result) AS bytes FROM paywall_results WHERE claim = $1
                   UNION ALL SELECT LENGTH(part) FROM paywall_result_parts WHERE claim = $1) AS stored";
    tx.query_one(sql, params![claim])?.get(0)
}

pub fn read_usage(tx: &mut Tx, payer: Option<Address>, expected: Expected) -> Result<Reading, StoreError> {
    let (running, before) = match expected {
        Expected::RunningBefore(id) => ("AND state NOT IN ('unknown', 'paid')", id),
        Expected::All => ("", i64::MAX),
    };
    let expected = row::select_all("payer", &format!("{MAY_STORE_RESULT} {running} AND id + 0 < $2"));
    let sql = format!(
        "SELECT (SELECT bytes FROM paywall_stored), COUNT(*),
             COALESCE((SELECT bytes FROM paywall_stored_by_payer WHERE payer = $1), 0),
             COUNT(CASE WHEN payer = $1 THEN 1 END), (SELECT id FROM paywall_last_claim)
         FROM ({expected}) AS expected"
    );
    let row = tx.query_one(&sql, params![payer, before])?;
    Ok(Reading {
        all: Usage { stored_bytes: row.get(0)?, expected_results: row.get(1)? },
        of_payer: Usage { stored_bytes: row.get(2)?, expected_results: row.get(3)? },
        last_claim: row.get(4)?,
        disk: tx.room()?,
    })
}

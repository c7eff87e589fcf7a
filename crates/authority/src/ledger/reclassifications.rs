//! Each change that a person has made to what a transfer is, so that a past period can be shown as it closed.
//!
//! A change is dated no earlier than the last block that has been read. A period is complete only once a block past its
//! end has been read, so no change lands in a complete one, whatever the clock says.

use std::collections::BTreeMap;

use alloy_primitives::B256;
use bursar_store::{Row, StoreError, Tx, Value, params};
use jiff::Timestamp;

use super::deposits::{BY_KEY, Deposit, DepositKind};
use super::seconds;

/// What people and the authority have said of a transfer.
#[derive(Clone)]
pub struct Classification {
    /// Only that of a transfer in means anything.
    pub deposit_kind: DepositKind,
    pub explanation: Option<String>,
    pub explained_by: Option<String>,
}

/// One change to one transfer. What it made of the transfer is the next one's `before`, or else what the transfer is now.
pub struct Reclassification {
    pub booked_at: u64,
    pub by: String,
    pub before: Classification,
    /// What of the transfer was matched to no payment before it.
    pub rest_units: u128,
}

/// One wallet's changes, by their transfer's block, log index and direction.
pub struct Reclassifications(BTreeMap<(u64, u64, bool), Vec<Reclassification>>);

impl Classification {
    /// Reads the columns `deposit_kind`, `explanation` and `explained_by`.
    pub fn read(row: &Row) -> Result<Self, StoreError> {
        Ok(Self {
            deposit_kind: row.parsed("deposit_kind")?,
            explanation: row.get("explanation")?,
            explained_by: row.get("explained_by")?,
        })
    }
}

impl Reclassifications {
    pub fn load(tx: &mut Tx, wallet: i64) -> Result<Self, StoreError> {
        let mut all = BTreeMap::<_, Vec<_>>::new();
        let sql = "SELECT * FROM authority_reclassifications WHERE wallet = $1 ORDER BY step";
        for row in tx.query(sql, params![wallet])? {
            let transfer = (row.get("block_number")?, row.get("log_index")?, row.get("is_in")?);
            all.entry(transfer).or_default().push(Reclassification {
                booked_at: row.get("booked_at")?,
                by: row.get("changed_by")?,
                before: Classification::read(&row)?,
                rest_units: row.get("rest_units")?,
            });
        }
        Ok(Self(all))
    }

    /// Those of one transfer, oldest first. The first is its step 1.
    pub fn of(&self, (block_number, log_index): (u64, u64), is_in: bool) -> &[Reclassification] {
        self.0.get(&(block_number, log_index, is_in)).map_or(&[], Vec::as_slice)
    }
}

/// Notes that `by` is about to change what a deposit is. Gives the step's number.
pub fn of_deposit(
    tx: &mut Tx,
    deposit: &Deposit,
    rest_units: u128,
    by: &str,
    now: Timestamp,
) -> Result<u32, StoreError> {
    let before = Classification { deposit_kind: deposit.kind, explanation: None, explained_by: None };
    add(tx, (deposit.key(), true), (before, rest_units), by, now)
}

/// Notes that `by` is about to explain a transaction's transfers out.
pub fn of_withdrawals(tx: &mut Tx, transaction: B256, by: &str, now: Timestamp) -> Result<(), StoreError> {
    let sql = "SELECT * FROM authority_transfers LEFT JOIN authority_explanations USING (transaction_hash)
               WHERE transaction_hash = $1 AND is_in = 0";
    for row in tx.query(sql, params![transaction])? {
        let key = params![row.get::<i64>("wallet")?, row.get::<u64>("block_number")?, row.get::<u64>("log_index")?];
        add(tx, (key, false), (Classification::read(&row)?, row.get("amount_units")?), by, now)?;
    }
    Ok(())
}

/// Forgets the changes to the transfers that `condition` picks, because the chain no longer shows what they were made on.
pub fn forget(tx: &mut Tx, condition: &str, values: &[Value]) -> Result<(), StoreError> {
    tx.execute(&format!("DELETE FROM authority_reclassifications WHERE {condition}"), values)?;
    let sql = format!("UPDATE authority_refunds SET matched_step = 0, reversed_step = NULL WHERE {condition}");
    tx.execute(&sql, values).map(drop)
}

fn add(
    tx: &mut Tx,
    (key, is_in): ([Value; 3], bool),
    (before, rest_units): (Classification, u128),
    by: &str,
    now: Timestamp,
) -> Result<u32, StoreError> {
    let transfer = [&key[..], &params![is_in]].concat();
    let sql = format!(
        "SELECT COUNT(*), MAX(booked_at), (SELECT read_at FROM authority_wallets WHERE id = $1)
         FROM authority_reclassifications WHERE {BY_KEY} AND is_in = $4"
    );
    let row = tx.query_one(&sql, &transfer)?;
    let (step, last_at, read_at) = (row.get::<u32>(0)? + 1, row.get::<Option<u64>>(1)?, row.get::<Option<u64>>(2)?);
    let booked_at = seconds(now).max(last_at.max(read_at).unwrap_or(0));
    let Classification { deposit_kind, explanation, explained_by } = before;
    let change = params![step, booked_at, by, deposit_kind.to_string(), rest_units, explanation, explained_by];
    tx.insert_rows("authority_reclassifications", [[&transfer[..], &change].concat()])?;
    Ok(step)
}

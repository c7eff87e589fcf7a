//! The authority's tables. Each function here runs inside one transaction, and writes never overlap.

pub mod alerts;
pub mod approvals;
pub mod decide;
mod decisions;
pub mod evidence;
pub mod freezes;
pub mod months;
pub mod notices;
pub mod outbox;
pub mod purchases;
pub mod reservations;
pub mod resolve;
mod rollups;
pub mod totals;
pub mod transfers;
pub mod wallets;

use std::{fmt::Display, str::FromStr};

use alloy_primitives::B256;
use bursar_store::{Param, Row, Schema, StoreError, Tx, Value};
use jiff::Timestamp;
use serde::{Serialize, de::DeserializeOwned};
use sha2::{Digest, Sha256};

/// The authority's tables.
pub const SCHEMA: Schema = Schema { name: "authority", migrations: &[include_str!("../../migrations/1.sql")] };

const KEYS_PER_QUERY: usize = 64;

/// Runs a query that has `IN ({keys})` after its `fixed` parameters, in one round trip for many distinct keys.
fn query_in<K: Param>(
    tx: &mut Tx,
    sql: &str,
    fixed: &[Value],
    keys: impl IntoIterator<Item = K>,
) -> Result<Vec<Row>, StoreError> {
    let keys: Vec<Value> = keys.into_iter().map(|key| key.to_value()).collect();
    let mut rows = Vec::new();
    for keys in keys.chunks(KEYS_PER_QUERY) {
        // Padding with repeats keeps the number of prepared statements small.
        let count = keys.len().next_power_of_two();
        let slots: Vec<_> = (1..=count).map(|slot| format!("${}", fixed.len() + slot)).collect();
        let params: Vec<_> = fixed.iter().chain(keys.iter().cycle().take(count)).cloned().collect();
        rows.extend(tx.query(&sql.replace("{keys}", &slots.join(", ")), params)?);
    }
    Ok(rows)
}

/// A text column, as the type that it spells.
pub fn parsed<T: FromStr<Err: Display>>(row: &Row, column: &str) -> Result<T, StoreError> {
    row.get::<String>(column)?.parse().map_err(StoreError::corrupt)
}

/// A JSON column.
pub fn from_json<T: DeserializeOwned>(row: &Row, column: &str) -> Result<T, StoreError> {
    serde_json::from_str(&row.get::<String>(column)?).map_err(StoreError::corrupt)
}

/// A time as the ledger stores it.
pub fn seconds(time: Timestamp) -> u64 {
    time.as_second().try_into().unwrap_or(0)
}

/// A stored time.
pub fn instant(seconds: u64) -> Timestamp {
    seconds.try_into().ok().and_then(|seconds| Timestamp::from_second(seconds).ok()).unwrap_or(Timestamp::MAX)
}

/// Stands for a name of any length in an index.
pub fn tag(name: &str) -> i64 {
    i64::from_be_bytes(*Sha256::digest(name).first_chunk().expect("a digest has 32 bytes"))
}

/// Units as a term of a sum that can fall as well as rise.
pub fn signed(units: u128) -> i128 {
    units.try_into().unwrap_or(i128::MAX)
}

/// The id of the row that these values name together.
fn id_of(names: &impl Serialize) -> B256 {
    B256::new(Sha256::digest(to_json(names)).into())
}

pub fn to_json(value: &impl Serialize) -> String {
    serde_json::to_string(value).expect("the ledger stores plain data")
}

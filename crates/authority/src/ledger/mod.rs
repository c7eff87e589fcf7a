//! The authority's tables. Each function here runs inside one transaction, and writes never overlap.

pub mod alerts;
pub mod approvals;
pub mod claims;
pub mod decide;
mod decisions;
pub mod evidence;
pub mod freezes;
pub mod gateways;
pub mod lost;
pub mod months;
pub mod notices;
pub mod outbox;
pub mod purchases;
pub mod recount;
pub mod reports;
pub mod reservations;
pub mod resolve;
pub mod restores;
mod rollups;
pub mod strays;
pub mod totals;
pub mod transfers;
pub mod wallets;

use alloy_primitives::B256;
use bursar_receipt::ReceiptId;
use bursar_store::{Row, Schema, StoreError};
use jiff::Timestamp;
use serde::{Serialize, de::DeserializeOwned};
use sha2::{Digest, Sha256};

/// The authority's tables.
pub const SCHEMA: Schema = Schema {
    name: "authority",
    migrations: &[include_str!("../../migrations/1.sql"), include_str!("../../migrations/2.sql")],
};

/// A JSON column.
pub fn from_json<T: DeserializeOwned>(row: &Row, column: &str) -> Result<T, StoreError> {
    serde_json::from_str(&row.get::<String>(column)?).map_err(StoreError::corrupt)
}

/// A JSON column that may be null.
pub fn from_optional_json<T: DeserializeOwned>(row: &Row, column: &str) -> Result<Option<T>, StoreError> {
    row.get::<Option<String>>(column)?.map(|json| serde_json::from_str(&json)).transpose().map_err(StoreError::corrupt)
}

/// The lowest receipt id of this millisecond. Ids begin with their time, so a period is a range of ids.
pub fn first_id_at(time_ms: u64) -> String {
    ReceiptId::new(time_ms, [0; 16]).to_string()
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

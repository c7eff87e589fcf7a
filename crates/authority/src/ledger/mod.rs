//! The authority's tables. Each function here runs inside one transaction, and writes never overlap.
//!
//! A permit opens a *hold* for the most that the purchase can cost. The chain's evidence ends the hold with *postings*:
//! a capture of what was taken, and a void of the rest. A budget's use is its open holds plus its captures, less
//! their [refunds].

pub mod alerts;
pub mod approvals;
pub mod archive;
pub mod balances;
pub mod cards;
pub mod carried;
pub mod claims;
pub mod cuts;
pub mod decide;
pub mod decisions;
pub mod deposit_queue;
pub mod deposits;
pub mod disputes;
pub mod echoes;
pub mod evidence;
pub mod failures;
pub mod freezes;
pub mod gateways;
pub mod holds;
pub mod key_changes;
pub mod ledger_decision;
pub mod lost;
pub mod months;
pub mod notice_teams;
pub mod notices;
pub mod open_holds;
pub mod pauses;
pub mod payees;
mod persist;
pub mod postings;
pub mod profiles;
pub mod prune;
pub mod purchases;
pub mod raises;
pub mod reclassifications;
pub mod recount;
pub mod refund_matching;
pub mod refunds;
pub mod reports;
pub mod resolve;
pub mod restores;
pub mod revocations;
pub mod rollups;
mod schema;
pub mod spent_keys;
mod standing;
pub mod stranger_deposits;
mod summaries;
pub mod totals;
pub mod transfers;
mod turns;
mod unanswered;
pub mod undelivered;
pub mod unknown_transfers;
mod upgrade;
pub mod wallets;

use alloy_primitives::{B256, FixedBytes};
use bursar_receipt::ReceiptId;
use bursar_store::{Row, StoreError};
use jiff::Timestamp;
use serde::Serialize;
use serde::de::DeserializeOwned;
use sha2::{Digest, Sha256};

pub use self::schema::SCHEMA;
use crate::month::Month;

/// A JSON column.
pub fn from_json<T: DeserializeOwned>(row: &Row, column: &str) -> Result<T, StoreError> {
    serde_json::from_str(&row.get::<String>(column)?).map_err(StoreError::corrupt)
}

/// The lowest receipt id of this millisecond. Ids begin with their time, so a period is a range of ids.
pub fn first_id_at(time_ms: u64) -> ReceiptId {
    ReceiptId::new(time_ms, [0; 16])
}

/// A column that holds a receipt id's bytes.
pub fn receipt_id(row: &Row, column: &str) -> Result<ReceiptId, StoreError> {
    row.get::<FixedBytes<22>>(column).map(|bytes| ReceiptId::from_bytes(bytes.0))
}

/// A time as the ledger stores it.
pub fn seconds(time: Timestamp) -> u64 {
    time.as_second().try_into().unwrap_or(0)
}

/// Converts a stored time.
pub fn instant(seconds: u64) -> Timestamp {
    seconds.try_into().ok().and_then(|seconds| Timestamp::from_second(seconds).ok()).unwrap_or(Timestamp::MAX)
}

/// A 64-bit hash that stands for a name of any length in an index.
pub fn tag(name: &str) -> i64 {
    i64::from_be_bytes(*Sha256::digest(name).first_chunk().expect("a digest has 32 bytes"))
}

/// Converts units for use in a sum that can be negative.
pub fn signed(units: u128) -> i128 {
    units.try_into().unwrap_or(i128::MAX)
}

/// A row's id: the hash of the values that identify it.
fn id_of(names: &impl Serialize) -> B256 {
    B256::new(Sha256::digest(to_json(names)).into())
}

/// The key of a row that the decisions of one month share: the month, and then most of the hash of the row's JSON.
/// Old months are therefore a range of keys. With no `time`, it sorts after every month.
fn monthly_digest(json: &str, time: Option<u64>) -> B256 {
    let mut digest = B256::new(Sha256::digest(json).into());
    digest[..2].copy_from_slice(&time.map_or([u8::MAX; 2], month_prefix));
    digest
}

/// How the keys of the month that holds this second begin.
fn month_prefix(time: u64) -> [u8; 2] {
    u16::try_from(Month::of(instant(time)).0).unwrap_or(u16::MAX).to_be_bytes()
}

pub fn to_json(value: &impl Serialize) -> String {
    serde_json::to_string(value).expect("the ledger stores plain data")
}

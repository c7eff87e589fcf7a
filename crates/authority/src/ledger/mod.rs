//! The authority's tables. Each function here runs inside one transaction, and writes never overlap.

pub mod alerts;
pub mod decide;
pub mod purchases;
pub mod resolve;
pub mod totals;
pub mod wallets;

use std::{fmt::Display, str::FromStr};

use bursar_store::{Param, Row, Schema, StoreError, Tx, Value};
use serde::{Serialize, de::DeserializeOwned};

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

fn to_json(value: &impl Serialize) -> String {
    serde_json::to_string(value).expect("the ledger stores plain data")
}

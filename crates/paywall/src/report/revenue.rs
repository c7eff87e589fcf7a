//! Revenue by tool and time. Hourly sums are kept in the transaction that finds a claim paid, so a report reads claims
//! only for the part of an hour at either end of its period.

use std::collections::BTreeMap;
use std::ops::Range;

use bursar_money::Currency;
use bursar_store::{Row, Store, StoreError, Tx, params};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::moment;
use crate::claim::revenue::{HOUR_MS, hour_of};
use crate::claim::{State, row};

/// How much time one row covers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Step {
    /// An hour.
    Hour,
    /// A day, in UTC.
    Day,
}

/// What one tool took in one step. A sale and its refund both count when the payment was claimed.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Revenue {
    /// When the step begins. The first and last steps count only their part of the period.
    pub start: Timestamp,
    /// The tool.
    pub tool: String,
    /// What the sums are counted in.
    pub currency: Currency,
    /// All that was paid, in millionths.
    pub micros: u64,
    /// The part of it that was marked refunded.
    pub refunded_micros: u64,
    /// How many payments.
    pub count: u64,
}

/// The revenue of the payments claimed at or after `since` and before `until`, oldest first.
pub async fn revenue(
    store: &Store,
    since: Timestamp,
    until: Timestamp,
    step: Step,
) -> Result<Vec<Revenue>, StoreError> {
    let step_ms = if step == Step::Day { 24 * HOUR_MS } else { HOUR_MS };
    let (since_ms, until_ms) = (since.as_millisecond().max(0), until.as_millisecond());
    if since_ms >= until_ms {
        return Ok(Vec::new());
    }
    let hours_start = hour_of(since_ms + HOUR_MS - 1).min(until_ms);
    let hours_end = hour_of(until_ms).max(hours_start);
    let read_parts = move |tx: &mut Tx| {
        let mut parts = from_hourly_sums(tx, step_ms, hours_start..hours_end)?;
        for edge in [since_ms..hours_start, hours_end..until_ms].into_iter().filter(|edge| !edge.is_empty()) {
            parts.extend(from_claims(tx, step_ms, edge)?);
        }
        Ok(parts)
    };
    Ok(merge(store.read(read_parts).await?))
}

fn from_hourly_sums(tx: &mut Tx, step_ms: i64, hours_ms: Range<i64>) -> Result<Vec<Revenue>, StoreError> {
    let sql = "SELECT hour_ms - hour_ms % $1, tool, currency, CAST(SUM(paid_micros) AS BIGINT),
                   CAST(SUM(refunded_micros) AS BIGINT), CAST(SUM(sales) AS BIGINT)
               FROM paywall_revenue WHERE hour_ms >= $2 AND hour_ms < $3 GROUP BY 1, 2, 3";
    tx.query(sql, params![step_ms, hours_ms.start, hours_ms.end])?.iter().map(read).collect()
}

fn from_claims(tx: &mut Tx, step_ms: i64, edge_ms: Range<i64>) -> Result<Vec<Revenue>, StoreError> {
    let columns = "claimed_at_ms - claimed_at_ms % $1, tool, currency, CAST(SUM(value_micros) AS BIGINT),
                   CAST(SUM(CASE WHEN refunded_at_ms IS NULL THEN 0 ELSE value_micros END) AS BIGINT), COUNT(*), state";
    let sql = row::select_all(columns, "claimed_at_ms >= $2 AND claimed_at_ms < $3 GROUP BY 1, 2, 3, 7");
    let mut paid = Vec::new();
    for row in tx.query(&sql, params![step_ms, edge_ms.start, edge_ms.end])? {
        if row.parsed::<State>("state")?.is_paid() {
            paid.push(read(&row)?);
        }
    }
    Ok(paid)
}

/// One row for each step, tool and currency that has a sale, in that order.
fn merge(parts: Vec<Revenue>) -> Vec<Revenue> {
    let mut rows = BTreeMap::<_, Revenue>::new();
    for part in parts.into_iter().filter(|part| part.count > 0) {
        let add_part = |row: &mut Revenue| {
            row.micros = row.micros.saturating_add(part.micros);
            row.refunded_micros = row.refunded_micros.saturating_add(part.refunded_micros);
            row.count += part.count;
        };
        rows.entry((part.start, part.tool.clone(), part.currency)).and_modify(add_part).or_insert(part);
    }
    rows.into_values().collect()
}

fn read(row: &Row) -> Result<Revenue, StoreError> {
    Ok(Revenue {
        start: moment(row.get(0)?)?,
        tool: row.get(1)?,
        currency: row.parsed(2)?,
        micros: row.get(3)?,
        refunded_micros: row.get(4)?,
        count: row.get(5)?,
    })
}

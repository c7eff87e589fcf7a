//! Revenue by tool and time. The sums are kept in the transaction that finds a claim paid, so no report reads claims.

use bursar_money::Currency;
use bursar_store::{Row, Store, StoreError, Tx, params};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::moment;
use crate::claim::Order;

const HOUR_MS: i64 = 3_600_000;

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
    /// When the step begins.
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

/// The revenue of every hour that overlaps the period, oldest first.
pub async fn revenue(
    store: &Store,
    since: Timestamp,
    until: Timestamp,
    step: Step,
) -> Result<Vec<Revenue>, StoreError> {
    let sql = "SELECT hour_ms - hour_ms % $1, tool, currency, CAST(SUM(paid_micros) AS BIGINT),
                   CAST(SUM(refunded_micros) AS BIGINT), CAST(SUM(sales) AS BIGINT)
               FROM paywall_revenue WHERE hour_ms >= $2 AND hour_ms < $3 GROUP BY 1, 2, 3 ORDER BY 1, 2, 3";
    let step_ms = if step == Step::Day { 24 * HOUR_MS } else { HOUR_MS };
    let values = params![step_ms, hour_of(since.as_millisecond()), until.as_millisecond()];
    store.read(move |tx| tx.query(sql, values)?.iter().map(read).collect()).await
}

pub(crate) fn add_sale(tx: &mut Tx, order: &Order) -> Result<(), StoreError> {
    let sql = "INSERT INTO paywall_revenue (paid_micros, hour_ms, tool, currency, sales, refunded_micros)
               VALUES ($1, $2, $3, $4, 1, 0) ON CONFLICT (hour_ms, tool, currency)
               DO UPDATE SET sales = paywall_revenue.sales + 1, paid_micros = paywall_revenue.paid_micros + $1";
    add(tx, sql, order)
}

pub(crate) fn add_refund(tx: &mut Tx, order: &Order) -> Result<(), StoreError> {
    let sql = "UPDATE paywall_revenue SET refunded_micros = refunded_micros + $1
               WHERE hour_ms = $2 AND tool = $3 AND currency = $4";
    add(tx, sql, order)
}

fn add(tx: &mut Tx, sql: &str, Order { value, tool, claimed_at_ms, .. }: &Order) -> Result<(), StoreError> {
    tx.execute(sql, params![value.micros, hour_of(*claimed_at_ms), tool, value.currency.to_string()]).map(drop)
}

fn hour_of(millis: i64) -> i64 {
    millis - millis.rem_euclid(HOUR_MS)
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

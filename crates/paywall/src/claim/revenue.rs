//! The sums of revenue. They count the paid claims of the history, and change in the same transaction as those.
//!
//! Claims are summed a batch at a time as they are archived, so that a sale itself writes no sum.

use bursar_store::{StoreError, Tx, Value, params};

use super::Order;

/// What one row of `paywall_revenue_by_tool` covers.
pub const QUARTER_HOUR_MS: i64 = 900_000;
/// What one row of `paywall_revenue_by_payer` covers.
pub const DAY_MS: i64 = 86_400_000;

/// The states in which the money has moved.
pub const PAID: &str = "state IN ('paid', 'serving', 'settled', 'unserved', 'cancelled')";

/// The refunds as revenue counts them. One counts when it was ordered, unless it has failed. One that is withdrawn counts
/// again at that time, as a negative amount, so that a month which is closed does not change.
pub const REFUND_ENTRIES: &str = "
    SELECT sale, ordered_at_ms AS at_ms, payer, tool, currency, value_micros AS refunded_micros
    FROM paywall_refunds WHERE state <> 'failed'
    UNION ALL
    SELECT sale, changed_at_ms, payer, tool, currency, -value_micros FROM paywall_refunds WHERE state = 'withdrawn'";

/// Adds the paid ones among the open claims with these ids, which are about to be archived.
pub(super) fn add_sales(tx: &mut Tx, first_id: i64, last_id: i64) -> Result<(), StoreError> {
    let paid = format!("FROM paywall_open_claims WHERE id >= $1 AND id <= $2 AND {PAID}");
    let sql = format!(
        "INSERT INTO paywall_revenue_by_tool AS sums
         SELECT claimed_at_ms / {QUARTER_HOUR_MS} * {QUARTER_HOUR_MS}, tool, currency, COUNT(*), SUM(value_micros)
         {paid} GROUP BY 1, 2, 3
         ON CONFLICT (start_ms, tool, currency)
         DO UPDATE SET sales = sums.sales + excluded.sales, paid_micros = sums.paid_micros + excluded.paid_micros"
    );
    tx.execute(&sql, params![first_id, last_id])?;
    let sql = format!(
        "INSERT INTO paywall_revenue_by_payer AS sums
         SELECT claimed_at_ms / {DAY_MS} * {DAY_MS}, payer, tool, currency, COUNT(*), SUM(value_micros),
             MIN(claimed_at_ms), MAX(claimed_at_ms)
         {paid} GROUP BY 1, 2, 3, 4
         ON CONFLICT (start_ms, payer, tool, currency)
         DO UPDATE SET sales = sums.sales + excluded.sales, paid_micros = sums.paid_micros + excluded.paid_micros,
             first_ms = CASE WHEN excluded.first_ms < sums.first_ms THEN excluded.first_ms ELSE sums.first_ms END,
             last_ms = CASE WHEN excluded.last_ms > sums.last_ms THEN excluded.last_ms ELSE sums.last_ms END"
    );
    tx.execute(&sql, params![first_id, last_id]).map(drop)
}

/// The chain shows that an archived sale paid `taken_units`, where it was summed with `charged_units`.
pub fn correct_sale(tx: &mut Tx, order: &Order, charged_units: u128, taken_units: u128) -> Result<(), StoreError> {
    change_sums(tx, order, 0, micros(order, taken_units) - micros(order, charged_units))
}

/// Takes out an archived sale whose transfer never arrived, once its row says so.
pub fn remove_sale(tx: &mut Tx, order: &Order, units: u128) -> Result<(), StoreError> {
    change_sums(tx, order, -1, -micros(order, units))?;
    let end_of = |direction| {
        format!(
            "SELECT claimed_at_ms FROM paywall_claims
             WHERE claimed_at_ms >= first_ms AND claimed_at_ms <= last_ms AND payer = $2 AND tool = $3 AND currency = $4
                 AND {PAID} ORDER BY claimed_at_ms {direction} LIMIT 1"
        )
    };
    let (day_ms, currency) = (floor(order.claimed_at_ms, DAY_MS), order.max_value.currency.to_string());
    let key = "start_ms = $1 AND payer = $2 AND tool = $3 AND currency = $4";
    let sql = format!("DELETE FROM paywall_revenue_by_payer WHERE {key} AND sales = 0");
    tx.execute(&sql, params![day_ms, order.obligation.payer, order.tool, currency])?;
    let (first, last) = (end_of("ASC"), end_of("DESC"));
    let sql = format!(
        "UPDATE paywall_revenue_by_payer SET first_ms = COALESCE(({first}), first_ms), last_ms = COALESCE(({last}), last_ms)
         WHERE {key} AND $5 IN (first_ms, last_ms)"
    );
    tx.execute(&sql, params![day_ms, order.obligation.payer, order.tool, currency, order.claimed_at_ms]).map(drop)
}

/// Keeps the amounts of the refunds of sales that are about to be deleted. `sales` selects their ids.
pub fn keep_refunds(tx: &mut Tx, sales: &str, values: impl Iterator<Item = [Value; 2]>) -> Result<(), StoreError> {
    let sql = format!(
        "INSERT INTO paywall_revenue_refunds AS sums
         SELECT at_ms, payer, tool, currency, SUM(refunded_micros) FROM ({REFUND_ENTRIES}) AS entries
         WHERE sale = $2 AND sale IN ({sales}) GROUP BY 1, 2, 3, 4
         ON CONFLICT (at_ms, payer, tool, currency)
         DO UPDATE SET refunded_micros = sums.refunded_micros + excluded.refunded_micros"
    );
    tx.execute_many(&sql, values).map(drop)
}

/// The start of the span of `length_ms` that holds `millis`.
pub fn floor(millis: i64, length_ms: i64) -> i64 {
    millis - millis.rem_euclid(length_ms)
}

fn change_sums(tx: &mut Tx, order: &Order, sales: i64, micros: i64) -> Result<(), StoreError> {
    let change =
        "SET sales = sales + $1, paid_micros = paid_micros + $2 WHERE start_ms = $3 AND tool = $4 AND currency = $5";
    let (at_ms, currency) = (order.claimed_at_ms, order.max_value.currency.to_string());
    let sql = format!("UPDATE paywall_revenue_by_tool {change}");
    tx.execute(&sql, params![sales, micros, floor(at_ms, QUARTER_HOUR_MS), order.tool, currency])?;
    let sql = format!("UPDATE paywall_revenue_by_payer {change} AND payer = $6");
    tx.execute(&sql, params![sales, micros, floor(at_ms, DAY_MS), order.tool, currency, order.obligation.payer])
        .map(drop)
}

fn micros(order: &Order, units: u128) -> i64 {
    order.value_of(units).micros.try_into().unwrap_or(i64::MAX)
}

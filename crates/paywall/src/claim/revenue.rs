//! The hourly sums of revenue, which change in the same transaction as the claims that they count.

use bursar_store::{StoreError, Tx, params};

use super::Order;

pub const HOUR_MS: i64 = 3_600_000;

pub fn add_sale(tx: &mut Tx, order: &Order, units: u128) -> Result<(), StoreError> {
    let sql = "INSERT INTO paywall_revenue (paid_micros, hour_ms, tool, currency, sales, refunded_micros)
               VALUES ($1, $2, $3, $4, 1, 0) ON CONFLICT (hour_ms, tool, currency)
               DO UPDATE SET sales = paywall_revenue.sales + 1, paid_micros = paywall_revenue.paid_micros + $1";
    add(tx, sql, order, units)
}

pub fn add_refund(tx: &mut Tx, order: &Order, units: u128) -> Result<(), StoreError> {
    let sql = "UPDATE paywall_revenue SET refunded_micros = refunded_micros + $1
               WHERE hour_ms = $2 AND tool = $3 AND currency = $4";
    add(tx, sql, order, units)
}

/// Takes out a sale whose transfer never arrived, and its refund if it had one.
pub fn remove_sale(tx: &mut Tx, order: &Order, units: u128, was_refunded: bool) -> Result<(), StoreError> {
    let refund = if was_refunded { ", refunded_micros = refunded_micros - $1" } else { "" };
    let sql = format!(
        "UPDATE paywall_revenue SET sales = sales - 1, paid_micros = paid_micros - $1{refund}
         WHERE hour_ms = $2 AND tool = $3 AND currency = $4"
    );
    add(tx, &sql, order, units)
}

fn add(tx: &mut Tx, sql: &str, order: &Order, units: u128) -> Result<(), StoreError> {
    let value = order.value_of(units);
    tx.execute(sql, params![value.micros, hour_of(order.claimed_at_ms), order.tool, value.currency.to_string()])
        .map(drop)
}

pub fn hour_of(millis: i64) -> i64 {
    millis - millis.rem_euclid(HOUR_MS)
}

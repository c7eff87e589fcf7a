//! What each page reads. Its template says how that looks.

pub(super) mod buying;
pub(super) mod controls;
pub(super) mod overview;
pub(super) mod selling;
pub(super) mod trends;

use jiff::civil::Date;
use serde_json::Value;

use super::figures::micros;
use crate::BooksError;

/// A report's `until`, from the last day that a form includes.
fn day_after(last_day: &str) -> Result<String, BooksError> {
    if last_day.is_empty() {
        return Ok(String::new());
    }
    let next = last_day.parse().and_then(Date::tomorrow);
    next.map(|day| day.to_string()).map_err(|_| BooksError::Invalid("write a date such as 2026-03-31".into()))
}

/// A limit of zero counts as used up.
fn thousandths_used(budget: &Value) -> u128 {
    let sum = |member: &str| u128::from(micros(budget[member].as_str().unwrap_or_default()));
    ((sum("settled") + sum("held")) * 1000).checked_div(sum("limit")).unwrap_or(1000)
}

//! The pages. Each reads its reports and passes the rows to a template.

pub(super) mod buying;
pub(super) mod controls;
pub(super) mod customers;
pub(super) mod overview;
pub(super) mod selling;
pub(super) mod statement;
pub(super) mod trends;

use bursar_books::BooksError;
use bursar_books::reports::BudgetRow;
use jiff::civil::Date;

use super::formatting::micros;

/// Lists show their times in UTC, so the dates in their forms are of UTC too.
const LISTS_ZONE: (&str, &str) = ("timezone", "UTC");

/// A form names the last day to include, but a report's `until` is exclusive.
fn day_after(last_day: &str) -> Result<String, BooksError> {
    if last_day.is_empty() {
        return Ok(String::new());
    }
    let next = last_day.parse().and_then(Date::tomorrow);
    next.map(|day| day.to_string()).map_err(|_| BooksError::Invalid("write a date such as 2026-03-31".into()))
}

/// A limit of zero counts as used up.
fn thousandths_used(budget: &BudgetRow) -> u128 {
    let [settled, held, limit] = [&budget.settled, &budget.held, &budget.limit].map(|sum| u128::from(micros(sum)));
    ((settled + held) * 1000).checked_div(limit).unwrap_or(1000)
}

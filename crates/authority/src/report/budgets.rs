//! Each budget's totals in its present window.

use bursar_gate::{Budget, Policy, Window};
use bursar_money::Value;
use bursar_store::{Store, StoreError, Tx, params};
use jiff::Timestamp;

use super::BudgetRow;
use crate::ledger::{
    seconds,
    totals::{Sums, Total, start_of},
};

/// Which totals to show. A field that is `None` matches all.
#[derive(Clone, Debug, Default)]
pub struct BudgetFilter {
    /// The budget's name.
    pub budget: Option<String>,
    /// A value of its `per`.
    pub key: Option<String>,
    /// The most keys to show of each budget. Without it, all are shown.
    pub limit: Option<u32>,
}

/// The totals of the policy's budgets at `now`, in the policy's order and then by key.
pub async fn budgets(
    store: &Store,
    policy: &Policy,
    now: Timestamp,
    filter: BudgetFilter,
) -> Result<Vec<BudgetRow>, StoreError> {
    let mut budgets = policy.budgets().to_vec();
    budgets.retain(|budget| filter.budget.as_ref().is_none_or(|name| name == budget.name()));
    store
        .read(move |tx| {
            let rows = budgets.iter().map(|budget| rows_of(tx, budget, now, &filter));
            Ok(rows.collect::<Result<Vec<_>, _>>()?.concat())
        })
        .await
}

fn rows_of(tx: &mut Tx, budget: &Budget, now: Timestamp, filter: &BudgetFilter) -> Result<Vec<BudgetRow>, StoreError> {
    let (window, limit) = (budget.window_at(now), budget.limit());
    let start = start_of(window, seconds(now));

    let stored = tx.query(
        "SELECT * FROM authority_totals
         WHERE budget = $1 AND currency = $2 AND last_reserved_at >= $3 AND ($4 IS NULL OR budget_key = $4)
         ORDER BY budget_key LIMIT $5",
        params![budget.name(), limit.currency.to_string(), start, filter.key, filter.limit.unwrap_or(u32::MAX)],
    )?;
    let mut rows = Vec::new();
    for row in stored {
        rows.push(show(budget, row.get("budget_key")?, Total::read(&row)?.moved(tx, row.get("id")?, start)?.sums, now));
    }
    if rows.is_empty() && filter.key.is_none() {
        rows.push(show(budget, String::new(), Sums::default(), now));
    }
    Ok(rows)
}

pub(super) fn show(budget: &Budget, key: String, sums: Sums, now: Timestamp) -> BudgetRow {
    let limit = budget.limit();
    let decimal = |micros| Value { micros, ..limit }.decimal();
    BudgetRow {
        budget: budget.name().to_owned(),
        key: Some(key).filter(|key| !key.is_empty()),
        window: budget.schedule().to_string(),
        resets_at: if let Window::Calendar { end, .. } = budget.window_at(now) { Some(end) } else { None },
        currency: limit.currency,
        limit: limit.decimal(),
        settled: decimal(sums.settled.unsigned_abs()),
        held: decimal(sums.held.unsigned_abs()),
        left: decimal(limit.micros.saturating_sub(sums.used())),
    }
}

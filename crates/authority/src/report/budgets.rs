//! Each budget's totals in its present window.

use std::collections::BTreeMap;

use bursar_gate::{Budget, Policy, UNATTRIBUTED, Window};
use bursar_money::Value;
use bursar_store::{Store, StoreError, Tx, params};
use jiff::Timestamp;

use super::BudgetRow;
use crate::ledger::{
    recount::Coverage,
    seconds,
    totals::{Sums, Total, TotalKey, start_of},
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
    let policy = policy.clone();
    store
        .read(move |tx| {
            let uncounted = Coverage::load(tx)?.uncounted(tx, &policy, seconds(now))?;
            let is_wanted = |budget: &&Budget| filter.budget.as_ref().is_none_or(|name| name == budget.name());
            let rows = policy.budgets().iter().filter(is_wanted).map(|it| rows_of(tx, it, &uncounted, now, &filter));
            Ok(rows.collect::<Result<Vec<_>, _>>()?.concat())
        })
        .await
}

fn rows_of(
    tx: &mut Tx,
    budget: &Budget,
    uncounted: &BTreeMap<TotalKey, Sums>,
    now: Timestamp,
    filter: &BudgetFilter,
) -> Result<Vec<BudgetRow>, StoreError> {
    let start = start_of(budget.window_at(now), seconds(now));
    let limit = filter.limit.unwrap_or(u32::MAX);
    let is_wanted = |key: &str| key == UNATTRIBUTED || filter.key.as_deref().is_none_or(|wanted| wanted == key);
    let missed = uncounted.iter().filter(|(total, _)| total.0 == budget.definition() && is_wanted(&total.1));
    let mut totals: BTreeMap<String, Sums> = missed.map(|(total, sums)| (total.1.clone(), *sums)).collect();

    // The unattributed total sorts before every real key, so one more row than the limit holds it too.
    let stored = tx.query(
        "SELECT * FROM authority_totals
         WHERE budget = $1 AND last_reserved_at >= $2 AND ($3 IS NULL OR budget_key = $3 OR budget_key = $4)
         ORDER BY budget_key LIMIT $5",
        params![budget.definition(), start, filter.key, UNATTRIBUTED, u64::from(limit) + 1],
    )?;
    for row in stored {
        let total = totals.entry(row.get("budget_key")?).or_default();
        *total = total.plus(Total::read(&row)?.moved(tx, row.get("id")?, start)?.sums);
    }

    // What is unattributed counts against every key. The row with no key shows what a key with no payments has left.
    let unattributed = totals.remove(UNATTRIBUTED);
    if unattributed.is_some() || (totals.is_empty() && filter.key.is_none()) {
        totals.entry(filter.key.clone().unwrap_or_default()).or_default();
    }
    let row = |(key, sums): (String, Sums)| show(budget, key, sums.plus(unattributed.unwrap_or_default()), now);
    Ok(totals.into_iter().take(limit as usize).map(row).collect())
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

//! The first page: a summary, and whatever needs attention.

use std::cmp::Reverse;

use bursar_books::BooksError;
use bursar_books::reports::{
    Alerts, Budgets, GroupBy, KeyChanges, Pauses, Payments, RevenueKey, Sales, Troubles, Wallets,
};
use minijinja::{Value, context};

use super::thousandths_used;
use crate::console::page_request::{Page, PageRequest};
use crate::console::time_range::TimeRange;

const LATEST_ROWS: u32 = 7;

/// How many of the budgets that are refusing calls are named.
const NAMED_BUDGETS: usize = 5;

pub(crate) async fn show(request: PageRequest) -> Page {
    let range = request.time_range("30d")?;
    let troubles = request.read(Troubles::default()).await?;
    let mut unresolved = 0;
    if request.sells() {
        unresolved = request.read(Sales { unresolved: true, limit: Some(100), ..Sales::default() }).await?.len();
    }
    let summary = match (request.buys(), request.sells()) {
        (true, _) => buyers_summary(&request, &range).await?,
        (false, true) => sellers_summary(&request, &range).await?,
        (false, false) => context! {},
    };
    let content = context! { troubles, unresolved, period => range.for_template(), ..summary };
    request.render("overview.html", "Overview", content).await
}

async fn buyers_summary(request: &PageRequest, range: &TimeRange) -> Result<Value, BooksError> {
    let charts = request.spending_charts(GroupBy::Vendor, range).await?;
    let payments = request.read(Payments { limit: Some(LATEST_ROWS), ..Payments::default() }).await?;
    let wallets = request.read(Wallets { offline: true, ..Wallets::default() }).await?;
    let unexplained = request.read(Alerts { unexplained: true, limit: Some(100), ..Alerts::default() }).await?.len();
    let mut budgets = request.read(Budgets::default()).await?;
    budgets.sort_by_cached_key(|budget| Reverse((budget.refused_at.is_some(), thousandths_used(budget))));
    let (refusing, others) = budgets.split_at(budgets.partition_point(|budget| budget.refused_at.is_some()));
    let tight = others.iter().filter(|budget| thousandths_used(budget) >= 800).count();
    let refusing = context! { count => refusing.len(), named => refusing[..refusing.len().min(NAMED_BUDGETS)] };
    budgets.truncate(4);
    let paused = request.read(Pauses::default()).await?;
    let is_changing_key = request.read(KeyChanges::default()).await?.iter().any(|it| it.finished_at.is_none());
    let others = context! { paused, is_changing_key, ..super::refunds::attention(request).await? };
    Ok(context! { charts, payments, wallets, unexplained, budgets, tight, refusing, ..others })
}

async fn sellers_summary(request: &PageRequest, range: &TimeRange) -> Result<Value, BooksError> {
    let charts = request.revenue_charts(RevenueKey::Tool, range).await?;
    let sales = request.read(Sales { limit: Some(LATEST_ROWS), ..Sales::default() }).await?;
    Ok(context! { charts, sales })
}

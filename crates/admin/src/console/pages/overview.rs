//! The first page: a summary, and whatever needs attention.

use std::cmp::Reverse;

use axum::response::{IntoResponse, Redirect, Response};
use bursar_books::reports::{Alerts, Budgets, GroupBy, Payments, Sales, Wallets};
use minijinja::context;

use super::thousandths_used;
use crate::console::ErrorPage;
use crate::console::page_request::PageRequest;

pub(crate) async fn show(request: PageRequest) -> Result<Response, ErrorPage> {
    if !request.buys() {
        return Ok(Redirect::to(if request.sells() { "/revenue" } else { "/refusals" }).into_response());
    }
    let range = request.time_range()?;
    let charts = request.spending_charts(GroupBy::Vendor, range).await?;
    let payments = request.read(Payments { limit: Some(7), ..Payments::default() }).await?;
    let wallets = request.read(Wallets { offline: true }).await?;
    let unexplained = request.read(Alerts { unexplained: true, limit: Some(100), ..Alerts::default() }).await?.len();
    let mut unresolved = 0;
    if request.sells() {
        unresolved = request.read(Sales { unresolved: true, limit: Some(100), ..Sales::default() }).await?.len();
    }
    let mut budgets = request.read(Budgets::default()).await?;
    budgets.sort_by_cached_key(|budget| Reverse(thousandths_used(budget)));
    let tight = budgets.iter().filter(|budget| thousandths_used(budget) >= 800).count();
    budgets.truncate(4);

    let content = context! {
        charts, payments, wallets, unexplained, unresolved, budgets, tight,
        period => range.name,
        since => range.start(),
    };
    Ok(request.render("overview.html", "Overview", content).await?.into_response())
}

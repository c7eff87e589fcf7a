//! The first page: how things stand, and what needs someone.

use std::cmp::Reverse;

use axum::response::{IntoResponse, Redirect, Response};
use minijinja::context;

use super::thousandths_used;
use crate::console::Setback;
use crate::console::visit::Visit;

pub(in crate::console) async fn show(visit: Visit) -> Result<Response, Setback> {
    if !visit.outline.buys {
        return Ok(Redirect::to(if visit.outline.sells { "/revenue" } else { "/refusals" }).into_response());
    }
    let period = visit.period()?;
    let charts = visit.charts("spending", "vendor", period).await?;
    let payments = visit.rows("payments", [("limit", "7")]).await?;
    let wallets = visit.rows("wallet", [("offline", "true")]).await?;
    let unexplained = visit.rows("alerts", [("unexplained", "true"), ("limit", "100")]).await?.len();
    let mut unresolved = 0;
    if visit.outline.sells {
        unresolved = visit.rows("sales", [("unresolved", "true"), ("limit", "100")]).await?.len();
    }
    let mut budgets = visit.rows("budgets", []).await?;
    budgets.sort_by_cached_key(|budget| Reverse(thousandths_used(budget)));
    let tight = budgets.iter().filter(|budget| thousandths_used(budget) >= 800).count();
    budgets.truncate(4);

    let own = context! {
        charts, payments, wallets, unexplained, unresolved, budgets, tight,
        period => period.name,
        since => period.since(),
    };
    Ok(visit.show("overview.html", "Overview", own).await?.into_response())
}

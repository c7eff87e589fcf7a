//! Budgets, payments and the monthly statement.

use std::cmp::Reverse;

use axum::extract::Path;
use jiff::ToSpan;
use jiff::civil::Date;
use minijinja::context;

use super::{day_after, thousandths_used};
use crate::BooksError;
use crate::console::visit::{Page, Visit};

pub(in crate::console) async fn budgets(visit: Visit) -> Page {
    let mut rows = visit.rows("budgets", []).await?;
    let mut budgets: Vec<_> = rows.chunk_by_mut(|one, next| one["budget"] == next["budget"]).collect();
    budgets.iter_mut().for_each(|keys| keys.sort_by_cached_key(|row| Reverse(thousandths_used(row))));
    visit.show("budgets.html", "Budgets", context! { budgets }).await
}

pub(in crate::console) async fn payments(visit: Visit) -> Page {
    let mut filter = visit.all_asked(&["state", "agent", "target", "tool", "task", "code", "since"]);
    let (mut form, until) = (filter.clone(), day_after(visit.asked("to"))?);
    form.extend(visit.all_asked(&["search", "to"]));
    filter.extend([("search", visit.asked("search").trim()), ("until", &until)]);
    let (payments, has_older) = visit.listing("payments", &filter).await?;
    visit.show("payments.html", "Payments", context! { payments, has_older, form, filter }).await
}

pub(in crate::console) async fn purchase(visit: Visit, Path(receipt): Path<String>) -> Page {
    let payment = match visit.rows("payments", [("receipt", &*receipt)]).await {
        Err(BooksError::Invalid(_)) => None,
        rows => rows?.pop(),
    };
    let payment = payment.ok_or_else(|| BooksError::Unknown("no payment has this receipt".into()))?;
    let story = visit.rows("story", [("id", &*receipt)]).await?;
    visit.show("purchase.html", "Payments", context! { payment, story }).await
}

pub(in crate::console) async fn statement(visit: Visit) -> Page {
    let this_month = visit.now.strftime("%Y-%m").to_string();
    let month = Some(visit.asked("month")).filter(|month| !month.is_empty()).unwrap_or(&this_month);
    let by = Some(visit.asked("by")).filter(|by| !by.is_empty()).unwrap_or("agent");
    let statements = visit.rows("statement", [("month", month), ("by", by)]).await?;

    let first_day: Date =
        format!("{month}-01").parse().map_err(|_| BooksError::Invalid("write a month such as 2026-03".into()))?;
    let shifted = |months: i32| first_day.saturating_add(months.months());
    let own = context! {
        statements, month, by,
        title => first_day.strftime("%B %Y").to_string(),
        previous => shifted(-1).strftime("%Y-%m").to_string(),
        next => (month < this_month.as_str()).then(|| shifted(1).strftime("%Y-%m").to_string()),
        period => context! { since => first_day, until => shifted(1) },
        budget_names => visit.outline.budgets,
    };
    visit.show("statement.html", "Statement", own).await
}

//! Sums and counts over a period: spending, revenue and refusals.

use std::cmp::Reverse;

use minijinja::context;

use crate::console::visit::{Page, Visit};

pub(in crate::console) async fn spending(visit: Visit) -> Page {
    let by = Some(visit.asked("by")).filter(|by| !by.is_empty()).unwrap_or("agent");
    trend(&visit, "Spending", "spending", by).await
}

pub(in crate::console) async fn revenue(visit: Visit) -> Page {
    trend(&visit, "Revenue", "revenue", "").await
}

async fn trend(visit: &Visit, section: &str, report: &str, by: &str) -> Page {
    let period = visit.period()?;
    let charts = visit.charts(report, by, period).await?;
    let (mut unresolved, mut has_more_unresolved) = (Vec::new(), false);
    if report == "revenue" {
        (unresolved, has_more_unresolved) = visit.newest("sales", ("unresolved", "true"), 10).await?;
    }
    let own = context! {
        report, by, charts, unresolved, has_more_unresolved,
        period => period.name,
        since => period.since(),
        step => period.step(),
    };
    visit.show("trend.html", section, own).await
}

pub(in crate::console) async fn refusals(visit: Visit) -> Page {
    let (period, mut recorded) = (visit.period()?, Vec::new());
    if visit.outline.buys {
        recorded = visit.rows("refusals", [("since", &*period.since())]).await?;
    }
    let mut counted = visit.admin.host.metrics.refusals();
    counted.sort_by_key(|(.., count)| Reverse(*count));
    let counted: Vec<_> = counted.into_iter().map(|(role, code, count)| context! { role, code, count }).collect();
    let own = context! { recorded, counted, period => period.name, since => period.since() };
    visit.show("refusals.html", "Refusals", own).await
}

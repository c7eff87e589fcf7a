//! The pages where people step in: approvals, freezes and withdrawals.

use std::collections::{BTreeMap, BTreeSet};

use minijinja::context;

use crate::console::period::Period;
use crate::console::visit::{Page, Visit};

pub(in crate::console) async fn approvals(visit: Visit) -> Page {
    let all = visit.asked("show") == "all";
    let filter = BTreeMap::from([("all", if all { "true" } else { "" })]);
    let (approvals, has_older) = visit.listing("approvals", &filter).await?;
    let recent = if all { Vec::new() } else { visit.rows("approvals", [("all", "true"), ("limit", "20")]).await? };
    visit.show("approvals.html", "Approvals", context! { approvals, has_older, recent, all }).await
}

pub(in crate::console) async fn freezes(visit: Visit) -> Page {
    let (since, mut known) = (Period::named("30d", visit.now)?.since(), BTreeMap::new());
    for scope in ["agent", "vendor"] {
        let rows = visit.rows("spending", [("since", &*since), ("by", scope)]).await?;
        known.insert(
            scope,
            rows.iter().filter_map(|row| row["key"].as_str().map(str::to_owned)).collect::<BTreeSet<_>>(),
        );
    }
    visit.show("freezes.html", "Freezes", context! { known, suggested => visit.all_asked(&["agent", "vendor"]) }).await
}

pub(in crate::console) async fn wallet(visit: Visit) -> Page {
    let wallets = visit.rows("wallet", [("offline", "true")]).await?;
    let (unexplained, has_older) = visit.listing("alerts", &BTreeMap::from([("unexplained", "true")])).await?;
    let (explained, has_more_explained) = visit.newest("alerts", ("explained", "true"), 50).await?;
    let own = context! { wallets, unexplained, has_older, explained, has_more_explained };
    visit.show("wallet.html", "Wallet", own).await
}

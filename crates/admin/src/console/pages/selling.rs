//! What the paywall sold.

use axum::extract::Path;
use minijinja::context;

use super::day_after;
use crate::BooksError;
use crate::console::visit::{Page, Visit};

pub(in crate::console) async fn sales(visit: Visit) -> Page {
    let (form, until) = (visit.all_asked(&["search", "state", "since", "to"]), day_after(visit.asked("to"))?);
    let (search, state) = (visit.asked("search").trim(), visit.asked("state"));
    let searched = match search.strip_prefix("0x").map(str::len) {
        Some(40) => "payer",
        Some(64) => "transaction",
        _ => "tool",
    };
    let standing = if state == "unresolved" { ("unresolved", "true") } else { ("state", state) };
    let filter = [(searched, search), standing, ("since", visit.asked("since")), ("until", &until)].into();
    let (sales, has_older) = visit.listing("sales", &filter).await?;
    visit.show("sales.html", "Sales", context! { sales, has_older, form, filter }).await
}

pub(in crate::console) async fn sale(visit: Visit, Path(id): Path<String>) -> Page {
    let sale = visit.rows("sales", [("id", &*id)]).await?.pop();
    let sale = sale.ok_or_else(|| BooksError::Unknown("there is no such sale".into()))?;
    visit.show("sale.html", "Sales", context! { sale }).await
}

//! What the paywall sold.

use axum::extract::Path;
use bursar_books::BooksError;
use bursar_books::reports::Sales;
use minijinja::context;

use super::day_after;
use crate::console::page_request::{Page, PageRequest, parse_filter};

pub(crate) async fn sales(request: PageRequest) -> Page {
    let (form, until) = (request.params(&["search", "state", "since", "to"]), day_after(request.param("to"))?);
    let (search, state) = (request.param("search").trim(), request.param("state"));
    let searched = match search.strip_prefix("0x").map(str::len) {
        Some(40) => "payer",
        Some(64) => "transaction",
        _ => "tool",
    };
    let by_state = if state == "unresolved" { ("unresolved", "true") } else { ("state", state) };
    let filter = [(searched, search), by_state, ("since", request.param("since")), ("until", &until)].into();
    let (sales, has_older) = request.list_page::<Sales>(&filter).await?;
    request.render("sales.html", "Sales", context! { sales, has_older, form, filter }).await
}

pub(crate) async fn sale(request: PageRequest, Path(id): Path<String>) -> Page {
    let sale = request.read(parse_filter::<Sales>([("id", &*id)])?).await?.pop();
    let sale = sale.ok_or_else(|| BooksError::NotFound("there is no such sale".into()))?;
    request.render("sale.html", "Sales", context! { sale }).await
}

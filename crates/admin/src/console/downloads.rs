//! Reports as CSV files, and the evidence. Both are streamed, so their length does not matter.

use std::collections::BTreeMap;

use axum::body::Body;
use axum::extract::{Path, Query, RawQuery, State};
use axum::response::{IntoResponse, Response};
use futures_util::{StreamExt, stream};
use http::header::{CONTENT_DISPOSITION, CONTENT_TYPE};

use super::Setback;
use crate::access::Session;
use crate::sheet::Sheet;
use crate::{Admin, BooksError, Pager};

/// Without it, Excel does not read a CSV file as UTF-8.
const BYTE_ORDER_MARK: char = '\u{feff}';

pub(super) async fn sheet(
    _: Session,
    State(admin): State<Admin>,
    Path(report): Path<String>,
    Query(filter): Query<BTreeMap<String, String>>,
) -> Result<Response, Setback> {
    let name = format!("bursar-{report}.csv");
    let start = (Pager::new(&report, filter, None), Sheet::new(&report), admin.books(), report);
    let mut pages = Box::pin(stream::try_unfold(start, async |(mut pager, mut sheet, books, report)| {
        let Some(query) = pager.query() else { return Ok::<_, BooksError>(None) };
        let page = pager.advance(books.report(&report, &query).await?);
        Ok(Some((sheet.lines(page), (pager, sheet, books, report))))
    }));
    // A mistake in the filter shows as a page. A later failure breaks the download off, which the browser reports.
    let first = format!("{BYTE_ORDER_MARK}{}", pages.next().await.transpose()?.unwrap_or_default());
    Ok(file(&name, "text/csv; charset=utf-8", Body::from_stream(stream::iter([Ok(first)]).chain(pages))))
}

pub(super) async fn evidence(
    _: Session,
    State(admin): State<Admin>,
    RawQuery(filter): RawQuery,
) -> Result<Response, Setback> {
    let lines = admin.books().evidence(&filter.unwrap_or_default()).await?;
    Ok(file("bursar-evidence.jsonl", "application/x-ndjson", Body::from_stream(lines)))
}

fn file(name: &str, kind: &str, content: Body) -> Response {
    ([(CONTENT_TYPE, kind), (CONTENT_DISPOSITION, &format!("attachment; filename=\"{name}\""))], content)
        .into_response()
}

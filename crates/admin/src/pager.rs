//! Reading a long report a page at a time, so that any number of rows fits in memory, and knowing what was left out.

use std::collections::BTreeMap;

use serde_json::Value;

/// The rows in a page of the API, unless `limit` says otherwise.
const DEFAULT_PAGE_ROWS: usize = 100;

type Filter = BTreeMap<String, String>;

/// Says which query to send next. It does no I/O.
pub struct Pager {
    filter: Filter,
    shape: Shape,
    /// How many more rows are wanted. `None` wants all.
    left: Option<usize>,
    has_ended: bool,
    is_cut_short: bool,
}

/// What a report's `limit` means.
#[derive(Clone, Copy)]
enum Shape {
    /// The rows of one page. `cursor` is the member of its last row that is the next page's `before`.
    Pages { cursor: &'static str, page_rows: usize },
    /// The keys of each budget.
    KeysOfEachBudget,
    /// It has no `limit`.
    Whole,
}

/// What an answer of the API left out.
pub(crate) enum Remainder {
    /// Older rows, which this query gives.
    NextPage(String),
    /// Keys of a budget, past the `limit` that was asked for.
    Keys,
}

impl Pager {
    /// The rows of `report` that match `filter`: all of them, or up to `limit`.
    pub fn new(report: &str, filter: Filter, limit: Option<usize>) -> Self {
        Self { filter, shape: Shape::of(report), left: limit, has_ended: false, is_cut_short: false }
    }

    /// The next page's query, unless there is none.
    pub fn query(&self) -> Option<String> {
        // One row more than is wanted shows whether any is left out.
        let wanted = self.left.map(|left| left.saturating_add(1).min(u32::MAX as usize));
        let limit = match self.shape {
            Shape::Pages { page_rows, .. } => Some(wanted.map_or(page_rows, |wanted| wanted.min(page_rows))),
            Shape::KeysOfEachBudget => wanted,
            Shape::Whole => None,
        };
        (!self.has_ended).then(|| with_limit(&self.filter, limit))
    }

    /// Takes the answer to [`Pager::query`], and returns the rows of it that are wanted.
    pub fn advance(&mut self, mut page: Vec<Value>) -> Vec<Value> {
        let (received, wanted) = (page.len(), self.left.unwrap_or(usize::MAX));
        self.has_ended = true;
        match self.shape {
            Shape::Pages { cursor, page_rows } => {
                page.truncate(wanted);
                self.left = self.left.map(|left| left - page.len());
                self.has_ended = received > wanted || received < page_rows;
                start_after(&mut self.filter, &page, cursor);
            }
            Shape::KeysOfEachBudget if self.left.is_some() => {
                let budgets = page.chunk_by(|one, next| one["budget"] == next["budget"]);
                page = budgets.flat_map(|keys| keys.iter().take(wanted)).cloned().collect();
            }
            Shape::KeysOfEachBudget | Shape::Whole => {}
        }
        self.is_cut_short = page.len() < received;
        page
    }

    /// Whether rows that match were left out because of the limit.
    pub fn is_cut_short(&self) -> bool {
        self.is_cut_short
    }
}

impl Remainder {
    /// If `rows`, the answer to `query`, may not be all: what is missing, a query to find out with, and the number of
    /// rows that this query gives when nothing is.
    pub(crate) fn suspected(report: &str, query: &str, rows: &[Value]) -> Option<(Self, String, usize)> {
        let mut filter: Filter = serde_urlencoded::from_str(query).ok()?;
        let limit: Option<usize> = filter.get("limit").and_then(|limit| limit.parse().ok());
        match Shape::of(report) {
            Shape::Pages { cursor, .. } => {
                // `id` asks for one row, whatever `before` says.
                if rows.len() < limit.unwrap_or(DEFAULT_PAGE_ROWS) || filter.contains_key("id") {
                    return None;
                }
                start_after(&mut filter, rows, cursor);
                Some((Self::NextPage(with_limit(&filter, limit)), with_limit(&filter, Some(1)), 0))
            }
            Shape::KeysOfEachBudget => {
                let limit = limit.filter(|limit| rows.len() >= *limit)?;
                Some((Self::Keys, with_limit(&filter, Some(limit + 1)), rows.len()))
            }
            Shape::Whole => None,
        }
    }
}

impl Shape {
    fn of(report: &str) -> Self {
        match report {
            "payments" => Self::Pages { cursor: "receiptId", page_rows: 500 },
            "sales" | "alerts" => Self::Pages { cursor: "id", page_rows: 500 },
            // Each may hold 64 KiB of arguments.
            "approvals" => Self::Pages { cursor: "id", page_rows: 40 },
            "budgets" => Self::KeysOfEachBudget,
            _ => Self::Whole,
        }
    }
}

fn start_after(filter: &mut Filter, page: &[Value], cursor: &str) {
    if let Some(last) = page.last().map(|row| &row[cursor]) {
        filter.insert("before".into(), last.as_str().map_or_else(|| last.to_string(), str::to_owned));
    }
}

fn with_limit(filter: &Filter, limit: Option<usize>) -> String {
    let mut filter = filter.clone();
    filter.remove("limit");
    filter.extend(limit.map(|limit| ("limit".into(), limit.to_string())));
    serde_urlencoded::to_string(filter).expect("pairs of strings make a query")
}

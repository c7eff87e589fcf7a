//! Reading a long report a page at a time, so that any number of rows fits in memory.

use std::collections::BTreeMap;

use serde_json::Value;

/// Says which query to send next. It does no I/O.
pub struct Pager {
    filter: BTreeMap<String, String>,
    /// The member of a page's last row that is the next page's `before`.
    cursor: Option<&'static str>,
    page_rows: u64,
    left: u64,
    has_ended: bool,
}

impl Pager {
    /// Up to `most` rows of `report`. One that has no pages comes whole.
    pub fn new(report: &str, filter: BTreeMap<String, String>, most: u64) -> Self {
        let (cursor, page_rows) = match report {
            "payments" => (Some("receiptId"), 500),
            "sales" => (Some("id"), 500),
            // Each may hold 64 KiB of arguments.
            "approvals" => (Some("id"), 40),
            _ => (None, 0),
        };
        Self { filter, cursor, page_rows, left: most, has_ended: false }
    }

    /// The next page's query, unless there is none.
    pub fn query(&self) -> Option<String> {
        let mut filter = self.filter.clone();
        if self.cursor.is_some() {
            filter.insert("limit".into(), self.left.min(self.page_rows).to_string());
        }
        (!self.has_ended).then(|| serde_urlencoded::to_string(filter).expect("pairs of strings make a query"))
    }

    /// Takes note of the answer to [`Pager::query`].
    pub fn advance(&mut self, page: &[Value]) {
        self.has_ended = true;
        let Some((cursor, last)) = self.cursor.zip(page.last()) else { return };
        self.left = self.left.saturating_sub(page.len() as u64);
        self.has_ended = self.left == 0 || (page.len() as u64) < self.page_rows;
        let before = last[cursor].as_str().map_or_else(|| last[cursor].to_string(), str::to_owned);
        self.filter.insert("before".into(), before);
    }

    /// Whether it stopped at `most`, so that there may be more.
    pub fn is_cut_short(&self) -> bool {
        self.cursor.is_some() && self.left == 0
    }
}

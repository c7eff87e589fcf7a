//! Reads a long report one page at a time, so that any number of rows fits in memory, and tells when rows were left out.

use bursar_authority::report::DEFAULT_LIMIT;

use crate::{Books, BooksError, Paging, Report};

/// Says which filter to read next. It does no I/O, so it serves both local and remote reports.
pub struct Pager<R> {
    /// `None` once the last page has been read.
    filter: Option<R>,
    /// How many more rows are wanted. `None` means all.
    wanted: Option<u32>,
    is_truncated: bool,
}

/// What one answer of the API left out.
pub enum Remainder<R> {
    /// Older rows, which this filter gives.
    NextPage(R),
    /// Rows of a group, past the `limit` that was asked for.
    RestOfGroup,
}

impl<R: Report> Pager<R> {
    /// Reads all the rows that match `filter`, or up to `limit`. The filter's own `limit` is ignored.
    pub fn new(filter: R, limit: Option<u32>) -> Self {
        Self { filter: Some(filter), wanted: limit, is_truncated: false }
    }

    /// The filter for the next page, or `None` after the last.
    pub fn next_filter(&self) -> Option<R> {
        // Asking for one extra row shows whether any is left out.
        let asked = self.wanted.map(|wanted| wanted.saturating_add(1));
        let limit = match R::PAGING {
            Paging::Pages { page_rows, .. } => Some(asked.map_or(page_rows, |asked| asked.min(page_rows))),
            Paging::Groups { .. } | Paging::Whole => asked,
        };
        Some(self.filter.clone()?.with_limit(limit))
    }

    /// Takes the rows that [`Pager::next_filter`] gave, and returns those that are wanted.
    pub fn advance(&mut self, mut page: Vec<R::Row>) -> Vec<R::Row> {
        let (received, wanted) = (page.len(), self.wanted.map_or(usize::MAX, |wanted| wanted as usize));
        let filter = self.filter.take();
        match R::PAGING {
            Paging::Pages { page_rows, start_after, .. } => {
                page.truncate(wanted);
                self.wanted = self.wanted.map(|wanted| wanted - page.len() as u32);
                let has_next = received <= wanted && received >= page_rows as usize;
                if has_next && let Some((mut filter, last)) = filter.zip(page.last()) {
                    start_after(&mut filter, last);
                    self.filter = Some(filter);
                }
            }
            Paging::Groups { is_same_group, .. } if self.wanted.is_some() => {
                page = page.chunk_by(is_same_group).flat_map(|group| group.iter().take(wanted)).cloned().collect();
            }
            Paging::Groups { .. } | Paging::Whole => {}
        }
        self.is_truncated = page.len() < received;
        page
    }

    /// Whether the limit left out rows that match.
    pub fn is_truncated(&self) -> bool {
        self.is_truncated
    }
}

impl<R: Report> Remainder<R> {
    /// What `rows`, which `filter` gave, leave out. If they fill the limit, it reads once more to find out.
    pub async fn find(books: &Books, mut filter: R, rows: &[R::Row]) -> Result<Option<Self>, BooksError> {
        match (R::PAGING, filter.limit()) {
            (Paging::Pages { start_after, is_by_id, .. }, limit)
                if rows.len() >= limit.unwrap_or(DEFAULT_LIMIT) as usize && !is_by_id(&filter) =>
            {
                if let Some(last) = rows.last() {
                    start_after(&mut filter, last);
                }
                let older = filter.clone().with_limit(Some(1)).read(books).await?;
                Ok((!older.is_empty()).then_some(Self::NextPage(filter)))
            }
            (Paging::Groups { .. }, Some(limit)) if rows.len() >= limit as usize => {
                let longer = filter.with_limit(Some(limit.saturating_add(1))).read(books).await?;
                Ok((longer.len() > rows.len()).then_some(Self::RestOfGroup))
            }
            _ => Ok(None),
        }
    }
}

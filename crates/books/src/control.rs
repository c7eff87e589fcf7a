//! What every control has in common.

use bursar_authority::control::Person;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::{Books, BooksError, Needs, Report};

/// Something that an approver can do. The same struct is the body of `POST /api/NAME` and the console's form.
pub trait Control: Clone + Serialize + DeserializeOwned + Send + Sync + 'static {
    /// Its name in URLs.
    const NAME: &'static str;
    /// What it writes.
    const NEEDS: Needs = Needs::LEDGER;
    /// The report whose rows it changes.
    type Report: Report;

    /// Applies it durably, and returns the rows that it changed. The caller must have checked that `by` is an approver.
    fn apply(
        self,
        books: &Books,
        by: &Person,
    ) -> impl Future<Output = Result<Vec<<Self::Report as Report>::Row>, BooksError>> + Send;
}

//! Answering a request for approval.

use bursar_authority::control::{self, Person};
use serde::{Deserialize, Serialize};

use crate::reports::{ApprovalRow, Approvals};
use crate::{Books, BooksError, Control};

/// Lets one waiting call through, once. Nobody can approve their own request.
#[derive(Clone, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Approve(pub Verdict);

/// Refuses a waiting call, or withdraws an approval that has not been used.
#[derive(Clone, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Deny(pub Verdict);

/// Which request is answered, and why.
#[derive(Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Verdict {
    /// The approval's id.
    pub id: String,
    /// The reason, for the evidence.
    pub note: Option<String>,
}

impl Control for Approve {
    const NAME: &'static str = "approve";
    type Report = Approvals;

    async fn apply(self, books: &Books, by: &Person) -> Result<Vec<ApprovalRow>, BooksError> {
        let Verdict { id, note } = self.0;
        Ok(vec![control::approve(books.ledger()?, &id, by, note.as_deref(), books.clock.now()).await?])
    }
}

impl Control for Deny {
    const NAME: &'static str = "deny";
    type Report = Approvals;

    async fn apply(self, books: &Books, by: &Person) -> Result<Vec<ApprovalRow>, BooksError> {
        let Verdict { id, note } = self.0;
        Ok(vec![control::deny(books.ledger()?, &id, by, note.as_deref(), books.clock.now()).await?])
    }
}

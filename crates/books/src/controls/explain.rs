//! Explaining a withdrawal.

use bursar_authority::control::{self, Person};
use serde::{Deserialize, Serialize};

use super::transaction::parse_hash;
use crate::reports::alerts::with_values;
use crate::reports::{AlertRow, Alerts};
use crate::{Books, BooksError, Control};

/// Says why money left the wallet without a receipt.
#[derive(Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Explain {
    /// The hash of the transaction that took the money.
    pub transaction: String,
    /// What the money was for.
    pub note: String,
}

impl Control for Explain {
    const NAME: &'static str = "explain";
    type Report = Alerts;

    async fn apply(self, books: &Books, by: &Person) -> Result<Vec<AlertRow>, BooksError> {
        let rows = control::explain(books.ledger()?, parse_hash(&self.transaction)?, by, &self.note, books.clock.now());
        Ok(with_values(rows.await?, books))
    }
}

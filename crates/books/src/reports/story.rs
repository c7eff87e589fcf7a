//! The `story` report.

use bursar_authority::report::{self as ledger, Record};
use bursar_receipt::ReceiptId;
use serde::{Deserialize, Serialize};

use crate::horizon::Horizon;
use crate::{Books, BooksError, Report};

/// Every record in the evidence about one purchase, oldest first.
#[derive(Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Story {
    /// A receipt id, an approval id, a transaction hash, a nonce or a trace id.
    pub id: String,
}

/// One record of the evidence.
#[derive(Clone, Serialize, Deserialize)]
pub struct StoryRow {
    /// The record as an export has it.
    #[serde(flatten)]
    pub record: Record,
    /// The record in one sentence.
    pub summary: String,
}

impl Report for Story {
    const NAME: &'static str = "story";
    type Row = StoryRow;

    async fn read(self, books: &Books) -> Result<Vec<StoryRow>, BooksError> {
        let records = ledger::stories(books.ledger()?, &self.id).await?;
        if records.is_empty() {
            let made_at = self.id.trim().parse().ok().as_ref().map(ReceiptId::made_at);
            Horizon::of_ledger(books).await?.check_missing("that id", made_at)?;
        }
        Ok(records.into_iter().map(|record| StoryRow { summary: record.event.to_string(), record }).collect())
    }
}

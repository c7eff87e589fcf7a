//! Recording a refund, in the paywall's database and in the evidence.

use bursar_authority::control::{self, Person};
use bursar_paywall::RefundError;
use bursar_paywall::report::{self as sales, Sale};
use bursar_store::{Store, StoreError};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::transaction::parse_hash;
use crate::horizon::Horizon;
use crate::reports::Sales;
use crate::{Books, BooksError, Control, Needs};

/// Records that a sale's money was sent back. It moves no money.
#[derive(Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Refund {
    /// The sale's id.
    pub id: i64,
    /// Why, or how it was paid back.
    pub note: Option<String>,
    /// The hash of the transaction that paid it back.
    pub transaction: Option<String>,
}

/// Checked before the sale is marked. Otherwise the evidence could refuse the note when the sale already has it.
const MAX_NOTE_CHARS: usize = 1000;

impl Control for Refund {
    const NAME: &'static str = "refund";
    const NEEDS: Needs = Needs { sales: true, ..Needs::LEDGER };
    type Report = Sales;

    async fn apply(self, books: &Books, by: &Person) -> Result<Vec<Sale>, BooksError> {
        let (store, transaction) = (books.sales()?, self.transaction.as_deref().map(parse_hash).transpose()?);
        let (note, now) = (self.note.unwrap_or_default(), books.clock.now());
        if note.chars().count() > MAX_NOTE_CHARS {
            return Err(BooksError::Invalid(format!("a refund's note may have at most {MAX_NOTE_CHARS} characters")));
        }
        let refund = sales::Refund { by: by.name.clone(), at: now, note, transaction };
        let marked = bursar_paywall::mark_refunded(store, self.id, refund).await;

        // The two databases share no transaction. If an earlier try marked the sale and then failed to write the
        // evidence, this one writes it, although it is refused as a repeat.
        let refunded = match &marked {
            Ok(sale) => Some(sale.clone()),
            Err(RefundError::AlreadyRefunded) => sales::sale(store, self.id).await?,
            Err(_) => None,
        };
        if let Some((ledger, sale)) = books.ledger.as_ref().zip(refunded) {
            add_to_evidence(ledger, sale, now).await?;
        }
        if let Err(RefundError::NotFound) = marked {
            Horizon::of_sales(books).await?.check_missing(&format!("sale {}", self.id), None)?;
        }
        marked.map(|sale| vec![sale]).map_err(|error| match error {
            RefundError::NotFound => BooksError::NotFound(error.to_string()),
            RefundError::Store(error) => error.into(),
            _ => BooksError::Conflict(error.to_string()),
        })
    }
}

async fn add_to_evidence(ledger: &Store, sale: Sale, now: Timestamp) -> Result<(), BooksError> {
    let Sale { network, asset, payer, nonce, tool, amount, refund: Some(refund), .. } = sale else { return Ok(()) };
    let amount = amount.parse().map_err(StoreError::corrupt)?;
    let evidence = control::Refund { network, asset, payer, nonce, amount, tool, transaction: refund.transaction };
    let by = Person { name: refund.by, aliases: Vec::new() };
    let note = Some(refund.note.as_str()).filter(|note| !note.is_empty());
    control::record_refund(ledger, evidence, &by, note, now).await.map_err(|error| {
        BooksError::Unavailable(format!("the sale is marked, but not yet in the evidence, so do this again: {error}"))
    })
}

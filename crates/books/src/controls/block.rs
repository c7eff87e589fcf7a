//! Refusing a payer's new payments, and taking them again.

use bursar_authority::control::Person;
use bursar_money::{Address, ConfiguredAddress};
use bursar_paywall::BlockError;
use serde::{Deserialize, Serialize};

use crate::reports::{BlockRow, Blocks};
use crate::{Books, BooksError, Control, Needs};

/// Blocks a payer.
#[derive(Clone, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Block(pub BlockRequest);

/// Lifts a payer's block.
#[derive(Clone, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Unblock(pub BlockRequest);

/// Whom to block or unblock, and why.
#[derive(Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct BlockRequest {
    /// Their wallet's address, as it was pasted.
    pub payer: String,
    /// The reason, which the payer is never shown.
    pub note: Option<String>,
}

impl Control for Block {
    const NAME: &'static str = "block";
    const NEEDS: Needs = Needs::SALES;
    type Report = Blocks;

    async fn apply(self, books: &Books, by: &Person) -> Result<Vec<BlockRow>, BooksError> {
        let (store, payer, note) = (books.sales()?, self.0.address()?, self.0.note.as_deref());
        Ok(vec![bursar_paywall::block(store, payer, &by.name, note, books.clock.now()).await?])
    }
}

impl Control for Unblock {
    const NAME: &'static str = "unblock";
    const NEEDS: Needs = Needs::SALES;
    type Report = Blocks;

    async fn apply(self, books: &Books, by: &Person) -> Result<Vec<BlockRow>, BooksError> {
        let (store, payer, note) = (books.sales()?, self.0.address()?, self.0.note.as_deref());
        Ok(vec![bursar_paywall::unblock(store, payer, &by.name, note, books.clock.now()).await?])
    }
}

impl BlockRequest {
    /// The payer. The error does not repeat the text, which may be a key that was pasted by mistake.
    pub fn address(&self) -> Result<Address, BooksError> {
        let address = self.payer.parse::<ConfiguredAddress>();
        address.map(Address::from).map_err(|error| BooksError::Invalid(error.to_string()))
    }
}

impl From<BlockError> for BooksError {
    fn from(error: BlockError) -> Self {
        match error {
            BlockError::AlreadyBlocked(_) | BlockError::NotBlocked(_) => Self::Conflict(error.to_string()),
            BlockError::LongNote => Self::Invalid(error.to_string()),
            BlockError::Store(error) => error.into(),
        }
    }
}

//! What the admin listener needs of the roles.

use async_trait::async_trait;
use bursar_money::Assets;
use bursar_store::StoreError;
use futures_util::stream::BoxStream;
use http::StatusCode;
use serde_json::Value;

use crate::{Control, Operator};

/// The roles' records, and the controls on them.
#[async_trait]
pub trait Books: Send + Sync {
    /// What there is to show.
    fn outline(&self) -> Outline;

    /// The rows of the report called `name`. `filter` is a URL's query.
    async fn report(&self, name: &str, filter: &str) -> Result<Vec<Value>, BooksError>;

    /// Applies a control durably, and returns the rows that it changed. It must refuse to let `by` approve a request
    /// of their own. Their role has been checked.
    async fn control(&self, control: Control, by: &Operator) -> Result<Vec<Value>, BooksError>;

    /// The evidence as signed JSON Lines, in pieces. `filter` is a URL's query.
    async fn evidence(&self, filter: &str) -> Result<BoxStream<'static, Result<String, BooksError>>, BooksError>;

    /// Whether the records can be read now.
    async fn ready(&self) -> Result<(), String>;
}

/// What a configuration has.
#[derive(Clone, Debug)]
pub struct Outline {
    /// Whether there is an authority, and so payments, budgets and approvals.
    pub buys: bool,
    /// Whether there is a paywall, and so sales.
    pub sells: bool,
    /// The names of the policy's budgets.
    pub budgets: Vec<String>,
    /// How to show an amount of a token.
    pub assets: Assets,
}

/// Why a report or a control came to nothing. The text is fit for the operator.
#[derive(Debug, thiserror::Error)]
pub enum BooksError {
    /// There is no such report or record, or its role is not configured here.
    #[error("{0}")]
    Unknown(String),
    /// The filter or the control cannot be read.
    #[error("{0}")]
    Invalid(String),
    /// This operator may not.
    #[error("{0}")]
    Forbidden(String),
    /// The record is not in a state that allows it.
    #[error("{0}")]
    Conflict(String),
    /// The database or the chain does not answer.
    #[error("{0}")]
    Unavailable(String),
}

impl BooksError {
    pub(crate) fn status(&self) -> StatusCode {
        match self {
            Self::Unknown(_) => StatusCode::NOT_FOUND,
            Self::Invalid(_) => StatusCode::BAD_REQUEST,
            Self::Forbidden(_) => StatusCode::FORBIDDEN,
            Self::Conflict(_) => StatusCode::CONFLICT,
            Self::Unavailable(_) => StatusCode::SERVICE_UNAVAILABLE,
        }
    }
}

impl From<StoreError> for BooksError {
    fn from(error: StoreError) -> Self {
        Self::Unavailable(error.to_string())
    }
}

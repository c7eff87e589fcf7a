//! How the gateway chose among a route's vendors. It goes into the evidence, and decides nothing at the authority.

use serde::{Deserialize, Serialize};

use crate::Terms;

/// The quotes that the gateway witnessed before it chose.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Selection {
    /// The route's name.
    pub route: String,
    /// One for each of its vendors.
    pub quotes: Vec<Quote>,
}

/// What one vendor asked for the call.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Quote {
    /// The target's name.
    pub target: String,
    /// The vendor's own name for the tool.
    pub tool: String,
    /// Its offer, if it made one that could be read.
    pub terms: Option<Terms>,
    /// When the gateway received its answer, in Unix seconds.
    pub witnessed_at: u64,
    /// Why it could not be chosen, as a code such as `PAYEE_NOT_ALLOWED`.
    pub passed_over: Option<String>,
}

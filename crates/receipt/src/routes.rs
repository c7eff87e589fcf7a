//! The HTTP form of [`Authorize`](crate::Authorize) and [`Sign`](crate::Sign).
//!
//! Every route takes a POST of JSON under a bearer token, and answers 200 with an [`Answer`]. A caller treats any
//! other status as [`Unavailable`](crate::Code::Unavailable).

use serde::{Deserialize, Serialize};

use crate::Refusal;

/// The authority's: a [`Proposal`](crate::Proposal) for a [`Permit`](crate::Permit).
pub const AUTHORIZE: &str = "/v1/authorize";
/// The authority's: a [`Report`](crate::Report) for the count of attempts.
pub const REPORT: &str = "/v1/report";
/// The authority's: a [`Recall`](crate::Recall) for a position or `null`.
pub const RECALL: &str = "/v1/recall";
/// The authority's: a [`Proposal`](crate::Proposal) for a [`Preview`](crate::Preview).
pub const PREVIEW: &str = "/v1/preview";
/// The authority's: a [`BudgetQuery`](crate::BudgetQuery) for a list of [`BudgetLeft`](crate::BudgetLeft).
pub const BUDGETS: &str = "/v1/budgets";
/// The authority's: any body, which is ignored, for the [`Freezes`](crate::Freezes).
pub const FREEZES: &str = "/v1/freezes";
/// The authority's: a [`Proposal`](crate::Proposal) with no terms for `null`.
pub const SCREEN: &str = "/v1/screen";
/// The authority's: a [`Heartbeat`](crate::Heartbeat) for `null`.
pub const HEARTBEAT: &str = "/v1/heartbeat";
/// The signer's: any body, which is ignored, for a [`Payer`](crate::Payer).
pub const PAYER: &str = "/v1/payer";
/// The signer's: a [`PlannedPayment`](crate::PlannedPayment) for an [`Assessment`](crate::Assessment).
pub const ASSESS: &str = "/v1/assess";
/// The signer's: a [`SignRequest`](crate::SignRequest) for a [`Signature`](crate::Signature).
pub const SIGN: &str = "/v1/sign";

/// A role's `Result` on the wire: `{"ok": …}` or `{"refused": …}`.
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Answer<T> {
    /// It did what was asked.
    Ok(T),
    /// It would not, or could not.
    Refused(Refusal),
}

impl<T> From<Result<T, Refusal>> for Answer<T> {
    fn from(result: Result<T, Refusal>) -> Self {
        result.map_or_else(Self::Refused, Self::Ok)
    }
}

impl<T> From<Answer<T>> for Result<T, Refusal> {
    fn from(answer: Answer<T>) -> Self {
        match answer {
            Answer::Ok(value) => Ok(value),
            Answer::Refused(refusal) => Err(refusal),
        }
    }
}

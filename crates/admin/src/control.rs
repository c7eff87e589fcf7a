//! What an approver can do. The same structs are the API's bodies and the console's forms.

use serde::{Deserialize, Deserializer, Serialize};

use crate::BooksError;

/// One act of an operator. It serialises as the body of `POST /api/NAME`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(untagged)]
pub enum Control {
    /// Lets one waiting call through, once.
    Approve(Verdict),
    /// Turns a waiting call down.
    Deny(Verdict),
    /// Stops spending.
    Freeze(Freeze),
    /// Lifts a freeze.
    Unfreeze(Freeze),
    /// Says why money left the wallet without a receipt.
    Explain(Explanation),
    /// Records that a sale's money was sent back.
    Refund(Refund),
}

/// An answer to a request for approval.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Verdict {
    /// The approval's id.
    pub id: String,
    /// Why.
    pub note: Option<String>,
}

/// What to stop, or to let go again.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Freeze {
    /// What `name` names.
    pub scope: Scope,
    /// An agent's subject, or a target's name.
    pub name: Option<String>,
    /// Why.
    pub note: Option<String>,
}

/// How far a freeze reaches.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Scope {
    /// One agent.
    Agent,
    /// One vendor.
    Vendor,
    /// Everything.
    All,
}

/// The reason for a withdrawal.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Explanation {
    /// The hash of the transaction that took the money.
    pub transaction: String,
    /// What the money was for.
    pub note: String,
}

/// Money that went back to a buyer.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Refund {
    /// The sale's id.
    pub id: i64,
    /// Why, or how it was paid back.
    pub note: Option<String>,
    /// The hash of the transaction that paid it back.
    pub transaction: Option<String>,
}

impl Control {
    /// Its name in the API.
    pub fn name(&self) -> &'static str {
        match self {
            Self::Approve(_) => "approve",
            Self::Deny(_) => "deny",
            Self::Freeze(_) => "freeze",
            Self::Unfreeze(_) => "unfreeze",
            Self::Explain(_) => "explain",
            Self::Refund(_) => "refund",
        }
    }

    pub(crate) fn read<'de>(name: &str, details: impl Deserializer<'de>) -> Result<Self, BooksError> {
        let control = match name {
            "approve" => Verdict::deserialize(details).map(Self::Approve),
            "deny" => Verdict::deserialize(details).map(Self::Deny),
            "freeze" => Freeze::deserialize(details).map(Self::Freeze),
            "unfreeze" => Freeze::deserialize(details).map(Self::Unfreeze),
            "explain" => Explanation::deserialize(details).map(Self::Explain),
            "refund" => Refund::deserialize(details).map(Self::Refund),
            _ => {
                let known = "the controls are approve, deny, freeze, unfreeze, explain and refund";
                return Err(BooksError::Unknown(known.into()));
            }
        };
        control.map_err(|error| BooksError::Invalid(error.to_string()))
    }
}

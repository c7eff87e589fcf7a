//! The buyer side's refusals.

use serde::{Deserialize, Serialize};

/// A role's refusal, in a form that the gateway can hand to the agent.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
#[error("{code}: {message}")]
pub struct Refusal {
    /// The stable name of the cause.
    pub code: Code,
    /// What happened and what to do next.
    pub message: String,
    /// The signed denial, when the authority got as far as an action to deny. A repeat that is only counted has none.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub receipt: Option<String>,
    /// The approval that the call waits for, or that a person denied.
    #[serde(default, rename = "approvalId", skip_serializing_if = "Option::is_none")]
    pub approval_id: Option<String>,
    /// With `RATE_LIMITED`, or for a call that must wait its turn, how long to wait.
    #[serde(default, rename = "retryAfter", skip_serializing_if = "Option::is_none")]
    pub retry_after_seconds: Option<u64>,
}

impl Refusal {
    /// A refusal with no receipt.
    pub fn new(code: Code, message: impl Into<String>) -> Self {
        Self { code, message: message.into(), receipt: None, approval_id: None, retry_after_seconds: None }
    }

    /// The authority's answer to a call whose vendor has yet to answer too many payments. Nothing has been recorded, and
    /// the gateway asks again.
    pub fn not_its_turn() -> Self {
        let message =
            "The vendor has yet to answer several earlier payments. This try paid nothing; try again shortly.";
        Self { retry_after_seconds: Some(1), ..Self::new(Code::Unavailable, message) }
    }

    /// Whether it is [that answer](Self::not_its_turn).
    pub fn is_not_its_turn(&self) -> bool {
        self.code == Code::Unavailable && self.retry_after_seconds.is_some()
    }

    /// For a call whose request for approval was denied.
    pub fn denied_by_person(approval_id: String) -> Self {
        let message = format!("A person denied this call ({approval_id}). Do without it, or ask an operator why.");
        Self { approval_id: Some(approval_id), ..Self::new(Code::PolicyDenied, message) }
    }
}

/// Every code that an agent can get from the gateway, as it is spelled in `Bursar-Refusal`.
#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Hash,
    Serialize,
    Deserialize,
    strum::Display,
    strum::EnumString,
    strum::IntoStaticStr,
)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
#[strum(serialize_all = "SCREAMING_SNAKE_CASE")]
pub enum Code {
    /// The agent sent payment material of its own.
    AgentPaymentRefused,
    /// The vendor made no offer that is fully understood.
    UnsupportedTerms,
    /// The idempotency key belongs to another call.
    IdempotencyConflict,
    /// No rule permits the payment, one denies it, or no budget covers it.
    PolicyDenied,
    /// The policy does not list the payee for this target.
    PayeeNotAllowed,
    /// The price is above the matching rule's ceiling.
    CeilingExceeded,
    /// A budget has too little left.
    BudgetExceeded,
    /// The price is above `approvalAbove`.
    ApprovalRequired,
    /// An operator has stopped this spending.
    Frozen,
    /// The vendor has given nothing for several payments in a row.
    VendorPaused,
    /// The payment is past one of the signer's own limits.
    SignerLimit,
    /// The signer does not list the payee.
    SignerPayee,
    /// The signer does not list the asset.
    SignerAsset,
    /// The signer does not accept the grant.
    GrantInvalid,
    /// The request about to leave is not the one that was approved.
    DigestMismatch,
    /// The enforcement point does not accept the receipt.
    ReceiptInvalid,
    /// The gateway's copy of the policy denies what the authority permitted.
    PolicyDiverged,
    /// The payment left and no result came. Money may have moved.
    OutcomeUnknown,
    /// The wallet's last known balance is too low.
    WalletEmpty,
    /// The payment goes through Permit2, and the wallet's allowance to it is too low.
    AllowanceNeeded,
    /// The ledger lacks payments that were made, as after a restore from a backup.
    LedgerBehind,
    /// The agent is past a rate limit, or has its whole share of the calls in flight.
    RateLimited,
    /// A role, its store or the vendor is down. No payment left.
    Unavailable,
}

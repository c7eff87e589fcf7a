//! Every way the paywall says no: a stable code, a status, and what the buyer should do next.

use std::fmt::{self, Display};

use bursar_chain::B256;
use bursar_host::RetryAfter;
use bursar_money::{Address, Network};
use bursar_screening::Denial;
use bursar_store::StoreError;
use http::StatusCode;

/// In order of precedence, after the four that concern the call rather than its payment.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::IntoStaticStr)]
#[strum(serialize_all = "SCREAMING_SNAKE_CASE")]
pub enum Code {
    UnknownMethod,
    UnknownTool,
    NotOffered,
    Unpriceable,
    UnsupportedVersion,
    Malformed,
    UnsupportedScheme,
    WrongNetwork,
    WrongAsset,
    WrongPayee,
    WrongFacilitator,
    AmountMismatch,
    Replay,
    PaymentIdConflict,
    PaymentInProgress,
    SettlementPending,
    NotYetValid,
    Expired,
    InsufficientSettlementTime,
    TimeoutMismatch,
    TimeoutTooLong,
    BadSignature,
    PayerBlocked,
    AllowanceNeeded,
    PaymentRejected,
    SettlementFailed,
    SettlementUntraced,
    Interrupted,
    PaidUnserved,
    Cancelled,
    RateLimited,
    Unavailable,
}

/// A code and its cause. The cause goes to the buyer and to the log, so it holds no secret and no argument.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Refusal {
    pub code: Code,
    pub cause: String,
    /// What only the operator is told, such as a facilitator's words about the seller's account.
    pub detail: Option<Box<str>>,
    pub transaction: Option<B256>,
    /// The network and the payer of a settlement that is still open.
    pub pending: Option<(Network, Address)>,
    /// Whether a fresh payment for the same call would fetch the result, and not be charged.
    pub is_collectable: bool,
    /// When to come back, if the code is temporary.
    pub retry_after_seconds: u16,
}

impl Code {
    pub fn because(self, cause: impl Display) -> Refusal {
        Refusal {
            code: self,
            cause: one_line(cause),
            detail: None,
            transaction: None,
            pending: None,
            is_collectable: false,
            retry_after_seconds: 1,
        }
    }

    pub fn name(self) -> &'static str {
        self.into()
    }

    /// The status in the HTTP binding. A 402 carries terms, so whatever may have been paid is never one.
    pub fn status(self) -> StatusCode {
        match self {
            Self::UnknownMethod => StatusCode::NOT_FOUND,
            Self::UnknownTool | Self::NotOffered | Self::Unpriceable | Self::Malformed => StatusCode::BAD_REQUEST,
            Self::Replay | Self::PaymentIdConflict | Self::SettlementUntraced | Self::Cancelled => StatusCode::CONFLICT,
            Self::PaymentInProgress | Self::SettlementPending | Self::Unavailable => StatusCode::SERVICE_UNAVAILABLE,
            Self::PayerBlocked => StatusCode::FORBIDDEN,
            Self::RateLimited => StatusCode::TOO_MANY_REQUESTS,
            Self::PaidUnserved => StatusCode::BAD_GATEWAY,
            Self::AllowanceNeeded => StatusCode::PRECONDITION_FAILED,
            _ => StatusCode::PAYMENT_REQUIRED,
        }
    }

    pub fn carries_terms(self) -> bool {
        self.status() == StatusCode::PAYMENT_REQUIRED || self == Self::AllowanceNeeded
    }

    /// Whether the buyer should come back in a moment with the same request.
    pub fn is_temporary(self) -> bool {
        matches!(self.status(), StatusCode::SERVICE_UNAVAILABLE | StatusCode::TOO_MANY_REQUESTS)
    }

    fn advice(self) -> &'static str {
        match self {
            Self::UnknownTool => "Use a name from tools/list.",
            Self::UnknownMethod | Self::NotOffered => "Only the seller can open it.",
            Self::Cancelled => "It was paid for in advance, and no refund is owed.",
            Self::Unpriceable => "Correct the call's arguments.",
            Self::Malformed => "Send an x402 v2 payment for one of the offers in the terms.",
            Self::RateLimited => "Wait, and then send the same request again.",
            Self::PayerBlocked => "This payment was not used. Do not sign another; contact the seller.",
            Self::Replay => "Each call needs an authorization of its own.",
            Self::PaymentIdConflict => "Repeat the first request exactly, or use a new id.",
            Self::PaymentInProgress | Self::SettlementPending => "Send the same payment again; do not sign a new one.",
            Self::SettlementFailed | Self::Interrupted => "Nothing was charged. Sign a new payment to try again.",
            Self::SettlementUntraced => "It does not count as paid. If the wallet was charged, contact the seller.",
            Self::AllowanceNeeded => {
                "Nothing was charged. Give Permit2 (0x000000000022D473030F116dDEE9F6B43aC78BA3) an allowance of this \
                 token that covers the amount in the terms, and pay again."
            }
            Self::PaidUnserved => {
                "The payment is listed for a refund to the wallet that paid. If none comes, contact the seller."
            }
            Self::Unavailable => "Nothing was charged. Try again later.",
            _ => "Sign a payment for the terms in `accepts`.",
        }
    }
}

impl Refusal {
    /// The operator's reason is not for the payer.
    pub fn payer_blocked() -> Self {
        Code::PayerBlocked.because("the seller takes no new payments from this wallet")
    }

    pub fn with_retry_after(self, wait: RetryAfter) -> Self {
        Self { retry_after_seconds: wait.seconds().try_into().unwrap_or(u16::MAX), ..self }
    }

    /// What the sale's record says of it.
    pub fn reason(&self) -> String {
        with_detail(&self.cause, self.detail.as_deref())
    }
}

impl Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.code.name(), self.cause)?;
        if let Some(transaction) = self.transaction {
            write!(f, " (transaction {transaction})")?;
        }
        let collect = "Repeat the same call with a new payment. If this one was made, the new one gets its result and is not charged.";
        write!(f, ". {}", if self.is_collectable { collect } else { self.code.advice() })
    }
}

/// Without its store the paywall cannot tell a new payment from one that it has settled.
impl From<StoreError> for Refusal {
    fn from(error: StoreError) -> Self {
        tracing::error!(%error, "the paywall's store failed");
        Code::PaymentInProgress.because("the paywall's store is unavailable")
    }
}

/// It is never a verdict with terms: the payment was not tried, and its payer may have paid for this call before.
impl From<Denial> for Refusal {
    fn from(denial: Denial) -> Self {
        let refusal = Code::RateLimited.because(format!("`limits.failedPayments` is reached, and {denial}"));
        match denial {
            Denial::Payer(wait) | Denial::Group(wait) | Denial::Copy(wait) => refusal.with_retry_after(wait),
            Denial::Balance | Denial::Allowance | Denial::Signature | Denial::Nonce => refusal,
        }
    }
}

/// Causes quote other servers, and end up in a header, a log line and a database column.
fn one_line(cause: impl Display) -> String {
    bursar_wire::one_line(&cause.to_string(), 240)
}

/// In a reason, what follows this is for the operator alone.
const DETAIL_MARK: &str = "; detail: ";

/// A reason, from a cause that the buyer may be told and a detail that they may not.
pub fn with_detail(cause: &str, detail: Option<&str>) -> String {
    let detail = detail.map(|detail| format!("{DETAIL_MARK}{}", bursar_wire::one_line(detail, 480)));
    one_line(cause) + &detail.unwrap_or_default()
}

/// The cause and the detail of a reason.
pub fn split_detail(reason: &str) -> (&str, Option<&str>) {
    reason.split_once(DETAIL_MARK).map_or((reason, None), |(cause, detail)| (cause, Some(detail)))
}

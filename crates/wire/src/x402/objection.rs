//! A facilitator's answer that is not an approval, in any shape, and whose fault it is.

use http::StatusCode;
use serde_json::Value;

use crate::json::{self, DEFAULT_DEPTH};

/// Codes that are about the seller's account with the facilitator.
const ACCOUNT_CODES: [&str; 3] = ["payment_method_required", "unauthorized", "request_blocked_by_location"];
/// Parts of the codes by which a facilitator says that it could not find out, or could not finish.
const PASSING_PHRASES: [&str; 14] = [
    "unexpected_",
    "unknown_error",
    "failed_to_check_",
    "failed_to_get_",
    "failed_to_verify_",
    "failed_to_execute_",
    "verification_failed",
    "read_failed",
    "node_failure",
    "timed_out",
    "rate_limit",
    "internal_server_error",
    "service_unavailable",
    "settlement_pending",
];
/// Parts of the codes that are about the payer, or about what the payer signed.
const PAYER_PHRASES: [&str; 12] = [
    "insufficient_funds",
    "insufficient_balance",
    "signature",
    "smart_wallet",
    "kyt",
    "self_send",
    "valid_after",
    "valid_before",
    "deadline",
    "expired",
    "invalid_nonce",
    "duplicate_settlement",
];
const PAYEE_PHRASES: [&str; 6] = ["payee", "payto", "pay_to", "recipient", "receiver", "to_address"];

/// What a facilitator said in place of an approval. The text is its own, and is neither bounded nor escaped.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Objection {
    /// Its `invalidReason`, `errorReason` or `errorType`, or empty.
    pub code: String,
    /// Its sentence, or the whole body if that is not JSON, or empty.
    pub message: String,
    status: StatusCode,
    /// Whether the body has the form that x402 gives a refusal.
    is_x402: bool,
}

/// What an [`Objection`] is about.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cause {
    /// The authorization has been used.
    NonceUsed,
    /// The payer's allowance for Permit2 is too low.
    Allowance,
    /// Something else of the payer's: their funds, their signature or their standing.
    Payer,
    /// The payment is refused for a reason that does not say whose fault that is.
    Unexplained,
    /// The facilitator does not serve the payee.
    Payee,
    /// The amount is below the facilitator's minimum.
    AmountTooLow,
    /// The seller's `bazaar` extension is invalid.
    Listing,
    /// The seller's credential or billing.
    Account,
    /// A limit of Bursar's facilitator, which other callers may have reached. It works, and can be asked again.
    Limit,
    /// The facilitator has failed, or cannot be understood. This says nothing about the payment.
    Passing,
}

impl Objection {
    /// How Bursar's facilitator begins the message of a request that a limit refuses. x402 has no code for that.
    pub const LIMIT_PREFIX: &str = "the limit `";

    /// Reads any answer of `/verify`, `/settle` or `/supported`.
    pub fn read(status: StatusCode, body: &[u8]) -> Self {
        let Ok(said) = json::parse(body, DEFAULT_DEPTH) else {
            return Self { code: String::new(), message: String::from_utf8_lossy(body).into(), status, is_x402: false };
        };
        let first = |places: &[&str]| {
            let mut texts = places.iter().filter_map(|place| said.pointer(place).and_then(Value::as_str));
            texts.find(|text| !text.is_empty()).unwrap_or_default().to_owned()
        };
        Self {
            code: first(&["/invalidReason", "/errorReason", "/errorType", "/error/code"]),
            message: first(&[
                "/invalidMessage",
                "/errorMessage",
                "/error/message",
                "/message",
                "/error",
                "/detail",
                "",
            ]),
            status,
            is_x402: said["isValid"] == false || said["success"] == false,
        }
    }

    /// Whose fault it is, in whichever facilitator's words.
    pub fn cause(&self) -> Cause {
        let (code, message) = (self.code.to_ascii_lowercase(), self.message.to_ascii_lowercase());
        let status = self.status.as_u16();
        // A facilitator may forbid one payer, which says nothing of the seller's account.
        let is_turned_away = matches!(status, 402 | 403) && !self.is_x402 && !code.contains("kyt");
        if status == 401 || is_turned_away || ACCOUNT_CODES.contains(&code.as_str()) {
            return Cause::Account;
        }
        if status == 503 && self.is_x402 && message.starts_with(Self::LIMIT_PREFIX) {
            return Cause::Limit;
        }
        if matches!(status, 429 | 502..) || has_any(&code, &PASSING_PHRASES) || status >= 500 && !self.is_x402 {
            return Cause::Passing;
        }
        // The sentence of any other body may be a proxy's, so only its code is read.
        let texts = [code.as_str(), if self.is_x402 { &message } else { "" }];
        match code.as_str() {
            "invalid_bazaar_extension" => Cause::Listing,
            code if has_any(code, &["amount_too_low", "amount_too_small", "minimum"]) => Cause::AmountTooLow,
            _ if texts.into_iter().any(says_nonce_used) => Cause::NonceUsed,
            code if code.ends_with("allowance_required") => Cause::Allowance,
            _ if texts.into_iter().any(|text| has_any(text, &PAYEE_PHRASES)) => Cause::Payee,
            code if has_any(code, &PAYER_PHRASES) => Cause::Payer,
            _ if self.is_x402 && status < 500 && !matches!(status, 402 | 403) => Cause::Unexplained,
            _ => Cause::Passing,
        }
    }
}

fn has_any(text: &str, phrases: &[&str]) -> bool {
    phrases.iter().any(|phrase| text.contains(phrase))
}

fn says_nonce_used(text: &str) -> bool {
    let has_word = |word| text.split(|letter: char| !letter.is_ascii_alphabetic()).any(|each| each == word);
    (has_word("nonce") || has_word("authorization")) && has_word("used")
}

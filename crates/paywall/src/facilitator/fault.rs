//! Why a facilitator gave no approval: in full for the operator, and in part for the buyer.

use bursar_wire::one_line;
use bursar_wire::x402::{Cause, Objection};
use http::StatusCode;

use crate::refusal::{Code, Refusal};

const MAX_QUOTED_CHARS: usize = 300;

#[derive(Clone, Debug)]
pub struct Fault {
    pub cause: Cause,
    /// For the operator alone, since it may name an address or tell of the seller's account.
    pub detail: String,
    /// What a buyer may be told: a verdict on their payment, or the limit that was reached.
    pub for_buyer: Option<String>,
}

impl Fault {
    /// The fault in an answer for `path`. It quotes none of the `secrets`, which a facilitator may have echoed.
    pub fn in_answer(path: &str, status: StatusCode, body: &[u8], secrets: &[&str]) -> Self {
        let objection = Objection::read(status, body);
        let (cause, words) = (objection.cause(), quote(&format!("{} {}", objection.code, objection.message), secrets));
        let mut detail = match words.as_str() {
            "" => format!("it answered {status} for /{path}"),
            words => format!("it answered {status} for /{path}: {words}"),
        };
        match cause {
            Cause::Account if matches!(status.as_u16(), 401 | 403) => {
                detail += "; check `headers`, `cdp` or `backendAuth`";
            }
            Cause::AmountTooLow => detail += "; set `facilitator.minAmount` to its minimum",
            Cause::Passing if status.is_success() && words.is_empty() => detail += ", without what x402 defines",
            _ => {}
        }
        let is_verdict = matches!(cause, Cause::NonceUsed | Cause::Allowance | Cause::Payer | Cause::Unexplained);
        let verdict = || format!("the facilitator says {}", if words.is_empty() { "no" } else { &words });
        Self { cause, detail, for_buyer: is_verdict.then(verdict) }
    }

    /// No answer could be read.
    pub fn passing(detail: impl ToString) -> Self {
        Self { cause: Cause::Passing, detail: detail.to_string(), for_buyer: None }
    }

    pub fn at_limit(limit: &str) -> Self {
        Self { for_buyer: Some(limit.into()), ..Self::passing(limit) }
    }

    /// Whether the facilitator names something of the payer's as the reason.
    pub fn blames_payer(&self) -> bool {
        matches!(self.cause, Cause::NonceUsed | Cause::Allowance | Cause::Payer)
    }

    /// The answer to a payment that was not verified. Unless it is a verdict, a new payment would not help.
    pub fn refusal(&self) -> Refusal {
        let (code, otherwise) = match self.cause {
            Cause::NonceUsed => (Code::Replay, ""),
            Cause::Allowance => (Code::AllowanceNeeded, ""),
            Cause::Payer | Cause::Unexplained => (Code::PaymentRejected, ""),
            Cause::Payee => (Code::Unavailable, "the facilitator refuses the seller's payee"),
            Cause::AmountTooLow => (Code::Unavailable, "the seller's price is below its facilitator's minimum"),
            Cause::Listing | Cause::Account | Cause::Limit | Cause::Passing => {
                (Code::Unavailable, "the facilitator cannot verify payments")
            }
        };
        let refusal = code.because(self.for_buyer.as_deref().unwrap_or(otherwise));
        Refusal { detail: self.for_buyer.is_none().then(|| self.detail.as_str().into()), ..refusal }
    }
}

/// A facilitator's text, fit for a log line. Some quote the whole call that reverted, with its signature.
pub fn quote(text: &str, secrets: &[&str]) -> String {
    let is_secret = |word: &&str| {
        let (is_signature, is_jwt) = (word.bytes().filter(u8::is_ascii_hexdigit).count() >= 60, word.contains("eyJ"));
        is_signature || is_jwt || secrets.iter().any(|secret| word.contains(secret))
    };
    let words: Vec<_> = text.split_whitespace().filter(|word| !is_secret(word)).take(MAX_QUOTED_CHARS).collect();
    one_line(&words.join(" "), MAX_QUOTED_CHARS)
}

//! What a vendor's answer to a payment amounts to. Nothing here does I/O.

use std::time::Duration;

use alloy_primitives::B256;
use bursar_edge::REFUSAL_HEADER;
use bursar_wire::mcp::{Ending, Reply, meta};
use bursar_wire::x402::{Settlement, Terms};
use bytes::Bytes;
use http::header::RETRY_AFTER;
use http::{HeaderMap, StatusCode};

use crate::memory::Bought;
use crate::refusal::quoted;

/// An answer that holds no result. None of these proves that no money moved.
pub struct Setback {
    pub kind: Kind,
    /// A sentence, less its full stop.
    pub reason: String,
    pub transaction: Option<B256>,
    pub retry_after: Duration,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// Not one byte left.
    NotSent,
    /// The vendor asks for the same payment again.
    Pending,
    /// The answer was lost, or the vendor is in passing trouble.
    Lost,
    /// A refusal or a second challenge, which the same payment would only meet again.
    Final,
}

impl Kind {
    pub fn because(self, reason: impl Into<String>) -> Setback {
        Setback { kind: self, reason: reason.into(), transaction: None, retry_after: Duration::ZERO }
    }
}

/// A tool's own error is a result too, and so is a request for more input.
pub fn hear(status: StatusCode, headers: &HeaderMap, body: &Bytes) -> Result<Bought, Setback> {
    let reply = Reply::parse(body).ok();
    let settlement = Settlement::reported(headers, reply.as_ref());
    let transaction = settlement.as_ref().and_then(Settlement::transaction_hash);
    let bought = |reply| Ok(Bought { reply, size_bytes: body.len(), transaction });
    let ending = reply.as_ref().map(Reply::ending).filter(|_| status.is_success());
    let reply = match (reply, ending) {
        (Some(reply), Some(Ending::Complete | Ending::InputRequired | Ending::Deferred)) => return bought(reply),
        (reply, _) => reply,
    };

    let refusal = reply.as_ref().and_then(|reply| reply.meta(meta::REFUSAL)).unwrap_or_default();
    let code = headers.get(REFUSAL_HEADER).and_then(|code| code.to_str().ok()).or(refusal["code"].as_str());
    let failed = settlement.filter(|settlement| !settlement.success);
    let challenge = reply.as_ref().and_then(|reply| Terms::in_reply(reply).transpose());
    let challenge = challenge.or_else(|| Terms::in_headers(headers).transpose());
    let reply = match reply {
        Some(reply)
            if ending == Some(Ending::ToolError) && code.is_none() && failed.is_none() && challenge.is_none() =>
        {
            return bought(reply);
        }
        reply => reply,
    };

    let passing = [StatusCode::REQUEST_TIMEOUT, StatusCode::TOO_MANY_REQUESTS].contains(&status);
    let kind = match code {
        Some("PAYMENT_IN_PROGRESS" | "SETTLEMENT_PENDING") => Kind::Pending,
        Some("UNAVAILABLE") => Kind::Lost,
        Some(_) => Kind::Final,
        None if failed.as_ref().is_some_and(Settlement::is_pending) => Kind::Pending,
        None if status.is_server_error() || passing => Kind::Lost,
        None => Kind::Final,
    };
    let of_settlement = || failed.and_then(|failed| failed.error_reason.or(failed.error_message));
    let words = match challenge {
        // Its text is the terms, which an agent is never shown.
        Some(terms) => of_settlement().or(terms.ok().and_then(|terms| terms.error)).or(Some("payment required".into())),
        None => reply.as_ref().and_then(Reply::text).or_else(of_settlement).or(code.map(str::to_owned)),
    };
    let reason = match words {
        Some(words) => format!("The vendor said \"{}\"", quoted(&words)),
        None => format!("The vendor answered {status} with no result"),
    };
    let seconds = headers.get(RETRY_AFTER).and_then(|seconds| seconds.to_str().ok()?.parse::<u32>().ok());
    let seconds = seconds.or_else(|| refusal["retryAfter"].as_u64()?.try_into().ok());
    let transaction = transaction.or_else(|| refusal["transaction"].as_str()?.parse().ok());
    Err(Setback { kind, reason, transaction, retry_after: Duration::from_secs(seconds.unwrap_or(0).into()) })
}

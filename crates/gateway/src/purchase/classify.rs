//! Classifies a vendor's answer to a paid request as a result or a kind of failure. Nothing here does I/O.

use std::time::Duration;

use alloy_primitives::B256;
use bursar_host::REFUSAL_HEADER;
use bursar_mcp::Quoter;
use bursar_mcp::plain::CHARGED_HEADER;
use bursar_wire::mcp::{Ending, Reply, meta};
use bursar_wire::x402::{Challenge, Settlement, header};
use bytes::Bytes;
use http::header::RETRY_AFTER;
use http::{HeaderMap, Response, StatusCode};

use crate::memory::{PaidResult, ReportedSettlement, ResultBody};

/// Why one send of a paid request brought no result. Once anything has been sent, no failure proves that no money
/// moved.
pub struct SendFailure {
    pub kind: FailureKind,
    /// A sentence without its full stop.
    pub reason: String,
    pub transaction: Option<B256>,
    pub retry_after: Duration,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FailureKind {
    /// Nothing was sent.
    NotSent,
    /// Settlement is pending or the vendor is busy, and it asks to be sent the same payment again.
    Pending,
    /// The answer was lost, or the vendor had a transient error.
    Lost,
    /// A refusal or a second challenge. Sending the same payment again would get the same answer.
    Final,
}

impl FailureKind {
    pub fn because(self, reason: impl Into<String>) -> SendFailure {
        SendFailure { kind: self, reason: reason.into(), transaction: None, retry_after: Duration::ZERO }
    }
}

/// The JSON-RPC errors that a client acts on: a header that does not match, a missing capability, another version, an
/// unknown method, bad parameters, and a URL for the user to visit.
const ABOUT_THE_CALL: [i64; 6] = [-32020, -32021, -32022, -32601, -32602, -32042];

/// The answer to a tool call. An error that is about the call is a result too, and so is a request for more input.
pub fn classify_reply(answer: &Response<Bytes>) -> Result<PaidResult, SendFailure> {
    let (status, headers, body) = (answer.status(), answer.headers(), answer.body());
    let quoter = Quoter::of(answer);
    let Ok(reply) = Reply::parse(body) else { return Err(read_failure(status, headers, body, None, &quoter).0) };
    let ending = Some(reply.ending()).filter(|_| status.is_success());
    if !matches!(ending, Some(Ending::Complete | Ending::InputRequired | Ending::Deferred)) {
        let (failure, is_about_payment) = read_failure(status, headers, body, Some(&reply), &quoter);
        let is_about_the_call = reply.error_code().is_some_and(|code| ABOUT_THE_CALL.contains(&code));
        if is_about_payment
            || !(ending == Some(Ending::ToolError) || (is_about_the_call && failure.kind == FailureKind::Final))
        {
            return Err(failure);
        }
    }
    let reported = reported_settlement(headers, Some(&reply));
    Ok(PaidResult { body: ResultBody::Mcp(status, reply), size_bytes: body.len(), reported })
}

/// Classifies an HTTP error in answer to a paid plain HTTP request. `Ok` means that it is about the request itself, as
/// a 404 is, and goes to the agent as the result.
pub fn classify_http_error(
    status: StatusCode,
    headers: &HeaderMap,
    body: &Bytes,
    quoter: &Quoter,
) -> Result<(), SendFailure> {
    let (failure, is_about_payment) = read_failure(status, headers, body, None, quoter);
    let is_for_the_gateway = [StatusCode::UNAUTHORIZED, StatusCode::PAYMENT_REQUIRED].contains(&status);
    let is_the_answer =
        failure.kind == FailureKind::Final || headers.get(CHARGED_HEADER).is_some_and(|it| it == "false");
    if is_about_payment || is_for_the_gateway || !is_the_answer { Err(failure) } else { Ok(()) }
}

pub fn reported_settlement(headers: &HeaderMap, reply: Option<&Reply>) -> ReportedSettlement {
    let Some(settlement) = Settlement::reported(headers, reply) else { return ReportedSettlement::default() };
    ReportedSettlement {
        transaction: settlement.transaction_hash(),
        units: settlement.amount.and_then(|units| units.parse().ok()),
    }
}

/// The failure that an unsuccessful answer describes, and whether the answer mentions the payment.
fn read_failure(
    status: StatusCode,
    headers: &HeaderMap,
    body: &Bytes,
    reply: Option<&Reply>,
    quoter: &Quoter,
) -> (SendFailure, bool) {
    let settlement = Settlement::reported(headers, reply);
    let transaction = settlement.as_ref().and_then(Settlement::transaction_hash);
    let failed = settlement.filter(|settlement| !settlement.success);
    let refusal = reply.and_then(|reply| reply.meta(meta::REFUSAL)).unwrap_or_default();
    let code = headers.get(REFUSAL_HEADER).and_then(|code| code.to_str().ok()).or(refusal["code"].as_str());
    // A 402's terms have an `error`, and so may also have been read as a reply.
    let in_body = reply.and_then(|reply| Challenge::in_reply(reply).transpose());
    let in_body = in_body.or_else(|| Challenge::in_402(&HeaderMap::new(), body).ok().map(Ok));
    let has_terms = in_body.is_some() || headers.contains_key(header::PAYMENT_REQUIRED);
    let is_about_payment = code.is_some() || failed.is_some() || has_terms;

    let is_transient = [StatusCode::REQUEST_TIMEOUT, StatusCode::TOO_MANY_REQUESTS].contains(&status);
    let kind = match code {
        Some("PAYMENT_IN_PROGRESS" | "SETTLEMENT_PENDING" | "RATE_LIMITED") => FailureKind::Pending,
        Some("UNAVAILABLE") => FailureKind::Lost,
        Some(_) => FailureKind::Final,
        None if failed.as_ref().is_some_and(Settlement::is_pending) => FailureKind::Pending,
        None if status.is_server_error() || is_transient => FailureKind::Lost,
        None => FailureKind::Final,
    };
    let in_reply = match in_body {
        // Its text is the terms, which an agent is never shown.
        Some(challenge) => challenge.ok().and_then(|challenge| challenge.terms.error),
        None => reply.and_then(Reply::text),
    };
    let of_settlement = failed.into_iter().flat_map(|failed| [failed.error_reason, failed.error_message]).flatten();
    let said = bursar_wire::reason(in_reply.into_iter().chain(of_settlement), headers, body);
    let reason = match said.as_deref().or(code).or(has_terms.then_some("payment required")) {
        Some(said) if is_about_payment || reply.is_some() => format!("The vendor said \"{}\"", quoter.quote(said)),
        Some(said) => format!("The vendor answered {status} and said \"{}\"", quoter.quote(said)),
        None => format!("The vendor answered {status} with no result"),
    };
    let seconds = headers.get(RETRY_AFTER).and_then(|seconds| seconds.to_str().ok()?.parse::<u32>().ok());
    let seconds = seconds.or_else(|| refusal["retryAfter"].as_u64()?.try_into().ok());
    let transaction = transaction.or_else(|| refusal["transaction"].as_str()?.parse().ok());
    let retry_after = Duration::from_secs(seconds.unwrap_or(0).into());
    (SendFailure { kind, reason, transaction, retry_after }, is_about_payment)
}

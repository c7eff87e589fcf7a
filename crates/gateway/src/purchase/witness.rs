//! Step 2: forward the call unpaid, and see for ourselves what the vendor asks.

use std::time::Duration;

use bursar_edge::{Answer, AnswerError, Crossing, SendError, body, body::ReadError};
use bursar_receipt::Refusal;
use bursar_wire::mcp::{Reply, meta};
use bursar_wire::x402::{Terms, header};
use bytes::Bytes;
use http::header::CONTENT_TYPE;
use http::{HeaderMap, HeaderValue, Response, StatusCode};

use super::Buyer;
use super::offers::unsupported;
use crate::ROLE;
use crate::call::Call;
use crate::line::Line;
use crate::refusal::unavailable;

/// Where a vendor states its terms, and so where it looks for the payment.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Binding {
    /// A 402 with `PAYMENT-REQUIRED`, answered with `PAYMENT-SIGNATURE`.
    Http,
    /// An `isError` result, answered with `_meta["x402/payment"]`.
    Mcp,
}

/// What the vendor made of the unpaid call.
pub enum Seen {
    /// It answered, with a result or an error that is the agent's to have.
    Free(Response<Bytes>),
    Priced(Witnessed),
}

/// Terms that came in the vendor's own answer to this call. Only this module makes them.
pub struct Witnessed {
    terms: Terms,
    binding: Binding,
}

impl Witnessed {
    pub fn terms(&self) -> &Terms {
        &self.terms
    }

    pub fn binding(&self) -> Binding {
        self.binding
    }
}

impl Buyer {
    pub(super) async fn witness(&self, call: &Call, line: &mut Line) -> Result<Seen, Refusal> {
        call.check()?;
        let (upstream, limits) = (&call.target.upstream, self.entry.limits());
        let request = upstream.request(&call.admitted, call.unpaid_body());
        let response = upstream.send(request, limits.upstream_idle(), &self.host).await.map_err(|error| {
            tracing::warn!(role = ROLE, target = call.target.name, %error, "cannot reach a vendor");
            unavailable(match error {
                SendError::NotSent(_) => "The vendor cannot be reached",
                SendError::MaybeSent(_) => "The vendor gave no answer, and may have run the call for free",
            })
        })?;
        match response.status() {
            StatusCode::PAYMENT_REQUIRED => {
                let terms = terms_in_headers(response.headers(), limits.payment_header.0);
                // The body means nothing, but the connection is reused only once it has been read.
                let _ = body::read_within(response.into_body(), 64 << 10, Duration::from_secs(1)).await;
                Ok(Seen::Priced(Witnessed { terms: terms?, binding: Binding::Http }))
            }
            // Passed on, it would send the agent for a new token when its own is not at fault.
            StatusCode::UNAUTHORIZED => {
                Err(unavailable("The vendor wants a credential: see the target's `backendAuth`"))
            }
            status if status.is_redirection() => Err(unavailable("The vendor redirects, which is never followed")),
            _ => {
                let mut answer = Answer::new(response, limits);
                let headers = std::mem::take(&mut answer.headers);
                let body = answer.response(|message| line.interim(message, &headers)).await;
                read(answer.status, &headers, body.map_err(|error| unavailable(&no_response(&error)))?)
            }
        }
    }
}

/// Why an answer held no response, naming the limit if one was passed.
pub fn no_response(error: &AnswerError) -> String {
    match error {
        AnswerError::Read(ReadError::TooLarge(bytes)) => {
            format!("The vendor's answer is over `limits.heldResult`, which is {bytes} bytes")
        }
        AnswerError::Read(ReadError::TimedOut(idle)) => {
            format!("The vendor was silent for `limits.upstreamIdle`, which is {idle:?}")
        }
        AnswerError::Malformed => "The vendor's stream is not JSON-RPC".into(),
        _ => "The vendor's answer broke off".into(),
    }
}

fn terms_in_headers(headers: &HeaderMap, limit_bytes: usize) -> Result<Terms, Refusal> {
    if headers.get(header::PAYMENT_REQUIRED).is_some_and(|terms| terms.len() > limit_bytes) {
        return Err(unsupported(format_args!("they are over `limits.paymentHeader`, which is {limit_bytes} bytes")));
    }
    Terms::in_headers(headers)
        .map_err(unsupported)?
        .ok_or_else(|| unsupported("its 402 has no PAYMENT-REQUIRED header"))
}

fn read(status: StatusCode, headers: &HeaderMap, mut body: Bytes) -> Result<Seen, Refusal> {
    let mut back = Crossing::Mcp.back(headers);
    match Reply::parse(&body) {
        Ok(reply) => {
            if let Some(terms) = Terms::in_reply(&reply).map_err(unsupported)? {
                if reply.meta("x402/error").is_some() {
                    return Err(unsupported("they are in Cloudflare's dialect, which takes another form of payment"));
                }
                return Ok(Seen::Priced(Witnessed { terms, binding: Binding::Mcp }));
            }
            // Only the gateway may tell an agent that it paid.
            if reply.meta(meta::PURCHASE).is_some() {
                body = reply.without_meta(meta::PURCHASE).to_bytes();
            }
            back.insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
        }
        // These are the client's to act on, whatever their body: a 404 tells it to open a new session.
        Err(_) if status.is_client_error() => {}
        Err(_) => return Err(unavailable(&format!("The vendor answered {status} with no JSON-RPC response"))),
    }
    let mut response = Response::new(body);
    (*response.status_mut(), *response.headers_mut()) = (status, back);
    Ok(Seen::Free(response))
}

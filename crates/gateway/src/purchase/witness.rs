//! Step 2: forward the call unpaid, and see for ourselves what the vendor asks.

use std::time::Duration;

use axum::body::Body;
use bursar_config::{ByteSize, Span};
use bursar_host::body::{self, ReadError};
use bursar_host::{Host, SendError, trace};
use bursar_mcp::client::{Client, reply_to_server};
use bursar_mcp::{Answer, AnswerError, Incoming, Limits, Upstream};
use bursar_receipt::Refusal;
use bursar_wire::mcp::{Ending, Reply, meta};
use bursar_wire::x402::{Challenge, header};
use bytes::Bytes;
use http::header::CONTENT_TYPE;
use http::{HeaderValue, Response, StatusCode};
use jiff::Timestamp;
use tokio::time::{Instant, timeout};

use super::answer::EARLIER;
use super::offers::unsupported;
use crate::ROLE;
use crate::call::Call;
use crate::config::Settings;
use crate::line::Line;
use crate::plain::Download;
use crate::refusal::unavailable;
use crate::screen::Screened;

pub const WANTS_CREDENTIAL: &str = "The vendor wants a credential: see the target's `backendAuth`";
const MAY_HAVE_RUN: &str = ", and it may have run the call for free";
/// Terms in a body may carry schemas and descriptions that no payment repeats.
const TERMS_BYTES: usize = 256 << 10;

/// What the vendor made of the unpaid call.
pub enum Seen {
    /// It gave a result, or asks for more input.
    Free(Response<Bytes>),
    /// It answered with an error that is the agent's to have.
    Declined(Response<Bytes>),
    /// Either, for a plain HTTP request.
    Download(Download),
    Priced(Witnessed),
}

/// Terms that came in the vendor's own answer to this call. Only this module makes them.
pub struct Witnessed {
    challenge: Challenge,
    at: Timestamp,
}

impl Witnessed {
    pub fn challenge(&self) -> &Challenge {
        &self.challenge
    }

    pub fn at(&self) -> Timestamp {
        self.at
    }
}

/// What the vendor sends ahead of its response goes to `line`, if there is one.
pub async fn witness(
    call: &Call,
    _: Screened,
    settings: &Settings,
    host: &Host,
    line: Option<&mut Line>,
) -> Result<Seen, Refusal> {
    let (limits, patience, started) = (settings.entry.limits(), settings.call_timeout, Instant::now());
    let (target, idle) = (&call.target, limits.upstream_idle());
    let priced = |challenge| Seen::Priced(Witnessed { challenge, at: host.clock.now() });
    let seeing = async {
        let response = target.upstream.send(call.unpaid_request(), idle, host).await.map_err(|error| {
            tracing::warn!(role = ROLE, target = target.name, %error, "cannot reach a vendor");
            match error {
                SendError::NotSent(_) => unavailable(not_reached(&target.upstream, host)),
                SendError::MaybeSent(_) => unavailable(&format!("{}{MAY_HAVE_RUN}", no_answer(started, idle))),
            }
        })?;
        match response.status() {
            StatusCode::PAYMENT_REQUIRED if target.is_paid_for() => read_402(response, limits).await.map(priced),
            // Passed on, it would send the agent for a new token when its own is not at fault.
            StatusCode::UNAUTHORIZED => Err(unavailable(WANTS_CREDENTIAL)),
            status if status.is_redirection() => Err(unavailable("The vendor redirects, which is never followed")),
            _ if call.errand().is_some() => Ok(Seen::Download(Download::new(response, target.header_filter, idle))),
            _ => {
                let answer = listen(response, call, limits, host, line).await;
                read_answer(answer.map_err(|error| unavailable(&no_response(&error)))?, call, priced)
            }
        }
    };
    let late =
        |_| Err(unavailable(&format!("The vendor had not answered within `callTimeout` ({patience}){MAY_HAVE_RUN}")));
    trace::call("witness", timeout(patience.0, seeing)).await.unwrap_or_else(late)
}

/// Reads the answer to a tool call up to its JSON-RPC response, which becomes the body.
pub(super) async fn listen(
    response: Response<Body>,
    call: &Call,
    limits: &Limits,
    host: &Host,
    mut line: Option<&mut Line>,
) -> Result<Response<Bytes>, AnswerError> {
    let mut answer = Answer::new(response, limits);
    let (headers, mut declined) = (std::mem::take(&mut answer.headers), 0);
    let body = loop {
        match (answer.next().await?, call.passage(), &mut line) {
            (Incoming::Response(body), ..) => break body,
            // The agent's reply could not find its way to a session of the gateway's own, and the vendor would wait.
            (Incoming::Request(request), Some(passage), _) if declined < MAX_DECLINED => {
                let client = Client::on_behalf_of(&call.admitted, &call.target.upstream, limits, host);
                client.notify(&passage.link, reply_to_server(&request)).await;
                declined += 1;
            }
            (Incoming::Request(_), Some(_), _) | (.., None) => {}
            (message, _, Some(line)) => line.interim(&message, &headers).await,
        }
    };
    let mut response = Response::new(body);
    (*response.status_mut(), *response.headers_mut()) = (answer.status, headers);
    Ok(response)
}

/// Why a request did not leave.
pub fn not_reached(upstream: &Upstream, host: &Host) -> &'static str {
    if upstream.lacks_token(host) {
        "The gateway has no token for this vendor; its operator should see the log, and may need `bursar login`"
    } else {
        "The vendor cannot be reached"
    }
}

/// Why a request that was sent at `started` got no answer at all.
pub(super) fn no_answer(started: Instant, idle: Duration) -> String {
    if started.elapsed() >= idle {
        no_response(&ReadError::TimedOut(idle).into())
    } else {
        "The connection to the vendor failed before it answered".into()
    }
}

/// Why an answer held no response, naming the limit if one was passed.
pub fn no_response(error: &AnswerError) -> String {
    match error {
        AnswerError::Read(ReadError::TooLarge(bytes)) => {
            format!("The vendor's answer is over `limits.heldResult` ({})", ByteSize(*bytes))
        }
        AnswerError::Read(ReadError::TimedOut(idle)) => {
            format!("The vendor was silent for `limits.upstreamIdle` ({})", Span(*idle))
        }
        AnswerError::TooDeep(depth) => format!("The vendor's answer nests deeper than `limits.jsonDepth` ({depth})"),
        AnswerError::Malformed => "The vendor's stream is not JSON-RPC".into(),
        _ => "The vendor's answer broke off".into(),
    }
}

/// Enough for the pings of a long call.
const MAX_DECLINED: usize = 1000;

async fn read_402(response: Response<Body>, limits: &Limits) -> Result<Challenge, Refusal> {
    let ((head, content), limit) = (response.into_parts(), limits.payment_header.0);
    let body = match head.headers.get(header::PAYMENT_REQUIRED) {
        Some(terms) if terms.len() > limit => {
            return Err(unsupported(format_args!("they are over `limits.paymentHeader`, which is {limit} bytes")));
        }
        // The body then means nothing, but the connection is reused only once it has been read.
        Some(_) => body::read_within(content, TERMS_BYTES, Duration::from_secs(1)).await.unwrap_or_default(),
        None => body::read_within(content, TERMS_BYTES, limits.request_timeout.0).await.map_err(unread_terms)?,
    };
    Challenge::in_402(&head.headers, &body).map_err(unsupported)
}

fn unread_terms(error: ReadError) -> Refusal {
    match error {
        ReadError::TooLarge(bytes) => unsupported(format_args!("they are over the limit of {}", ByteSize(bytes))),
        ReadError::TimedOut(time) => {
            unavailable(&format!("The vendor's terms took over `limits.requestTimeout` ({})", Span(time)))
        }
        ReadError::Broken(_) => unavailable(&no_response(&error.into())),
    }
}

fn read_answer(answer: Response<Bytes>, call: &Call, priced: impl Fn(Challenge) -> Seen) -> Result<Seen, Refusal> {
    let (mut head, mut body) = answer.into_parts();
    head.headers = call.target.header_filter.for_caller(&head.headers);
    let is_error = match Reply::parse(&body) {
        Ok(reply) => {
            let challenge = if call.target.is_paid_for() { Challenge::in_reply(&reply) } else { Ok(None) };
            if let Some(challenge) = challenge.map_err(unsupported)? {
                return Ok(priced(challenge));
            }
            let is_error =
                !head.status.is_success() || matches!(reply.ending(), Ending::ToolError | Ending::ProtocolError);
            // Only the gateway may tell an agent that it paid.
            if reply.meta(meta::PURCHASE).is_some() || reply.meta(EARLIER).is_some() {
                body = reply.without_meta(meta::PURCHASE).without_meta(EARLIER).to_bytes();
            }
            head.headers.insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
            is_error
        }
        // These are the client's to act on, whatever their body: a 404 tells it to open a new session.
        Err(_) if head.status.is_client_error() => true,
        Err(_) => return Err(unavailable(&format!("The vendor answered {} with no JSON-RPC response", head.status))),
    };
    let response = Response::from_parts(head, body);
    Ok(if is_error { Seen::Declined(response) } else { Seen::Free(response) })
}

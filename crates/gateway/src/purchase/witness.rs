//! Step 2: forward the call unpaid, and see for ourselves what the vendor asks.

use std::time::Duration;

use axum::body::Body;
use bursar_config::{ByteSize, Span};
use bursar_host::body::{self, ReadError};
use bursar_host::memory::{self, AnswerBuffer};
use bursar_host::{Host, SendError, trace};
use bursar_mcp::client::{Client, reply_to_server};
use bursar_mcp::{Answer, AnswerError, Incoming, Limits, Quoter, Unusable};
use bursar_receipt::Refusal;
use bursar_wire::mcp::{Ending, Reply, meta};
use bursar_wire::x402::{Challenge, header};
use bytes::Bytes;
use http::header::CONTENT_TYPE;
use http::{HeaderValue, Response, StatusCode};
use jiff::Timestamp;
use tokio::time::{Instant, timeout};

use super::offers::{unsupported, unsupported_saying};
use crate::ROLE;
use crate::agent_connection::AgentConnection;
use crate::call::AgentCall;
use crate::config::Settings;
use crate::http_api::{Download, mount, rewrite_links};
use crate::refusal::unavailable;
use crate::screen::Screened;
use crate::vendor_error::{WANTS_CREDENTIAL, no_answer, no_response, not_json_rpc, not_reached, saying};

const MAY_HAVE_RUN: &str = ", and it may have run the call for free";
/// The most that is read of the body of a 402. It is generous, since terms may carry schemas and descriptions that no
/// payment repeats.
const TERMS_BYTES: usize = 256 << 10;
/// How long a body is waited for when the head of its answer says all that is needed.
const OPTIONAL_BODY_WAIT: Duration = Duration::from_secs(1);
/// Parsed terms of this size are covered by the cost of any request.
const USUAL_TERMS_BYTES: usize = 16 << 10;
/// Terms are copied into the chosen offer, the proposal and the permit.
const TERMS_COPIES: usize = 4;
/// How many of a vendor's own requests the gateway answers during one call. It is enough for the pings of a long call.
const MAX_DECLINED: usize = 1000;

/// The vendor's answer to the unpaid call.
pub enum UnpaidAnswer {
    /// It gave a result, or asks for more input.
    Free(Response<Bytes>),
    /// It answered with an error that is passed on to the agent.
    Declined(Response<Bytes>),
    /// A result or an error, in answer to a plain HTTP request.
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

    fn new(challenge: Challenge, at: Timestamp) -> Result<Self, Refusal> {
        let unusual_bytes = challenge.terms.tree_bytes().saturating_sub(USUAL_TERMS_BYTES);
        let no_room = |cause| unavailable(&format!("There is no room for the vendor's terms: {cause}"));
        memory::charge(TERMS_COPIES * unusual_bytes).map_err(no_room)?;
        Ok(Self { challenge, at })
    }
}

/// Sends the call unpaid and reads the answer. Messages that come before the response, such as progress, go to
/// `connection` if there is one.
pub async fn witness(
    call: &AgentCall,
    _: Screened,
    settings: &Settings,
    host: &Host,
    connection: Option<&mut AgentConnection>,
) -> Result<UnpaidAnswer, Refusal> {
    let (limits, time_limit, started) = (settings.entry.limits(), settings.call_timeout, Instant::now());
    let (target, idle) = (&call.target, limits.upstream_idle());
    let priced = |challenge| Witnessed::new(challenge, host.clock.now()).map(UnpaidAnswer::Priced);
    let witnessing = async {
        let response = target.upstream.send(call.unpaid_request(), idle, host).await.map_err(|error| {
            if host.should_log(&("unreachable", target.upstream.url().as_str())) {
                tracing::warn!(role = ROLE, target = target.name, %error, "cannot reach a vendor");
            }
            match error {
                SendError::NotSent(_) => unavailable(not_reached(&target.upstream, host)),
                SendError::MaybeSent(_) => unavailable(&format!("{}{MAY_HAVE_RUN}", no_answer(started, idle))),
            }
        })?;
        let is_plain = call.api_request().is_some();
        match (response.status(), Unusable::of(&response)) {
            // A 401 is not passed on: the agent would fetch a new token, when the gateway's credential is at fault.
            (StatusCode::UNAUTHORIZED, _) => {
                Err(unavailable(&saying(WANTS_CREDENTIAL.into(), read_reason(response).await)))
            }
            (StatusCode::PAYMENT_REQUIRED, _) if target.is_paid_for() => {
                read_402(response, limits).await.and_then(priced)
            }
            (status, _) if is_plain && (!status.is_redirection() || mount(target).can_follow(&response)) => {
                let response = rewrite_links(response, target, host);
                Ok(UnpaidAnswer::Download(Download::new(response, target.header_filter, idle)))
            }
            (_, Some(unusable)) => Err(unavailable(&format!("The vendor {unusable}"))),
            _ => {
                let answer = read_tool_answer(response, call, limits, host, connection).await;
                read_answer(answer.map_err(|error| unavailable(&no_response(&error)))?, call, priced)
            }
        }
    };
    let late =
        |_| Err(unavailable(&format!("The vendor had not answered within `callTimeout` ({time_limit}){MAY_HAVE_RUN}")));
    trace::call("witness", timeout(time_limit.0, witnessing)).await.unwrap_or_else(late)
}

/// Reads the answer to a tool call up to its JSON-RPC response, which becomes the body.
pub(super) async fn read_tool_answer(
    response: Response<Body>,
    call: &AgentCall,
    limits: &Limits,
    host: &Host,
    mut connection: Option<&mut AgentConnection>,
) -> Result<Response<Bytes>, AnswerError> {
    let (quoter, mut answer) = (Quoter::of(&response), Answer::new(response, limits));
    let (headers, mut declined) = (std::mem::take(&mut answer.headers), 0);
    let body = loop {
        match (answer.next().await?, call.own_connection(), &mut connection) {
            (Incoming::Response(body), ..) => break body,
            // The gateway answers the vendor's request itself. The agent's reply could not be routed to the gateway's
            // own session, so the vendor would wait for ever.
            (Incoming::Request(request), Some(own_connection), _) if declined < MAX_DECLINED => {
                let client = Client::on_behalf_of(&call.admitted, &call.target.upstream, limits, host);
                client.notify(&own_connection.connection, reply_to_server(&request)).await;
                declined += 1;
            }
            (Incoming::Request(_), Some(_), _) | (.., None) => {}
            (message, _, Some(connection)) => connection.interim(&message, &headers).await,
        }
    };
    let mut response = Response::new(body);
    (*response.status_mut(), *response.headers_mut()) = (answer.status, headers);
    response.extensions_mut().insert(quoter);
    Ok(response)
}

/// The terms in an answer whose status is 402.
pub async fn read_402(response: Response<Body>, limits: &Limits) -> Result<Challenge, Refusal> {
    // The result would come in the same encoding, after the money had moved.
    if let Some(unusable) = Unusable::of(&response) {
        return Err(unsupported(format_args!("it {unusable}")));
    }
    let (quoter, (head, content), limit) = (Quoter::of(&response), response.into_parts(), limits.payment_header.0);
    let body = match head.headers.get(header::PAYMENT_REQUIRED).filter(|terms| terms.len() <= limit) {
        // With terms in the header the body is not needed, so one that is slow or long does not stop the purchase.
        Some(_) => match read_terms(content, OPTIONAL_BODY_WAIT).await {
            Err(error) if error.is_corrupt() => return Err(unread_terms(error)),
            body => body.unwrap_or_default(),
        },
        None => read_terms(content, limits.request_timeout.0).await.map_err(unread_terms)?,
    };
    Challenge::in_402_within(&head.headers, &body, limit)
        .map_err(|why| unsupported_saying(quoter.hide(&why.to_string()), quoter.reason(&head.headers, &body)))
}

/// What an error says, of which nothing else is needed.
async fn read_reason(response: Response<Body>) -> Option<String> {
    let (quoter, (head, content)) = (Quoter::of(&response), response.into_parts());
    quoter.reason(&head.headers, &read_terms(content, OPTIONAL_BODY_WAIT).await.unwrap_or_default())
}

async fn read_terms(content: Body, within: Duration) -> Result<Bytes, ReadError> {
    let mut buffer = AnswerBuffer::until_dropped();
    let reading = body::read_answer(content, TERMS_BYTES, Duration::MAX, &mut buffer);
    timeout(within, reading).await.map_err(|_| ReadError::TimedOut(within))?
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

fn read_answer(
    answer: Response<Bytes>,
    call: &AgentCall,
    priced: impl Fn(Challenge) -> Result<UnpaidAnswer, Refusal>,
) -> Result<UnpaidAnswer, Refusal> {
    let reply = Reply::parse(answer.body());
    // A 4xx is passed on whatever its body, since the client may act on it: a 404 tells it to open a new session.
    if reply.is_err() && !answer.status().is_client_error() {
        return Err(unavailable(&not_json_rpc(&answer)));
    }
    let (mut head, mut body) = answer.into_parts();
    let unfiltered = std::mem::take(&mut head.headers);
    head.headers = call.target.header_filter.for_caller(&unfiltered);
    let is_error = match reply {
        Ok(reply) => {
            let has_failed = matches!(reply.ending(), Ending::ToolError | Ending::ProtocolError);
            if has_failed
                && call.target.is_paid_for()
                && let Some(challenge) = Challenge::in_answer(&unfiltered, &reply).map_err(unsupported)?
            {
                return priced(challenge);
            }
            let is_error = has_failed || !head.status.is_success();
            // Only the gateway may tell an agent that it paid.
            let own = [meta::PURCHASE, meta::EARLIER];
            if own.iter().any(|key| reply.may_have_meta(key) || reply.may_have_error_data(key)) {
                body = own.iter().fold(reply, |reply, key| reply.without_meta(key).without_error_data(key)).to_bytes();
            }
            head.headers.insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
            is_error
        }
        Err(_) => true,
    };
    let response = Response::from_parts(head, body);
    Ok(if is_error { UnpaidAnswer::Declined(response) } else { UnpaidAnswer::Free(response) })
}

//! Running a priced tool. Its result comes back to the paywall, and cannot reach the buyer by another route.

use std::time::Duration;

use bursar_host::{memory, trace};
use bursar_mcp::client::random_id;
use bursar_mcp::{Answer, AnswerError, HeaderFilter, Incoming, Responder, stdio, traceparent, without_tasks};
use bursar_wire::mcp::{Ending, Reply, SESSION_HEADER, cancellation, meta};
use bytes::Bytes;
use http::{HeaderMap, Response, StatusCode};
use tokio::time::{Instant, sleep};

use crate::call::message_of;
use crate::claim::{Claim, Flow};
use crate::customer::{sale_headers, sale_meta};
use crate::progress;
use crate::request::BuyerRequest;
use crate::run::{self, Failure, Run};
use crate::server::McpServer;

pub const CANCELLED: &str = "the buyer cancelled the call";

/// How long a result that is paid for may still come, once its call has been cancelled.
const CANCELLATION_GRACE: Duration = Duration::from_secs(5);

/// The run ends early when `time_limit` resolves, with a sentence that names the limit.
pub async fn run(
    request: &BuyerRequest,
    server: &McpServer,
    claim: &Claim,
    time_limit: impl Future<Output = String>,
    responder: &mut Responder,
) -> Run {
    let (id, flow) = (random_id(&request.seller.host), claim.order.flow);
    let run = tokio::select! {
        biased;
        run = trace::call("tool", exchange(request, server, &id, claim, responder)) => run,
        cause = time_limit => {
            // In a session, closing the connection does not stop the work.
            if request.admitted.headers.contains_key(SESSION_HEADER) && !request.is_cancelled() {
                cancel_upstream(request, server, &id);
            }
            Run::CutOff(cause)
        }
        () = follow_cancellation(request, server, &id, flow) => Run::CutOff(CANCELLED.into()),
    };
    if matches!(run, Run::CutOff(_)) && request.is_cancelled() { Run::CutOff(CANCELLED.into()) } else { run }
}

/// Under a failing status only a JSON-RPC error passes, since any other body might be the result.
pub fn classify_answer(
    status: StatusCode,
    headers: HeaderMap,
    reply: Result<Reply, String>,
    request: &BuyerRequest,
    flow: Flow,
) -> Run {
    const INVALID_REQUEST: i32 = -32600;
    let said = || format!("the upstream answered {status}");
    let unusable = |cause| Run::CutOff(format!("the upstream's answer is unusable: {cause}"));
    let reply = match (status.as_u16(), reply) {
        (200..300, Ok(reply)) => match reply.ending() {
            Ending::Deferred => {
                return Run::CutOff("the upstream put its result off, and a priced call cannot become a task".into());
            }
            Ending::ProtocolError if reply.error_code() == Some(stdio::ANSWER_LOST.into()) => {
                return unusable(reply.text().unwrap_or_default());
            }
            _ => reply,
        },
        (200..300, Err(cause)) => return unusable(cause),
        // The caller would think that these redirects and challenges came from the paywall itself.
        (..400 | 401 | 402, _) => return Run::Down(said()),
        // A proxy has stopped waiting (524 is Cloudflare's), and the tool behind it may well run to its end.
        (504 | 524, _) => return Run::CutOff(said()),
        (_, Ok(reply)) if reply.ending() == Ending::ProtocolError => reply,
        // A 404 is how a client learns that its session has ended.
        (..500, _) => Reply::error(&request.id, INVALID_REQUEST, &said()),
        _ => return Run::Down(said()),
    };
    let (ending, mut response) = (reply.ending(), Response::new(reply));
    (*response.status_mut(), *response.headers_mut()) = (status, headers);
    let answer = run::Answer::Mcp(response.into());
    let reason = match (ending, flow) {
        (Ending::Complete, _) | (Ending::InputRequired, Flow::First) => return Run::Succeeded(answer),
        (Ending::InputRequired, Flow::Last) => "the tool asked for input",
        _ => "the tool answered with an error",
    };
    Run::Failed(Failure { answer, reason: reason.into(), may_repeat: true })
}

/// Passes the buyer's cancellation on, and returns when it is no longer worth waiting for a result.
async fn follow_cancellation(request: &BuyerRequest, server: &McpServer, id: &str, flow: Flow) {
    request.cancellation.token().cancelled().await;
    if request.is_cancelled() {
        cancel_upstream(request, server, id);
        if flow == Flow::First {
            return sleep(CANCELLATION_GRACE).await;
        }
    }
    // An unpaid call keeps its deadline, or cancelling would get the work free from a server that takes no notice.
    std::future::pending().await
}

fn cancel_upstream(request: &BuyerRequest, server: &McpServer, id: &str) {
    let (upstream, host) = (server.upstream.clone(), request.seller.host.clone());
    let mut outbound = upstream.request(&request.admitted, cancellation(&id.into()).to_string().into());
    // It goes in the call's session, without the headers that describe the call itself.
    let repeats = |name: &str| ["mcp-method", "mcp-name"].contains(&name) || name.starts_with("mcp-param-");
    for name in request.admitted.headers.keys().filter(|name| repeats(name.as_str())) {
        outbound.headers_mut().remove(name);
    }
    request.seller.host.tasks.detach(async move { upstream.send(outbound, CANCELLATION_GRACE, &host).await.is_ok() });
}

async fn exchange(
    request: &BuyerRequest,
    server: &McpServer,
    id: &str,
    claim: &Claim,
    responder: &mut Responder,
) -> Run {
    let (upstream, limits) = (&server.upstream, request.seller.settings.entry.limits());
    let (mut outbound, asked) = (upstream.request(&request.admitted, outgoing(request, id, claim)), Instant::now());
    outbound.headers_mut().extend(sale_headers(claim));
    memory::expect_paid_answer();
    let sent = upstream.send(outbound, limits.upstream_idle(), &request.seller.host).await;
    request.seller.note_upstream(&server.name, sent.as_ref().ok().map(Response::status));
    let mut answer = match sent {
        Ok(answer) => {
            let answer = bursar_host::decode_paid(answer);
            upstream.log_if_unusable(&answer, &request.seller.host);
            Answer::new(answer, limits)
        }
        Err(error) => {
            tracing::warn!(upstream = upstream.url().site(), %error, "cannot run a priced tool");
            return Run::unanswered(&error, asked, limits);
        }
    };
    let headers = HeaderFilter::Mcp.for_caller(&answer.headers);
    responder.stream_headers().extend(headers.clone());
    let shows_progress_text = request.price().is_some_and(|price| price.shows_progress_text);
    let reply = relay(&mut answer, claim.order.flow, shows_progress_text, responder).await;
    let reply = reply.and_then(|reply| AnswerError::check_depth(reply, limits));
    let parse = |reply| Reply::parse(&reply).map_err(|_| "it is not a JSON-RPC response".into());
    classify_answer(
        answer.status,
        headers,
        reply.map_err(|error| error.to_string()).and_then(parse),
        request,
        claim.order.flow,
    )
}

/// Passes on what may come before the response, and returns that.
async fn relay(
    answer: &mut Answer,
    flow: Flow,
    shows_progress_text: bool,
    responder: &mut Responder,
) -> Result<Bytes, AnswerError> {
    loop {
        match (answer.next().await?, flow) {
            (Incoming::Response(response), _) => return Ok(response),
            // A log message may hold part of the result.
            (Incoming::Notification(_), Flow::Last) => {}
            (Incoming::Progress(notification), Flow::Last) if !shows_progress_text => {
                progress::without_text(&notification).iter().for_each(|bare| responder.interim(bare));
            }
            (message, Flow::Last) => responder.interim(message.bytes()),
            // The stream is paid for, and no settlement waits behind it.
            (message, Flow::First) => {
                responder.wait_for_room().await;
                responder.interim(message.bytes());
            }
        }
    }
}

/// The call with its sale in place of its payment, and without the members that would let the upstream turn it into a task.
fn outgoing(request: &BuyerRequest, id: &str, claim: &Claim) -> Bytes {
    let message = message_of(&request.admitted).edit().with_id(&id.into()).with_meta(meta::SALE, &sale_meta(claim));
    traceparent::into_meta(message.without_meta(meta::PAYMENT).with_params(without_tasks)).finish()
}

//! Running a priced tool, so that its result comes back here and by no other way.

use std::time::Duration;

use bursar_host::{SendError, trace};
use bursar_mcp::client::random_id;
use bursar_mcp::{Answer, AnswerError, HeaderFilter, Incoming, Responder, stdio, traceparent, without_tasks};
use bursar_wire::mcp::{Ending, Reply, SESSION_HEADER, cancellation, meta};
use bytes::Bytes;
use http::{HeaderMap, Response, StatusCode};
use tokio::time::{Instant, sleep};

use crate::call::Call;
use crate::claim::Flow;
use crate::progress;

pub const CANCELLED: &str = "the buyer cancelled the call";

/// How long a result that is paid for may still come, once its call has been cancelled.
const LAST_CHANCE: Duration = Duration::from_secs(5);

/// What came of a call to the upstream.
pub enum Run {
    /// A result, an error or a request for input.
    Answered(Box<Response<Reply>>),
    /// The upstream did not take the call.
    Down(String),
    /// The tool may have run, and left nothing that can be sold.
    CutOff(String),
}

/// `overrun` ends the run, and says which limit was reached.
pub async fn run(call: &Call, flow: Flow, overrun: impl Future<Output = String>, responder: &mut Responder) -> Run {
    let id = random_id(&call.shop.host);
    let run = tokio::select! {
        biased;
        run = trace::call("tool", exchange(call, &id, flow, responder)) => run,
        cause = overrun => {
            // In a session, closing the connection does not stop the work.
            if call.admitted.headers.contains_key(SESSION_HEADER) && !call.is_withdrawn() {
                withdraw(call, &id);
            }
            Run::CutOff(cause)
        }
        () = follow_cancellation(call, &id, flow) => Run::CutOff(CANCELLED.into()),
    };
    if matches!(run, Run::CutOff(_)) && call.is_withdrawn() { Run::CutOff(CANCELLED.into()) } else { run }
}

/// Under a failing status only a JSON-RPC error passes, since any other body might be the result.
pub fn judge(status: StatusCode, headers: HeaderMap, reply: Result<Reply, String>, call: &Call) -> Run {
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
        // The caller would take these for a demand of the paywall's own.
        (..400 | 401 | 402, _) => return Run::Down(said()),
        // A proxy has stopped waiting (524 is Cloudflare's), and the tool behind it may well run to its end.
        (504 | 524, _) => return Run::CutOff(said()),
        (_, Ok(reply)) if reply.ending() == Ending::ProtocolError => reply,
        // A 404 is how a client learns that its session has ended.
        (..500, _) => Reply::error(&call.id, INVALID_REQUEST, &said()),
        _ => return Run::Down(said()),
    };
    let mut answer = Response::new(reply);
    (*answer.status_mut(), *answer.headers_mut()) = (status, headers);
    Run::Answered(Box::new(answer))
}

/// Passes the buyer's cancellation on, and returns when it is no longer worth waiting for a result.
async fn follow_cancellation(call: &Call, id: &str, flow: Flow) {
    call.cancellation.token().cancelled().await;
    if call.is_withdrawn() {
        withdraw(call, id);
        if flow == Flow::First {
            return sleep(LAST_CHANCE).await;
        }
    }
    // An unpaid call keeps its deadline, or cancelling would get the work free from a server that takes no notice.
    std::future::pending().await
}

fn withdraw(call: &Call, id: &str) {
    let (upstream, host) = (call.shop.settings.upstream.clone(), call.shop.host.clone());
    let request = call.beside(cancellation(&id.into()).to_string().into());
    call.shop.host.tasks.detach(async move { upstream.send(request, LAST_CHANCE, &host).await.is_ok() });
}

async fn exchange(call: &Call, id: &str, flow: Flow, responder: &mut Responder) -> Run {
    let (upstream, limits) = (&call.shop.settings.upstream, call.shop.settings.entry.limits());
    let (request, asked) = (upstream.request(&call.admitted, outgoing(call, id)), Instant::now());
    let mut answer = match upstream.send(request, limits.upstream_idle(), &call.shop.host).await {
        Ok(answer) => Answer::new(answer, limits),
        Err(error) => {
            tracing::warn!(upstream = upstream.url().site(), %error, "cannot run a priced tool");
            return match error {
                SendError::NotSent(_) => Run::Down("the upstream cannot be reached".into()),
                SendError::MaybeSent(_) if asked.elapsed() >= limits.upstream_idle() => {
                    Run::CutOff(format!("the upstream was silent for `limits.upstreamIdle` ({})", limits.upstream_idle))
                }
                SendError::MaybeSent(_) => Run::CutOff("the upstream gave no answer".into()),
            };
        }
    };
    let headers = HeaderFilter::Mcp.for_caller(&answer.headers);
    responder.stream_headers().extend(headers.clone());
    let shows_progress_text = call.quote.as_ref().is_ok_and(|quote| quote.price.shows_progress_text);
    let reply = relay(&mut answer, flow, shows_progress_text, responder).await;
    let reply = reply.and_then(|reply| AnswerError::check_depth(reply, limits));
    let parse = |reply| Reply::parse(&reply).map_err(|_| "it is not a JSON-RPC response".into());
    judge(answer.status, headers, reply.map_err(|error| error.to_string()).and_then(parse), call)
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

/// The call without its payment or any leave to become a task.
fn outgoing(call: &Call, id: &str) -> Bytes {
    let call = call.message().edit().with_id(&id.into());
    traceparent::into_meta(call.without_meta(meta::PAYMENT).with_params(without_tasks)).finish()
}

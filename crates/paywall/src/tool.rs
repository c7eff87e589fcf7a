//! Running a priced tool, so that its result comes back here and by no other way.

use std::time::Duration;

use alloy_primitives::hex;
use bursar_edge::{Answer, Crossing, Incoming, Responder, SendError, trace};
use bursar_wire::json::Object;
use bursar_wire::mcp::{Ending, Reply, meta};
use bytes::Bytes;
use http::{Response, StatusCode};
use serde_json::{Value, json};
use tokio::time::{sleep, timeout};

use crate::call::Call;
use crate::claim::Flow;

pub const CANCELLED: &str = "the buyer cancelled the call";

/// How long a result that is paid for may still come, once its call has been cancelled.
const LAST_CHANCE: Duration = Duration::from_secs(5);
const TASKS_EXTENSION: &str = "io.modelcontextprotocol/tasks";

/// What came of a call to the upstream.
pub enum Run {
    /// A result, an error or a request for input.
    Answered(Box<Response<Reply>>),
    /// The upstream did not take the call.
    Down(String),
    /// The tool may have run, and left nothing that can be sold.
    CutOff(String),
}

pub async fn run(call: &Call, flow: Flow, limit: Option<Duration>, responder: &mut Responder) -> Run {
    // Nobody can guess it. A server with sessions routes a response by its id, and would hand the result to a free
    // request that had the same one.
    let id = Value::from(hex::encode(call.shop.host.entropy.bytes::<16>()));
    let exchange = trace::call("tool", exchange(call, &id, flow, responder));
    let run = tokio::select! {
        biased;
        run = timeout(limit.unwrap_or(Duration::MAX), exchange) => run,
        () = follow_cancellation(call, &id, flow) => return Run::CutOff(CANCELLED.into()),
    };
    match run {
        Ok(Run::CutOff(_)) | Err(_) if call.is_withdrawn() => Run::CutOff(CANCELLED.into()),
        Ok(run) => run,
        Err(_) => {
            // In a session, closing the connection does not stop the work.
            if call.admitted.headers.contains_key("mcp-session-id") {
                withdraw(call, &id);
            }
            Run::CutOff(format!("the tool did not finish in the {:?} that it had", limit.unwrap_or_default()))
        }
    }
}

/// Takes from a request's `params` all leave to answer it with a task.
pub fn without_tasks(params: &mut Object) {
    params.remove("task");
    params.edit_meta(|members| {
        let Some(mut capabilities) = members.object(meta::CLIENT_CAPABILITIES) else { return };
        let Some(mut extensions) = capabilities.object("extensions") else { return };
        extensions.remove(TASKS_EXTENSION);
        capabilities.set_object("extensions", extensions);
        members.set_object(meta::CLIENT_CAPABILITIES, capabilities);
    });
}

/// Passes the buyer's cancellation on, and returns when it is no longer worth waiting for a result.
async fn follow_cancellation(call: &Call, id: &Value, flow: Flow) {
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

fn withdraw(call: &Call, id: &Value) {
    let (upstream, host) = (call.shop.settings.upstream.clone(), call.shop.host.clone());
    let message = json!({ "jsonrpc": "2.0", "method": "notifications/cancelled", "params": { "requestId": id } });
    let mut request = upstream.request(&call.admitted, message.to_string().into());
    for of_the_call in ["mcp-method", "mcp-name"] {
        request.headers_mut().remove(of_the_call);
    }
    call.shop.host.tasks.detach(async move { upstream.send(request, LAST_CHANCE, &host).await.is_ok() });
}

async fn exchange(call: &Call, id: &Value, flow: Flow, responder: &mut Responder) -> Run {
    let (upstream, limits) = (&call.shop.settings.upstream, call.shop.settings.entry.limits());
    let request = upstream.request(&call.admitted, outgoing(call, id));
    let mut answer = match upstream.send(request, limits.upstream_idle(), &call.shop.host).await {
        Ok(answer) => Answer::new(answer, limits),
        Err(error) => {
            tracing::warn!(upstream = upstream.url().site(), %error, "cannot run a priced tool");
            return match error {
                SendError::NotSent(_) => Run::Down("the upstream cannot be reached".into()),
                SendError::MaybeSent(_) => Run::CutOff("the upstream gave no answer".into()),
            };
        }
    };
    let (status, headers) = (answer.status, Crossing::Mcp.back(&answer.headers));
    responder.stream_headers().extend(headers.clone());
    let pass_on = |message: Incoming| {
        // A log message may hold part of the result.
        if flow == Flow::First || !matches!(message, Incoming::Notification(_)) {
            responder.interim(message.bytes());
        }
    };
    let reply = answer.response(pass_on).await.map_err(|error| error.to_string());
    let reply = reply.and_then(|reply| Reply::parse(&reply).map_err(|_| "it is not a JSON-RPC response".into()));
    match judge(status, reply, call) {
        Ok(reply) => {
            let mut answer = Response::new(reply);
            (*answer.status_mut(), *answer.headers_mut()) = (status, headers);
            Run::Answered(Box::new(answer))
        }
        Err(run) => run,
    }
}

/// Under a failing status only a JSON-RPC error passes, since any other body might be the result.
fn judge(status: StatusCode, reply: Result<Reply, String>, call: &Call) -> Result<Reply, Run> {
    const INVALID_REQUEST: i32 = -32600;
    let said = format!("the upstream answered {status}");
    match (status.as_u16(), reply) {
        (200..300, Ok(reply)) if reply.ending() == Ending::Deferred => {
            Err(Run::CutOff("the upstream put its result off, and a priced call cannot become a task".into()))
        }
        (200..300, reply) => reply.map_err(|cause| Run::CutOff(format!("the upstream's answer is unusable: {cause}"))),
        // The caller would take these for a demand of the paywall's own.
        (..400 | 401 | 402, _) => Err(Run::Down(said)),
        (_, Ok(reply)) if reply.ending() == Ending::ProtocolError => Ok(reply),
        // A 404 is how a client learns that its session has ended.
        (..500, _) => Ok(Reply::error(&call.id, INVALID_REQUEST, &said)),
        _ => Err(Run::Down(said)),
    }
}

/// The call without its payment or any leave to become a task.
fn outgoing(call: &Call, id: &Value) -> Bytes {
    trace::into_meta(call.message().edit().with_id(id).without_meta(meta::PAYMENT).with_params(without_tasks)).finish()
}

//! Running a priced tool, so that its result comes back here and by no other way.

use std::time::Duration;

use alloy_primitives::hex;
use bursar_edge::{Answer, Crossing, Incoming, Responder, SendError};
use bursar_wire::json::Object;
use bursar_wire::mcp::{Ending, Reply, meta};
use bytes::Bytes;
use http::{Response, StatusCode};

use crate::call::Call;
use crate::claim::Flow;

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
    let exchange = exchange(call, flow, responder);
    let Some(limit) = limit else { return exchange.await };
    let late = |_| Run::CutOff(format!("the tool did not finish in the {:?} that it had", limit));
    tokio::time::timeout(limit, exchange).await.unwrap_or_else(late)
}

async fn exchange(call: &Call, flow: Flow, responder: &mut Responder) -> Run {
    let (upstream, limits) = (&call.shop.settings.upstream, call.shop.settings.entry.limits());
    let request = upstream.request(&call.admitted, outgoing(call));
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

/// The call without its payment or any leave to become a task, and under an id that nobody can guess: a server with
/// sessions routes a response by its id, and would hand the result to a free request that had the same one.
fn outgoing(call: &Call) -> Bytes {
    let id = hex::encode(call.shop.host.entropy.bytes::<16>());
    let without_tasks = |params: &mut Object| {
        params.remove("task");
        params.edit_meta(|members| {
            let Some(mut capabilities) = members.object(meta::CLIENT_CAPABILITIES) else { return };
            let Some(mut extensions) = capabilities.object("extensions") else { return };
            extensions.remove(TASKS_EXTENSION);
            capabilities.set_object("extensions", extensions);
            members.set_object(meta::CLIENT_CAPABILITIES, capabilities);
        });
    };
    call.message().edit().with_id(&id.into()).without_meta(meta::PAYMENT).with_params(without_tasks).finish()
}

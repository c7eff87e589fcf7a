//! Answers to the requests that anyone may make. Only MCP messages pass, so an upstream that is some other kind of
//! server, and would answer a GET or a ping with its content, gives nothing away.

use std::convert::Infallible;
use std::time::Duration;

use axum::body::Body;
use axum::response::Response;
use bursar_host::REFUSAL_HEADER;
use bursar_host::body::is_event_stream;
use bursar_mcp::{Admitted, Answer, Incoming, Limits, as_event};
use bursar_wire::json::Object;
use bursar_wire::mcp::Reply;
use bytes::Bytes;
use futures_util::stream::{self, StreamExt};
use http::header::{ALLOW, CONTENT_TYPE};
use http::{HeaderValue, Method, StatusCode};
use tokio::time::timeout;

use crate::progress;
use crate::refusal::Code;
use crate::server::McpServer;

const INTERNAL_ERROR: i32 = -32603;
/// An empty comment sends a stream's head at once, and keeps proxies from closing it later.
const COMMENT: Bytes = Bytes::from_static(b":\n\n");
const KEEP_ALIVE: Duration = Duration::from_secs(15);

/// Which of a stream's messages pass.
#[derive(Clone, Copy)]
struct Filter {
    /// Only the answer to a request has a response.
    expects_response: bool,
    /// A session's own stream can carry the progress and log messages of a call that is not paid for yet.
    hides_tool_output: bool,
}

pub async fn only_mcp(answer: Response, request: &Admitted, server: &McpServer, limits: &Limits) -> Response {
    let is_get = request.method == Method::GET;
    let request_id = request.id().filter(|_| request.rpc_method().is_some());
    let mut answer = Answer::new(answer, limits);
    let (status, mut response) = (answer.status, Response::default());
    (*response.status_mut(), *response.headers_mut()) = (status, std::mem::take(&mut answer.headers));

    if status.is_success() && is_event_stream(response.headers()) && (is_get || request_id.is_some()) {
        let filter = Filter {
            expects_response: !is_get,
            hides_tool_output: is_get && server.catalogue.prices().next().is_some(),
        };
        return response.map(|_| events(answer, filter));
    }
    response.headers_mut().remove(CONTENT_TYPE);
    if status.is_success() && is_get {
        // This is how an MCP server says that it offers no stream.
        *response.status_mut() = StatusCode::METHOD_NOT_ALLOWED;
        response.headers_mut().insert(ALLOW, HeaderValue::from_static("POST, DELETE"));
        return response;
    }
    if status.is_success() && request_id.is_none() {
        return response;
    }

    let may_pass = |reply: &Bytes| {
        is_json_rpc(reply) && Reply::parse(reply).is_ok_and(|it| request_id.is_some() || it.result().is_none())
    };
    let body = match (answer.response(drop).await, &request_id) {
        (Ok(reply), _) if may_pass(&reply) => reply,
        (read, Some(id)) if status.is_success() => {
            let cause = read.map_or_else(|error| error.to_string(), |_| "it is not a JSON-RPC response".into());
            let refusal = Code::Unavailable.because(format!("the upstream's answer is unusable: {cause}"));
            *response.status_mut() = refusal.code.status();
            response.headers_mut().insert(REFUSAL_HEADER, HeaderValue::from_static(refusal.code.name()));
            Reply::error(id, INTERNAL_ERROR, &refusal.to_string()).to_bytes()
        }
        // The status alone tells a client that its session has ended.
        _ => return response,
    };
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
    response.map(|_| body.into())
}

/// It ends with the upstream's stream, or at the first event that is not JSON-RPC.
fn events(answer: Answer, filter: Filter) -> Body {
    let events = stream::unfold(answer, move |mut answer| async move {
        loop {
            let Ok(message) = timeout(KEEP_ALIVE, answer.next()).await else { return Some((COMMENT, answer)) };
            if let Some(message) = filter.apply(message.ok()?) {
                return Some((as_event(&message), answer));
            }
        }
    });
    Body::from_stream(stream::iter([COMMENT]).chain(events).map(Ok::<_, Infallible>))
}

impl Filter {
    fn apply(self, message: Incoming) -> Option<Bytes> {
        match message {
            _ if !is_json_rpc(message.bytes()) => None,
            Incoming::Response(_) if !self.expects_response => None,
            Incoming::Progress(notification) if self.hides_tool_output => progress::without_text(&notification),
            Incoming::Notification(notification) if self.hides_tool_output && is_log_message(&notification) => None,
            message => Some(message.bytes().clone()),
        }
    }
}

fn is_json_rpc(message: &Bytes) -> bool {
    member(message, "jsonrpc").is_some_and(|version| version == "2.0")
}

fn is_log_message(message: &Bytes) -> bool {
    member(message, "method").is_some_and(|method| method == "notifications/message")
}

fn member(message: &Bytes, key: &str) -> Option<String> {
    Object::parse(message).ok()?.read(key)
}

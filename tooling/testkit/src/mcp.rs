//! An MCP server that answers as each test scripts it, and remembers what it was sent.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::body::{Body, Bytes};
use axum::extract::State;
use axum::http::{HeaderMap, Method, StatusCode, header};
use axum::response::{IntoResponse, Json, Response};
use futures_util::{StreamExt, stream};
use serde_json::{Value, json};
use tokio::sync::watch;

use crate::loopback::listen;

/// The session that `initialize` opens.
pub const SESSION: &str = "mock-session";

/// The server. It speaks both protocol eras on any path. A tool with no script echoes its arguments as text.
#[derive(Clone, Default)]
pub struct MockMcp {
    scripts: watch::Sender<BTreeMap<String, Script>>,
    received: watch::Sender<Vec<Received>>,
    held: watch::Sender<bool>,
}

/// One request, as it arrived.
#[derive(Clone, Debug)]
pub struct Received {
    /// The HTTP method.
    pub method: Method,
    /// Every header.
    pub headers: HeaderMap,
    /// The exact bytes.
    pub body: Bytes,
    /// The body parsed, or null.
    pub json: Value,
}

/// How a tool answers.
#[derive(Clone)]
pub struct Script {
    ending: Ending,
    interim: Vec<Value>,
    streams: bool,
    delay: Duration,
    listing: Value,
}

impl MockMcp {
    /// Serves on a free loopback port until the test ends, and returns the endpoint's URL.
    pub async fn start(&self) -> String {
        let (listener, site) = listen().await;
        tokio::spawn(axum::serve(listener, self.router()).into_future());
        format!("{site}/mcp")
    }

    /// The server without a socket.
    pub fn router(&self) -> Router {
        let unlimited = axum::extract::DefaultBodyLimit::disable();
        Router::new().fallback(answer).layer(unlimited).with_state(self.clone())
    }

    /// Lists a tool and sets how it answers from now on.
    pub fn tool(&self, name: &str, script: Script) -> &Self {
        self.scripts.send_modify(|scripts| drop(scripts.insert(name.to_owned(), script)));
        self
    }

    /// Makes every tool wait, after its interim messages, until [`MockMcp::release`].
    pub fn hold(&self) {
        self.held.send_replace(true);
    }

    /// Lets held tools finish.
    pub fn release(&self) {
        self.held.send_replace(false);
    }

    /// Every request so far.
    pub fn received(&self) -> Vec<Received> {
        self.received.borrow().clone()
    }

    /// How many tool calls have begun.
    pub fn runs(&self) -> usize {
        runs(&self.received.borrow())
    }

    /// Waits until `count` tool calls have begun.
    pub async fn wait_for_runs(&self, count: usize) {
        let _ = self.received.subscribe().wait_for(|received| runs(received) >= count).await;
    }
}

impl Script {
    /// Succeeds with the call's arguments as text.
    pub fn echo() -> Self {
        Self::computed(|call| text_result(&call.json["params"]["arguments"].to_string(), false))
    }

    /// Succeeds with this text.
    pub fn text(text: &str) -> Self {
        Self::result(text_result(text, false))
    }

    /// Answers with an `isError` result.
    pub fn tool_error(text: &str) -> Self {
        Self::result(text_result(text, true))
    }

    /// Answers with this `result`.
    pub fn result(result: Value) -> Self {
        Self::computed(move |_| result.clone())
    }

    /// Answers with a `result` that depends on the call.
    pub fn computed(result: impl Fn(&Received) -> Value + Send + Sync + 'static) -> Self {
        Self::ending(Ending::Message(Arc::new(move |call| success(&call.json, result(call)))))
    }

    /// Answers with a JSON-RPC error.
    pub fn rpc_error(code: i64, message: &str) -> Self {
        let error = json!({ "code": code, "message": message });
        Self::ending(Ending::Message(Arc::new(
            move |call| json!({ "jsonrpc": "2.0", "id": call.json["id"], "error": error }),
        )))
    }

    /// Answers with any HTTP response at all, such as a vendor's 402.
    pub fn http(response: impl Fn(&Received) -> Response + Send + Sync + 'static) -> Self {
        Self::ending(Ending::Http(Arc::new(response)))
    }

    /// Runs, then breaks the connection instead of answering.
    pub fn crash() -> Self {
        Self::ending(Ending::Crash)
    }

    /// Answers as an event stream, with event ids.
    pub fn sse(self) -> Self {
        Self { streams: true, ..self }
    }

    /// Streams `steps` progress notifications first.
    pub fn progress(self, steps: u32) -> Self {
        (1..=steps).fold(self, |script, step| {
            let params = json!({ "progressToken": "mock", "progress": step, "total": steps });
            script.interim(json!({ "jsonrpc": "2.0", "method": "notifications/progress", "params": params }))
        })
    }

    /// Streams this notification or request first.
    pub fn interim(mut self, message: Value) -> Self {
        self.interim.push(message);
        self.sse()
    }

    /// Takes this long between the interim messages and the ending.
    pub fn delay(self, delay: Duration) -> Self {
        Self { delay, ..self }
    }

    /// Adds a field, such as `outputSchema`, to the tool's entry in `tools/list`.
    pub fn listed_with(mut self, field: &str, value: Value) -> Self {
        self.listing[field] = value;
        self
    }

    fn ending(ending: Ending) -> Self {
        let listing = json!({ "inputSchema": { "type": "object" } });
        Self { ending, interim: Vec::new(), streams: false, delay: Duration::ZERO, listing }
    }
}

#[derive(Clone)]
enum Ending {
    Message(Arc<dyn Fn(&Received) -> Value + Send + Sync>),
    Http(Arc<dyn Fn(&Received) -> Response + Send + Sync>),
    Crash,
}

async fn answer(State(mock): State<MockMcp>, method: Method, headers: HeaderMap, body: Bytes) -> Response {
    let json = serde_json::from_slice(&body).unwrap_or_default();
    let call = Received { method, headers, body, json };
    mock.received.send_modify(|received| received.push(call.clone()));
    let reply = |result| Json(success(&call.json, result));
    match (&call.method, call.json["method"].as_str()) {
        (&Method::GET, _) => {
            let greeting = stream::iter([Ok(": open\n\n".to_owned())]);
            event_stream(greeting.chain(stream::pending()))
        }
        (&Method::DELETE, _) => StatusCode::OK.into_response(),
        (_, method) if method.is_none() || call.json["id"].is_null() => StatusCode::ACCEPTED.into_response(),
        (_, Some("initialize")) => {
            let hello = json!({
                "protocolVersion": call.json["params"]["protocolVersion"],
                "capabilities": { "tools": {} },
                "serverInfo": { "name": "mock", "version": "1" },
            });
            ([("mcp-session-id", SESSION)], reply(hello)).into_response()
        }
        (_, Some("tools/list")) => reply(list(&mock.scripts.borrow())).into_response(),
        (_, Some("tools/call")) => run(mock, call).await,
        _ => reply(json!({})).into_response(),
    }
}

fn list(scripts: &BTreeMap<String, Script>) -> Value {
    let entry = |(name, script): (&String, &Script)| {
        let mut entry = script.listing.clone();
        entry["name"] = json!(name);
        entry
    };
    json!({ "tools": scripts.iter().map(entry).collect::<Vec<_>>(), "ttlMs": 60_000, "cacheScope": "public" })
}

async fn run(mock: MockMcp, call: Received) -> Response {
    let name = call.json["params"]["name"].as_str().unwrap_or_default();
    let script = mock.scripts.borrow().get(name).cloned().unwrap_or_else(Script::echo);
    let working = async move {
        let _ = mock.held.subscribe().wait_for(|held| !held).await;
        if !script.delay.is_zero() {
            tokio::time::sleep(script.delay).await;
        }
    };
    let finish = match script.ending {
        Ending::Http(response) => {
            working.await;
            return response(&call);
        }
        Ending::Message(message) if !script.streams => {
            working.await;
            return Json(message(&call)).into_response();
        }
        Ending::Message(message) => Some(message),
        Ending::Crash => None,
    };
    let last = stream::once(async move {
        working.await;
        // Lets what went before reach the socket, which a crash would otherwise discard.
        tokio::task::yield_now().await;
        finish.map(|message| message(&call)).ok_or("the server crashed")
    });
    let messages = stream::iter(script.interim).map(Ok).chain(last).enumerate();
    event_stream(
        messages.map(|(id, message)| message.map(|data| format!("id: {id}\nevent: message\ndata: {data}\n\n"))),
    )
}

fn event_stream(events: impl stream::Stream<Item = Result<String, &'static str>> + Send + 'static) -> Response {
    ([(header::CONTENT_TYPE, "text/event-stream")], Body::from_stream(events)).into_response()
}

fn success(request: &Value, result: Value) -> Value {
    json!({ "jsonrpc": "2.0", "id": request["id"], "result": result })
}

fn text_result(text: &str, is_error: bool) -> Value {
    json!({ "content": [{ "type": "text", "text": text }], "isError": is_error })
}

fn runs(received: &[Received]) -> usize {
    received.iter().filter(|request| request.json["method"] == "tools/call").count()
}

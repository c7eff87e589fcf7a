//! An agent's requests, and what it can see of the answers.

use axum::Router;
use axum::body::{Body, to_bytes};
use bytes::Bytes;
use http::{HeaderMap, HeaderName, Request, Response};
use serde_json::{Value, json};
use tower::ServiceExt;

pub const STATELESS: &str = "2026-07-28";

/// A request, which can be sent any number of times.
#[derive(Clone)]
pub struct AgentRequest {
    pub gateway: Router,
    pub method: &'static str,
    pub path: String,
    pub headers: HeaderMap,
    pub json: Value,
    /// Sent in place of `json`.
    pub bytes: Option<Bytes>,
}

#[derive(Debug)]
pub struct AgentAnswer {
    pub status: u16,
    pub headers: HeaderMap,
    pub body: Bytes,
    /// The body, or a stream's last event.
    pub json: Value,
    /// A stream's other events.
    pub interim: Vec<Value>,
}

impl AgentRequest {
    pub fn header(mut self, name: &str, value: &str) -> Self {
        self.headers.insert(name.parse::<HeaderName>().unwrap(), value.parse().unwrap());
        self
    }

    pub fn token(self, token: &str) -> Self {
        self.header("authorization", &format!("Bearer {token}"))
    }

    pub fn anonymous(mut self) -> Self {
        self.headers.remove("authorization");
        self
    }

    pub fn key(self, key: &str) -> Self {
        self.header("idempotency-key", key)
    }

    pub fn param(mut self, name: &str, value: Value) -> Self {
        self.json["params"][name] = value;
        self
    }

    pub fn arguments(self, arguments: Value) -> Self {
        self.param("arguments", arguments)
    }

    pub fn meta(mut self, key: &str, value: Value) -> Self {
        self.json["params"]["_meta"][key] = value;
        self
    }

    pub fn body(self, bytes: impl Into<Bytes>) -> Self {
        Self { bytes: Some(bytes.into()), ..self }
    }

    pub fn at(self, path: &str) -> Self {
        Self { path: path.into(), ..self }
    }

    pub fn via(self, gateway: &Router) -> Self {
        Self { gateway: gateway.clone(), ..self }
    }

    /// The same under MCP 2026-07-28.
    pub fn stateless(self) -> Self {
        let (method, name) = (self.json["method"].clone(), self.json["params"]["name"].clone());
        let ask = self
            .meta("io.modelcontextprotocol/protocolVersion", json!(STATELESS))
            .meta("io.modelcontextprotocol/clientCapabilities", json!({}))
            .header("mcp-protocol-version", STATELESS)
            .header("mcp-method", method.as_str().unwrap());
        name.as_str().into_iter().fold(ask, |ask, name| ask.header("mcp-name", name))
    }

    /// Resolves with the answer's head. Dropping the future or the answer hangs up.
    pub fn begin(&self) -> impl Future<Output = Response<Body>> + use<> {
        let body = self.bytes.clone().unwrap_or_else(|| self.json.to_string().into());
        let mut request = Request::builder().method(self.method).uri(&self.path).body(Body::from(body)).unwrap();
        *request.headers_mut() = self.headers.clone();
        let answer = self.gateway.clone().oneshot(request);
        async { answer.await.unwrap() }
    }

    pub fn send(&self) -> impl Future<Output = AgentAnswer> + use<> {
        let answer = self.begin();
        async { AgentAnswer::read(answer.await).await }
    }

    /// Sends it, and hangs up when `moment` comes.
    pub async fn abandon(&self, moment: impl Future<Output = ()>) {
        tokio::select! {
            answer = self.send() => panic!("answered before the hang-up: {answer:?}"),
            () = moment => {}
        }
    }
}

impl AgentAnswer {
    pub async fn read(answer: Response<Body>) -> Self {
        let (head, body) = answer.into_parts();
        let body = to_bytes(body, usize::MAX).await.unwrap();
        let text = String::from_utf8_lossy(&body);
        let events = text.lines().filter_map(|line| serde_json::from_str(line.strip_prefix("data: ")?).ok());
        let mut interim: Vec<Value> = events.collect();
        let json = interim.pop().unwrap_or_else(|| serde_json::from_slice(&body).unwrap_or_default());
        Self { status: head.status.as_u16(), headers: head.headers, body, json, interim }
    }

    pub fn result(&self) -> &Value {
        &self.json["result"]
    }

    pub fn text(&self) -> &str {
        let text = self.result()["content"][0]["text"].as_str().or(self.json["error"]["message"].as_str());
        text.unwrap_or_else(|| panic!("no text in {self:?}"))
    }

    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name).map(|value| value.to_str().unwrap())
    }

    /// The refusal's code, if it is one.
    pub fn code(&self) -> Option<&str> {
        self.result()["_meta"]["bursar/refusal"]["code"].as_str().or(self.header("bursar-refusal"))
    }

    /// Asserts that it is this refusal, and that its text holds `words`.
    #[track_caller]
    pub fn refused(&self, code: &str, words: &str) {
        assert_eq!(self.code(), Some(code), "{self:?}");
        assert!(self.text().contains(words), "no {words:?} in {:?}", self.text());
        assert!(!String::from_utf8_lossy(&self.body).contains("accepts\":"), "the agent was shown terms: {self:?}");
    }

    /// What the gateway says that it paid.
    #[track_caller]
    pub fn paid(&self) -> Value {
        let in_header = self.header("bursar-payment").map(|json| serde_json::from_str(json).unwrap());
        let paid: Value = in_header.unwrap_or_else(|| self.result()["_meta"]["bursar/payment"].clone());
        assert!(paid.is_object() && self.code().is_none(), "not a paid result: {self:?}");
        paid
    }
}

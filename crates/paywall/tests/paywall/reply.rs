//! Requests as buyers send them, and answers as buyers read them.

use axum::body::Body;
use base64::prelude::{BASE64_STANDARD, Engine};
use http::{HeaderMap, Request, Response};
use serde_json::{Value, json};

pub const HTTP: &str = "/mcp/402";
pub const MCP: &str = "/mcp";

#[derive(Clone)]
pub struct McpRequest {
    pub path: &'static str,
    pub headers: Vec<(&'static str, String)>,
    pub body: Value,
}

#[derive(Debug)]
pub struct Reply {
    pub status: u16,
    pub headers: HeaderMap,
    pub text: String,
    /// One for JSON, and each event's for a stream.
    pub messages: Vec<Value>,
}

/// A call in the HTTP binding.
pub fn call(tool: &str, arguments: Value) -> McpRequest {
    ask("tools/call", json!({ "name": tool, "arguments": arguments }))
}

pub fn ask(method: &str, params: Value) -> McpRequest {
    McpRequest {
        path: HTTP,
        headers: Vec::new(),
        body: json!({ "jsonrpc": "2.0", "id": 7, "method": method, "params": params }),
    }
}

/// Of the id that every [`ask`] has.
pub fn cancellation() -> McpRequest {
    let mut cancellation = ask("notifications/cancelled", json!({ "requestId": 7 }));
    cancellation.body.as_object_mut().unwrap().remove("id");
    cancellation
}

pub fn identified(mut payment: Value, id: &str) -> Value {
    payment["extensions"] =
        json!({ "payment-identifier": { "info": { "required": false, "id": format!("pay_{id:_>16}") } } });
    payment
}

/// All that the chain, a mempool or a facilitator shows of a payment.
pub fn bare(payment: &Value) -> Value {
    let mut bare = payment.clone();
    bare.as_object_mut().unwrap().remove("extensions");
    bare
}

impl McpRequest {
    pub fn at(&self, path: &'static str) -> Self {
        Self { path, ..self.clone() }
    }

    pub fn header(&self, name: &'static str, value: impl ToString) -> Self {
        let mut ask = self.clone();
        ask.headers.push((name, value.to_string()));
        ask
    }

    pub fn meta(&self, key: &str, value: Value) -> Self {
        let mut ask = self.clone();
        ask.body["params"]["_meta"][key] = value;
        ask
    }

    /// With the payment in the binding's own carrier.
    pub fn paying(&self, payment: &Value) -> Self {
        if self.path == HTTP { self.in_header(payment) } else { self.meta("x402/payment", payment.clone()) }
    }

    pub fn in_header(&self, payment: &Value) -> Self {
        self.header("payment-signature", BASE64_STANDARD.encode(payment.to_string()))
    }

    /// As MCP 2026-07-28 sends it.
    pub fn stateless(&self) -> Self {
        let ask = self
            .meta("io.modelcontextprotocol/protocolVersion", json!("2026-07-28"))
            .meta("io.modelcontextprotocol/clientCapabilities", json!({}))
            .header("mcp-protocol-version", "2026-07-28")
            .header("mcp-method", self.body["method"].as_str().unwrap());
        let params = &self.body["params"];
        params["name"].as_str().or(params["uri"].as_str()).map_or(ask.clone(), |name| ask.header("mcp-name", name))
    }

    pub fn request(&self, origin: &str) -> Request<bytes::Bytes> {
        let plain = Request::post(format!("{origin}{}", self.path))
            .header("content-type", "application/json")
            .header("accept", "application/json, text/event-stream");
        let request = self.headers.iter().fold(plain, |request, (name, value)| request.header(*name, value));
        request.body(self.body.to_string().into()).unwrap()
    }
}

impl Reply {
    pub async fn read(response: Response<Body>) -> Self {
        let (head, body) = response.into_parts();
        let text = String::from_utf8(axum::body::to_bytes(body, usize::MAX).await.unwrap().into()).unwrap();
        let events =
            || text.lines().filter_map(|line| serde_json::from_str(line.strip_prefix("data:")?).ok()).collect();
        let messages = serde_json::from_str(&text).map_or_else(|_| events(), |message| vec![message]);
        Self { status: head.status.as_u16(), headers: head.headers, text, messages }
    }

    pub fn header(&self, name: &str) -> &str {
        self.headers.get(name).map_or("", |value| value.to_str().unwrap())
    }

    pub fn decoded(&self, header: &str) -> Option<Value> {
        Some(serde_json::from_slice(&BASE64_STANDARD.decode(self.headers.get(header)?).unwrap()).unwrap())
    }

    pub fn result(&self) -> &Value {
        &self.messages.last().unwrap_or_else(|| panic!("no message in {self:?}"))["result"]
    }

    pub fn refusal(&self) -> (u16, &str) {
        (self.status, self.header("bursar-refusal"))
    }

    /// The text of a result that says it was paid for.
    #[track_caller]
    pub fn bought(&self) -> &str {
        assert_eq!(self.result()["_meta"]["x402/payment-response"]["success"], true, "{self:?}");
        self.result()["content"][0]["text"].as_str().unwrap()
    }

    /// Asserts that the buyer is told to wait, and is given nothing to sign.
    #[track_caller]
    pub fn assert_waits(&self, code: &str) {
        assert_eq!(self.refusal(), (503, code), "{self:?}");
        assert!(self.headers.contains_key("retry-after"));
        assert!(!self.headers.contains_key("payment-required") && !self.text.contains("accepts"), "{self:?}");
    }
}

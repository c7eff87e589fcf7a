//! The smallest role there can be: an entry in front of one upstream, on a real socket.

use axum::response::IntoResponse;
use axum::{Router, routing};
use bursar_host::Host;
use bursar_mcp::{Entry, HeaderFilter, Limits, PoliciesConfig, Upstream, resource_metadata};
use bursar_testkit::mcp::MockMcp;
use bytes::Bytes;
use http::{Method, Request, Response};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::fixture::{TIMEOUT, parse, resolved, serve};

pub const TARGET: &str = "acme";

pub type Headers<'a> = &'a [(&'a str, &'a str)];

pub struct Proxy {
    pub site: String,
    pub mock: MockMcp,
    pub host: Host,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Config {
    #[serde(default)]
    policies: PoliciesConfig,
    #[serde(default)]
    limits: Limits,
    /// In place of the mock.
    upstream: Option<String>,
    #[serde(default)]
    pays: bool,
}

impl Proxy {
    /// Relays on `/mcp`. On `/priced` it also edits the tools, and on `/spend` it insists on a caller.
    pub async fn open(yaml: &str) -> Self {
        let (config, mock, host): (Config, _, _) = (parse(yaml), MockMcp::default(), Host::system());
        let entry = resolved(|problems| config.policies.resolve("proxy", config.limits, problems));
        let auth = config.policies.backend_auth.map(|auth| resolved(|problems| auth.resolve(problems)));
        let url = config.upstream.unwrap_or(mock.start().await).parse().expect("a URL");
        let header_filter = if config.pays { HeaderFilter::McpAndPayments } else { HeaderFilter::Mcp };
        let router = router(entry, Upstream::new(url, auth.unwrap_or_default(), None, header_filter), host.clone());
        Self { site: serve(router, None, &host).await, mock, host }
    }

    pub async fn post(&self, body: impl ToString, headers: Headers<'_>) -> Response<Bytes> {
        self.send(Method::POST, "/mcp", body, headers).await
    }

    pub async fn send(&self, method: Method, path: &str, body: impl ToString, headers: Headers<'_>) -> Response<Bytes> {
        let request = self.request(method, path, body, headers);
        self.host.client.fetch(request, usize::MAX, TIMEOUT).await.expect("an answer")
    }

    pub fn request(&self, method: Method, path: &str, body: impl ToString, headers: Headers) -> Request<Bytes> {
        let request = Request::builder().method(method).uri(format!("{}{path}", self.site));
        let request = headers.iter().fold(request, |request, (name, value)| request.header(*name, *value));
        request.body(body.to_string().into()).expect("a request")
    }
}

pub fn router(entry: Entry, upstream: Upstream, host: Host) -> Router {
    let current = entry.clone();
    let relay = async move |request: axum::extract::Request| {
        let path = request.uri().path().to_owned();
        let admitted = entry.admit(entry.receive(request, &host).await?, TARGET, &host)?;
        match path.as_str() {
            "/priced" => upstream.relay_listing(&admitted, &host, price).await,
            "/spend" => Ok(entry.require_caller(&admitted, &host)?.principal.sub.clone().into_response()),
            _ => upstream.relay(&admitted, &host).await,
        }
    };
    Router::new().route("/{*path}", routing::any(relay)).merge(resource_metadata(move || current.clone()))
}

pub fn rpc(method: &str, params: Value) -> Value {
    json!({ "jsonrpc": "2.0", "id": 7, "method": method, "params": params })
}

pub fn call(tool: &str) -> Value {
    rpc("tools/call", json!({ "name": tool, "arguments": {} }))
}

pub fn json_of(response: &Response<Bytes>) -> Value {
    serde_json::from_slice(response.body()).expect("JSON")
}

/// The status, and the refusal's code or else nothing.
pub fn outcome(response: &Response<Bytes>) -> (u16, &str) {
    (response.status().as_u16(), header(response, "bursar-refusal"))
}

pub fn header<'a, B>(response: &'a Response<B>, name: &str) -> &'a str {
    response.headers().get(name).map_or("", |value| value.to_str().expect("ASCII"))
}

pub fn bearer(token: String) -> String {
    format!("Bearer {token}")
}

fn price(tool: &mut Value) -> bool {
    tool["price"] = json!("$1");
    tool["name"] != "unpriced"
}

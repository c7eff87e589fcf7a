//! A site whose roles call each other over the network, with a collector, and a tap in front of its paywall.

use std::sync::Arc;

use alloy_primitives::hex;
use axum::Router;
use axum::body::Body;
use axum::routing::post;
use bytes::Bytes;
use http::{HeaderMap, Response, Uri};
use opentelemetry_proto::tonic::collector::trace::v1::ExportTraceServiceRequest;
use opentelemetry_proto::tonic::common::v1::any_value::Value::StringValue;
use parking_lot::Mutex;
use prost::Message;
use serde_json::{Value, json};
use tokio::net::TcpListener;

use super::ARGUMENT;
use crate::processes::routes::{call_over_the_network, serve_logging};
use crate::site::{Port, Server, Site, VENDOR, call_by, http};

pub const COLLECTOR_KEY: &str = "key-of-the-collector";

pub struct ObservedSite {
    pub server: Server,
    pub site: Site,
    pub token: String,
    pub metrics_url: String,
    exports: Arc<Mutex<Vec<ExportTraceServiceRequest>>>,
    sent: Arc<Mutex<Vec<(String, Value)>>>,
    _ports: ([Port; 2], Port),
}

#[derive(Debug)]
pub struct Span {
    pub trace: String,
    pub id: String,
    pub parent: String,
    pub role: String,
    pub name: String,
}

impl ObservedSite {
    /// The target `vendor` is the paywall's MCP binding, and `metered` its HTTP binding.
    pub async fn start(log_filter: &str) -> Self {
        let (site, exports, sent) = (Site::new().await, Arc::default(), Arc::default());
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let ours = format!("http://{}", listener.local_addr().unwrap());
        let router = collector(Arc::clone(&exports)).merge(tap(site.url("paywall", ""), Arc::clone(&sent)));
        tokio::spawn(axum::serve(listener, router).into_future());

        let ports = (call_over_the_network(&site), Port::reserve());
        let targets = format!("host: {ours}/mcp\n    - {{ name: metered, mcp: {{ host: \"{ours}/mcp/402\" }} }}");
        site.edit("bursar.yaml", &format!("host: \"{}\"", site.url("paywall", "/mcp")), &targets);
        site.edit("policy.yaml", "  vendor:", &format!("  metered: [\"{VENDOR}\"]\n  vendor:"));
        site.edit("bursar.yaml", "    report.*:", "    export.*: $0.01\n    report.*:");
        let telemetry = json!({
            "metrics": { "port": ports.1.number(), "callers": [{ "name": "prometheus", "token": COLLECTOR_KEY }] },
            "traces": { "url": ours, "headers": { "x-api-key": COLLECTOR_KEY } },
        });
        site.write("bursar.yaml", &format!("{}telemetry: {telemetry}\n", site.read("bursar.yaml")));
        let metrics_url = format!("http://127.0.0.1:{}/metrics", ports.1.number());
        let (server, token) = (serve_logging(&site, log_filter).await, site.token("alice"));
        Self { server, site, token, metrics_url, exports, sent, _ports: ports }
    }

    /// The result of a tool call with this `_meta`, and this in its `traceparent` header.
    pub async fn call(&self, target: &str, tool: &str, meta: Value, traceparent: &str) -> Value {
        let request = http().post(self.site.url("gateway", &format!("/mcp/{target}"))).bearer_auth(&self.token);
        call_by(request.header("traceparent", traceparent), tool, ARGUMENT, meta).await.unwrap()
    }

    pub async fn metrics(&self) -> String {
        http().get(&self.metrics_url).bearer_auth(COLLECTOR_KEY).send().await.unwrap().text().await.unwrap()
    }

    /// The `traceparent` header and the body of each request from the gateway.
    pub fn sent_to_vendors(&self) -> Vec<(String, Value)> {
        self.sent.lock().clone()
    }

    /// Stops the server, which sends the spans that it still holds, and gives all that the collector has.
    pub async fn stop(&mut self) -> Vec<Span> {
        self.server.signal("TERM");
        assert!(self.server.exit().await.success());
        let resources = self.exports.lock().clone().into_iter().flat_map(|export| export.resource_spans);
        let spans = resources.flat_map(|resource| resource.scope_spans).flat_map(|scope| scope.spans);
        spans
            .map(|span| {
                let role = span.attributes.into_iter().find(|attribute| attribute.key == "bursar.role");
                let Some(StringValue(role)) = role.and_then(|role| role.value?.value) else {
                    panic!("a span has no role")
                };
                let [trace, id, parent] = [span.trace_id, span.span_id, span.parent_span_id].map(hex::encode);
                Span { trace, id, parent, role, name: span.name }
            })
            .collect()
    }

    pub fn exports_as_text(&self) -> String {
        format!("{:#?}", self.exports.lock())
    }
}

fn collector(exports: Arc<Mutex<Vec<ExportTraceServiceRequest>>>) -> Router {
    let take = async move |headers: HeaderMap, body: Bytes| {
        assert_eq!(headers["x-api-key"], COLLECTOR_KEY);
        exports.lock().push(Message::decode(body).unwrap());
    };
    Router::new().route("/v1/traces", post(take))
}

fn tap(paywall: String, sent: Arc<Mutex<Vec<(String, Value)>>>) -> Router {
    let pass_on = async move |uri: Uri, headers: HeaderMap, body: Bytes| {
        let traceparent = headers.get("traceparent").map_or("", |value| value.to_str().unwrap());
        sent.lock().push((traceparent.into(), serde_json::from_slice(&body).unwrap()));
        let answer = http().post(format!("{paywall}{uri}")).headers(headers).body(body).send().await.unwrap();
        Response::from(answer).map(Body::new)
    };
    Router::new().route("/mcp", post(pass_on.clone())).route("/mcp/402", post(pass_on))
}

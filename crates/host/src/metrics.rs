//! Prometheus metrics.

use std::collections::BTreeSet;
use std::sync::Arc;

use axum::Router;
use axum::routing::get;
use http::HeaderName;
use http::header::CONTENT_TYPE;
use parking_lot::Mutex;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::histogram::Histogram;
use prometheus_client::registry::{Metric, Registry};

use crate::trace;

/// The header that carries a refusal's code.
pub const REFUSAL_HEADER: HeaderName = HeaderName::from_static("bursar-refusal");

/// The metrics of one process. Labels are `'static`, so nothing that a caller sends can add a series.
#[derive(Clone)]
pub struct Metrics {
    registry: Arc<Mutex<Registry>>,
    refusals: Counters,
    paid_calls: Counters,
    events: Counters,
    durations: Histograms,
    /// The roles and codes in `refusals`, which a family cannot list.
    refused: Arc<Mutex<BTreeSet<(&'static str, &'static str)>>>,
}

impl Metrics {
    /// The media type of [`Metrics::encode`].
    pub const CONTENT_TYPE: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

    /// Counts a refusal in `bursar_refusals_total`, and names it on the current span.
    pub fn refused(&self, role: &'static str, code: &'static str) {
        self.refusals.get_or_create(&[("role", role), ("code", code)]).inc();
        self.refused.lock().insert((role, code));
        trace::note("bursar.refusal", code);
        // Any other refusal is normal operation, and does not mark the span as failed.
        if matches!(code, "UNAVAILABLE" | "OUTCOME_UNKNOWN") {
            trace::fail(code);
        }
    }

    /// Each role and code in `bursar_refusals_total`, with its count.
    pub fn refusals(&self) -> Vec<(&'static str, &'static str, u64)> {
        let count = |role, code| self.refusals.get_or_create(&[("role", role), ("code", code)]).get();
        self.refused.lock().iter().map(|&(role, code)| (role, code, count(role, code))).collect()
    }

    /// Counts a call that was paid for in `bursar_paid_calls_total`. The binding is `http` or `mcp`.
    pub fn paid(&self, role: &'static str, binding: &'static str) {
        self.paid_calls.get_or_create(&[("role", role), ("binding", binding)]).inc();
    }

    /// Counts something else worth an alert, such as `unexplained_transfer`, in `bursar_events_total`.
    pub fn event(&self, role: &'static str, event: &'static str) {
        self.events.get_or_create(&[("role", role), ("event", event)]).inc();
    }

    /// Adds a role's own metric as `bursar_NAME`.
    pub fn register(&self, name: &str, help: &str, metric: impl Metric) {
        self.registry.lock().register(name, help, metric);
    }

    /// Every metric, as Prometheus scrapes it.
    pub fn encode(&self) -> String {
        let mut text = String::new();
        prometheus_client::encoding::text::encode(&mut text, &self.registry.lock()).expect("a string accepts any text");
        text
    }

    /// `GET /metrics`.
    pub fn router(&self) -> Router {
        let metrics = self.clone();
        Router::new().route("/metrics", get(async move || ([(CONTENT_TYPE, Self::CONTENT_TYPE)], metrics.encode())))
    }

    /// A role's part of `bursar_request_duration_seconds`.
    pub(crate) fn durations(&self, role: &'static str) -> Histogram {
        self.durations.get_or_create(&[("role", role)]).clone()
    }
}

impl Default for Metrics {
    fn default() -> Self {
        let mut registry = Registry::with_prefix("bursar");
        let mut counters = |name, help| {
            let family = Counters::default();
            registry.register(name, help, family.clone());
            family
        };
        let refusals = counters("refusals", "Requests refused");
        let paid_calls = counters("paid_calls", "Tool calls paid for");
        let events = counters("events", "Events that deserve attention");
        let durations = Family::new_with_constructor((|| Histogram::new(BUCKET_SECONDS)) as fn() -> Histogram);
        registry.register(
            "request_duration_seconds",
            "Time from a request to the start of its answer",
            durations.clone(),
        );
        let registry = Arc::new(Mutex::new(registry));
        Self { registry, refusals, paid_calls, events, durations, refused: Arc::default() }
    }
}

/// The buckets range from a relayed call to a slow settlement.
const BUCKET_SECONDS: [f64; 11] = [0.001, 0.005, 0.01, 0.05, 0.1, 0.5, 1.0, 2.5, 5.0, 15.0, 60.0];

type Histograms = Family<[(&'static str, &'static str); 1], Histogram, fn() -> Histogram>;
type Counters = Family<[(&'static str, &'static str); 2], Counter>;

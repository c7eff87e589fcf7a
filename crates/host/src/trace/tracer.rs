//! Where a request joins a trace or starts one.

use std::sync::Arc;

use axum::Router;
use axum::extract::Request;
use axum::middleware::{self, Next};
use http::{HeaderMap, Method, StatusCode};
use opentelemetry::trace::SpanKind;
use opentelemetry::{TraceFlags, TraceId};
use parking_lot::Mutex;
use tokio::time::Instant;

use super::context::Parent;
use super::export::Exporter;
use super::span::{Place, Scope, new_span_id};
use super::{CURRENT, Collector, TRACEPARENT, with_details};
use crate::{Entropy, Host};

/// Exports a process's spans. The default one is switched off, and requests then have a trace id and no spans.
#[derive(Clone, Default)]
pub struct Tracer(Option<Arc<Exporter>>);

impl Tracer {
    /// Starts exporting. It fails only on an `OTEL_` variable that cannot be honoured.
    pub fn start(collector: Collector, host: &Host) -> Result<Self, opentelemetry_otlp::ExporterBuildError> {
        Ok(Self(Some(Arc::new(Exporter::start(collector, host)?))))
    }

    /// Sends the spans that have ended, without waiting for their batch to fill.
    pub async fn flush(&self) {
        if let Some(exporter) = &self.0 {
            exporter.clone().flush().await;
        }
    }

    fn begin(&self, role: &'static str, caller: Option<Parent>, name: &str, entropy: &Entropy) -> Scope {
        let parent = caller.unwrap_or_else(|| Parent {
            trace: TraceId::from_bytes(entropy.bytes()),
            span: new_span_id(entropy),
            flags: TraceFlags::NOT_SAMPLED,
        });
        let scope = Scope { place: Arc::new(Mutex::new(Place { parent, is_inherited: caller.is_some() })), span: None };
        match &self.0 {
            Some(exporter) => scope.open(exporter, role, SpanKind::Server, name),
            None => scope,
        }
    }
}

/// Makes each request to these routes part of a trace, and times it. Merge the health routes afterwards.
pub fn routes(router: Router, role: &'static str, host: &Host) -> Router {
    let (tracer, entropy) = (host.tracer.clone(), host.entropy.clone());
    let durations = host.metrics.durations(role);
    router.route_layer(middleware::from_fn(move |request: Request, next: Next| {
        // The path is left out, since part of it can be the caller's text.
        let method = method_name(request.method());
        let scope = tracer.begin(role, caller(request.headers()), method, &entropy);
        if let Some(span) = &scope.span {
            span.details.lock().set("http.request.method", method);
        }
        let (durations, started) = (durations.clone(), Instant::now());
        CURRENT.scope(scope, async move {
            let response = next.run(request).await;
            durations.observe(started.elapsed().as_secs_f64());
            answered(response.status());
            response
        })
    }))
}

/// Notes the status of the answer that the current span gave or got.
pub(super) fn answered(status: StatusCode) {
    with_details(|details| {
        details.set("http.response.status_code", i64::from(status.as_u16()));
        details.has_failed |= status.is_server_error();
    });
}

/// Two headers name no parent.
pub(super) fn caller(headers: &HeaderMap) -> Option<Parent> {
    let mut sent = headers.get_all(TRACEPARENT).iter();
    Parent::parse(sent.next().filter(|_| sent.next().is_none())?.to_str().ok()?)
}

fn method_name(method: &Method) -> &'static str {
    let known = ["GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS"];
    known.into_iter().find(|name| *name == method.as_str()).unwrap_or("_OTHER")
}

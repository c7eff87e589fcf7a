//! Where a request joins a trace or starts one.

use std::sync::Arc;

use axum::Router;
use axum::extract::Request;
use axum::middleware::{self, Next};
use http::{HeaderMap, Method, StatusCode};
use parking_lot::Mutex;

use super::context::{Parent, SpanId, TraceId};
use super::export::Exporter;
use super::span::{Attribute, Kind, Place, Scope};
use super::{CURRENT, Collector, TRACEPARENT, with_details};
use crate::{Entropy, Host};

/// Exports a process's spans. The default one is switched off, and requests then have a trace id and no spans.
#[derive(Clone, Default)]
pub struct Tracer(Option<Arc<Exporter>>);

impl Tracer {
    /// Starts exporting on `host.tasks`.
    pub fn start(collector: Collector, host: &Host) -> Self {
        let exporter = Arc::new(Exporter::new(collector, host));
        host.tasks.background(exporter.clone().run());
        Self(Some(exporter))
    }

    /// Sends the spans that have ended, without waiting for their batch to fill.
    pub async fn flush(&self) {
        if let Some(exporter) = &self.0 {
            exporter.flush().await;
        }
    }

    /// Runs `work` as a request to `role` that came with this `traceparent`.
    pub fn continuing<F: Future>(
        &self,
        role: &'static str,
        traceparent: &str,
        work: F,
    ) -> impl Future<Output = F::Output> + use<F> {
        CURRENT.scope(self.begin(role, Parent::parse(traceparent), role, &Entropy::system()), work)
    }

    fn begin(&self, role: &'static str, caller: Option<Parent>, name: &str, entropy: &Entropy) -> Scope {
        let parent = caller.unwrap_or_else(|| {
            let span = SpanId(u64::from_be_bytes(entropy.bytes()).max(1));
            Parent { trace: TraceId(entropy.bytes()), span, sampled: false }
        });
        let scope = Scope { place: Arc::new(Mutex::new(Place { parent, is_inherited: caller.is_some() })), span: None };
        match &self.0 {
            Some(exporter) => scope.open(exporter, role, Kind::Server, name),
            None => scope,
        }
    }
}

impl Collector {
    /// Sends an export with no spans in it, and says why if it is not taken.
    pub async fn check_online(&self, host: &Host) -> Result<(), String> {
        let unmeasured = Host { metrics: crate::Metrics::default(), ..host.clone() };
        Exporter::new(self.clone(), &unmeasured).check().await
    }
}

/// Makes each request to these routes part of a trace. Merge the health routes afterwards, so that they make none.
pub fn routes(router: Router, role: &'static str, host: &Host) -> Router {
    let (tracer, entropy) = (host.tracer.clone(), host.entropy.clone());
    router.route_layer(middleware::from_fn(move |request: Request, next: Next| {
        // The path is left out, since part of it can be the caller's text.
        let method = method_name(request.method());
        let scope = tracer.begin(role, caller(request.headers()), method, &entropy);
        if let Some(span) = &scope.span {
            span.details.lock().set("http.request.method", Attribute::Text(method.into()));
        }
        CURRENT.scope(scope, async move {
            let response = next.run(request).await;
            answered(response.status());
            response
        })
    }))
}

/// Notes the status of the answer that the current span gave or got.
pub(super) fn answered(status: StatusCode) {
    with_details(|details| {
        details.set("http.response.status_code", Attribute::Number(status.as_u16()));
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

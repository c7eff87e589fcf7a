//! Traces and times the requests to a listener's routes.

use axum::Router;
use axum::extract::Request;
use axum::middleware::{Next, from_fn};
use http::Method;
use tokio::time::Instant;

use super::context::Parent;
use super::{CURRENT, record_status};
use crate::Host;

/// Makes each request to these routes part of a trace, and times it. Merge the health routes afterwards.
pub fn routes(router: Router, role: &'static str, host: &Host) -> Router {
    let (tracer, entropy) = (host.tracer.clone(), host.entropy.clone());
    let durations = host.metrics.durations(role);
    router.route_layer(from_fn(move |request: Request, next: Next| {
        // The path is left out, since part of it can be the caller's text.
        let method = method_name(request.method());
        let scope = tracer.begin(role, Parent::from_headers(request.headers()), method, &entropy);
        if let Some(span) = &scope.span {
            span.details.lock().set("http.request.method", method);
        }
        let (durations, started) = (durations.clone(), Instant::now());
        CURRENT.scope(scope, async move {
            let response = next.run(request).await;
            durations.observe(started.elapsed().as_secs_f64());
            record_status(response.status());
            response
        })
    }))
}

fn method_name(method: &Method) -> &'static str {
    let known = ["GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS"];
    known.into_iter().find(|name| *name == method.as_str()).unwrap_or("_OTHER")
}

//! The two routes that a supervisor polls.

use std::time::Duration;

use axum::Router;
use axum::routing::{MethodRouter, get};
use http::StatusCode;

/// `/healthz`, which says that the process answers, and `/readyz`, which asks `ready` and is 503 with its reason.
/// Neither needs a credential, so the reason must hold no secret.
pub fn health<Ready>(ready: impl Fn() -> Ready + Clone + Send + Sync + 'static) -> Router
where
    Ready: Future<Output = Result<(), String>> + Send,
{
    Router::new().route("/healthz", get(async || "ok\n")).route("/readyz", readiness(ready))
}

/// A route that answers as `/readyz` does.
pub fn readiness<Ready>(ready: impl Fn() -> Ready + Clone + Send + Sync + 'static) -> MethodRouter
where
    Ready: Future<Output = Result<(), String>> + Send,
{
    get(move || async move {
        let late = |_| Err(format!("no answer within {READY_TIMEOUT:?}"));
        match tokio::time::timeout(READY_TIMEOUT, ready()).await.unwrap_or_else(late) {
            Ok(()) => (StatusCode::OK, "ready\n".to_owned()),
            Err(reason) => (StatusCode::SERVICE_UNAVAILABLE, format!("not ready: {reason}\n")),
        }
    })
}

const READY_TIMEOUT: Duration = Duration::from_secs(5);

//! Traces: which request a task works for, and how long each of its steps took.
//!
//! The context belongs to the task, and follows [`Tasks::detach`](crate::Tasks::detach). Outside a request, and for a
//! trace that is not exported, these functions do nothing. A span holds only what is put in it by name, never the
//! fields of a log line.

mod config;
mod context;
mod export;
mod middleware;
mod otlp;
mod propagation;
mod sample;
mod span;
mod tracer;

use std::fmt::Display;

use bursar_wire::excerpt;
use futures_util::future::Either;
use http::StatusCode;
use opentelemetry::trace::SpanKind;

pub use config::{Collector, TracesConfig};
pub use middleware::routes;
pub use opentelemetry::TraceId;
pub(crate) use propagation::for_peer;
pub use propagation::{exported_parent, into_headers, join};
pub use sample::Sample;
use span::{Scope, SpanDetails};
pub use tracer::Tracer;

/// The trace of the request that this task works for. Every request has one, exported or not.
///
/// A caller may choose it, so it is a label to search by and proves nothing.
pub fn id() -> Option<TraceId> {
    CURRENT.try_with(|scope| scope.context.lock().parent.trace).ok()
}

/// Runs one of `role`'s steps in a span of its own.
pub fn step<F: Future>(role: &'static str, name: &'static str, work: F) -> impl Future<Output = F::Output> + use<F> {
    within(child(Some(role), SpanKind::Internal, name), work)
}

/// Runs a call to another server in a span of its own. Build the request inside `work`, so that it names that span.
pub fn call<F: Future>(name: &'static str, work: F) -> impl Future<Output = F::Output> + use<F> {
    within(child(None, SpanKind::Client, name), work)
}

/// Adds an attribute to the current span. It must be no secret, signature or argument.
pub fn note(key: &'static str, value: impl Display) {
    with_details(|details| details.set(key, excerpt(&value.to_string(), NOTE_CHARS).to_string()));
}

/// Gives the current span another name, which is worked out only if the span is exported.
pub fn rename(name: impl FnOnce() -> String) {
    with_details(|details| details.name = excerpt(&name(), NOTE_CHARS).to_string());
}

/// Marks the current span as failed, with a code and never a message, which could quote a caller.
pub fn fail(code: &'static str) {
    with_details(|details| {
        details.set("error.type", code);
        details.has_failed = true;
    });
}

/// Notes how a request that was sent inside a [`call`] ended.
pub(crate) fn record_call_outcome(answer: Result<StatusCode, &'static str>) {
    if CURRENT.try_with(|scope| scope.span.as_ref().is_some_and(|span| span.kind == SpanKind::Client)) == Ok(true) {
        answer.map_or_else(fail, record_status);
    }
}

/// Lets `work` stay in the current span on another task.
pub fn follow<F: Future>(work: F) -> impl Future<Output = F::Output> + use<F> {
    within(CURRENT.try_with(Scope::clone).ok(), work)
}

const NOTE_CHARS: usize = 128;

tokio::task_local! {
    static CURRENT: Scope;
}

fn child(role: Option<&'static str>, kind: SpanKind, name: &str) -> Option<Scope> {
    let open =
        |scope: &Scope| scope.recording().map(|span| scope.open(&span.exporter, role.unwrap_or(span.role), kind, name));
    CURRENT.try_with(open).ok().flatten()
}

fn within<F: Future>(scope: Option<Scope>, work: F) -> impl Future<Output = F::Output> + use<F> {
    match scope {
        Some(scope) => Either::Left(CURRENT.scope(scope, work)),
        None => Either::Right(work),
    }
}

/// Notes the status of the answer that the current span gave or got.
fn record_status(status: StatusCode) {
    with_details(|details| {
        details.set("http.response.status_code", i64::from(status.as_u16()));
        details.has_failed |= status.is_server_error();
    });
}

fn with_details(change: impl FnOnce(&mut SpanDetails)) {
    let _ = CURRENT.try_with(|scope| scope.recording().map(|span| change(&mut span.details.lock())));
}

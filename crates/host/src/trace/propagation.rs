//! Reading and writing `traceparent`.

use http::{HeaderMap, HeaderValue};

use super::CURRENT;
use super::context::{Parent, TRACEPARENT};
use super::span::TraceContext;

const TRACESTATE: &str = "tracestate";

/// The length that W3C Trace Context requires a relay to pass on. A longer one is dropped.
const TRACESTATE_BYTES: usize = 512;

/// Names the current span in the headers of a request to someone else's server.
///
/// If traces are off and the caller sent none, no header is sent: "not sampled" would turn off that server's tracing.
pub fn into_headers(headers: &mut HeaderMap) {
    let outgoing =
        CURRENT.try_with(|scope| (scope.span.is_some() || scope.context.lock().is_inherited, scope.outgoing()));
    let Ok((is_wanted, outgoing)) = outgoing else { return };
    let state_bytes: usize = headers.get_all(TRACESTATE).iter().map(HeaderValue::len).sum();
    if state_bytes > TRACESTATE_BYTES
        || Parent::from_headers(headers).is_none_or(|caller| caller.trace != outgoing.trace)
    {
        headers.remove(TRACESTATE);
    }
    headers.remove(TRACEPARENT);
    if is_wanted {
        headers.insert(TRACEPARENT, header(outgoing));
    }
}

/// The current span as a `traceparent`, if that span is exported.
pub fn exported_parent() -> Option<String> {
    CURRENT.try_with(|scope| scope.recording().map(|_| scope.outgoing().text())).ok().flatten()
}

/// The `traceparent` for a request to another role, which logs the trace id even with traces off.
pub(crate) fn for_peer() -> Option<HeaderValue> {
    CURRENT.try_with(|scope| header(scope.outgoing())).ok()
}

/// Moves the current request into the trace that `traceparent` names, if it is well formed.
pub fn join(traceparent: &str) {
    if let Some(parent) = Parent::parse(traceparent) {
        let _ = CURRENT.try_with(|scope| *scope.context.lock() = TraceContext { parent, is_inherited: true });
    }
}

fn header(parent: Parent) -> HeaderValue {
    HeaderValue::try_from(parent.text()).expect("hex digits and hyphens make a header")
}

//! Reading and writing `traceparent`.

use http::{HeaderMap, HeaderValue};

use super::context::Parent;
use super::span::Place;
use super::tracer::caller;
use super::{CURRENT, TRACEPARENT};

const TRACESTATE: &str = "tracestate";

/// What W3C Trace Context asks a relay to carry.
const TRACESTATE_BYTES: usize = 512;

/// Names the current span in the headers of a request to someone else's server.
///
/// With traces off and no caller's trace to continue it names none, since "not sampled" would stop the server's own.
pub fn into_headers(headers: &mut HeaderMap) {
    let onward = CURRENT.try_with(|scope| (scope.span.is_some() || scope.place.lock().is_inherited, scope.onward()));
    let Ok((is_wanted, onward)) = onward else { return };
    let state_bytes: usize = headers.get_all(TRACESTATE).iter().map(HeaderValue::len).sum();
    if state_bytes > TRACESTATE_BYTES || caller(headers).is_none_or(|caller| caller.trace != onward.trace) {
        headers.remove(TRACESTATE);
    }
    headers.remove(TRACEPARENT);
    if is_wanted {
        headers.insert(TRACEPARENT, header(onward));
    }
}

/// The current span as a `traceparent`, if that span is exported.
pub fn exported_parent() -> Option<String> {
    CURRENT.try_with(|scope| scope.recording().map(|_| scope.onward().text())).ok().flatten()
}

/// For another role, which wants the trace id even with traces off.
pub(crate) fn for_peer() -> Option<HeaderValue> {
    CURRENT.try_with(|scope| header(scope.onward())).ok()
}

/// Moves the current request into the trace that `traceparent` names, if it is well formed.
pub fn join(traceparent: &str) {
    if let Some(parent) = Parent::parse(traceparent) {
        let _ = CURRENT.try_with(|scope| *scope.place.lock() = Place { parent, is_inherited: true });
    }
}

fn header(parent: Parent) -> HeaderValue {
    HeaderValue::try_from(parent.text()).expect("hex digits and hyphens make a header")
}

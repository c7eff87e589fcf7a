//! Reading and writing `traceparent`, in headers and in MCP's `_meta`.

use bursar_wire::excerpt;
use bursar_wire::mcp::{Edit, Message};
use bytes::Bytes;
use http::{HeaderMap, HeaderValue};

use super::context::Parent;
use super::span::Place;
use super::tracer::caller;
use super::{CURRENT, NOTE_CHARS, TRACEPARENT, note, with_details};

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

/// Names the current span in a request's `_meta`, if that span is exported.
pub fn into_meta(request: Edit) -> Edit {
    match recorded() {
        Some(onward) => request.with_meta(TRACEPARENT, &onward.text()),
        None => request,
    }
}

/// A message's bytes, with [`into_meta`] applied if it is a request. They are copied only if that changes them.
pub fn body_of(message: &Message) -> Bytes {
    if message.id().is_some() && message.method().is_some() && recorded().is_some() {
        return into_meta(message.edit()).finish();
    }
    message.bytes().clone()
}

/// For another role, which wants the trace id even with traces off.
pub(crate) fn for_peer() -> Option<HeaderValue> {
    CURRENT.try_with(|scope| header(scope.onward())).ok()
}

/// Takes in a request's body. A parent in `_meta` wins: it is the call's, and a header may be only a proxy's.
pub(crate) fn read_message(message: &Message) {
    if let Some(parent) = message.meta(TRACEPARENT).and_then(|text| Parent::parse(text.as_str()?)) {
        let _ = CURRENT.try_with(|scope| *scope.place.lock() = Place { parent, is_inherited: true });
    }
    let Some(method) = message.method() else { return };
    note("mcp.method.name", method);
    if let Some(tool) = message.tool() {
        note("gen_ai.tool.name", tool);
    }
    with_details(|details| {
        let name = message.tool().map_or_else(|| method.to_owned(), |tool| format!("{method} {tool}"));
        details.name = excerpt(&name, NOTE_CHARS).to_string();
    });
}

fn recorded() -> Option<Parent> {
    CURRENT.try_with(|scope| scope.recording().map(|_| scope.onward())).ok().flatten()
}

fn header(parent: Parent) -> HeaderValue {
    HeaderValue::try_from(parent.text()).expect("hex digits and hyphens make a header")
}

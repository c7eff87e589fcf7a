//! The trace context in a message's `_meta`.

use bursar_host::trace;
use bursar_wire::mcp::{Edit, Message};
use bytes::Bytes;

const KEY: &str = "traceparent";

/// Names the current span in a request's `_meta`, if that span is exported.
pub fn into_meta(request: Edit) -> Edit {
    match trace::exported_parent() {
        Some(parent) => request.with_meta(KEY, &parent),
        None => request,
    }
}

/// A message's bytes, with [`into_meta`] applied if it is a request. They are copied only if that changes them.
pub fn body_of(message: &Message) -> Bytes {
    match trace::exported_parent().filter(|_| message.id().is_some() && message.method().is_some()) {
        Some(parent) => message.edit().with_meta(KEY, &parent).finish(),
        None => message.bytes().clone(),
    }
}

/// Names the current span after its request. A parent in `_meta` overrides the header, which a proxy may have set.
pub(crate) fn describe_span(message: &Message) {
    if let Some(parent) = message.meta(KEY).and_then(|parent| parent.as_str()) {
        trace::join(parent);
    }
    let Some(method) = message.method() else { return };
    trace::note("mcp.method.name", method);
    if let Some(tool) = message.tool() {
        trace::note("gen_ai.tool.name", tool);
    }
    trace::rename(|| message.tool().map_or_else(|| method.to_owned(), |tool| format!("{method} {tool}")));
}

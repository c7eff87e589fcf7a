//! The answer to a request whose body there is no room for. It is the same at every listener.

use axum::body::Body;
use axum::response::{IntoResponse, Response};
use http::StatusCode;
use http::header::{CACHE_CONTROL, CONTENT_TYPE, RETRY_AFTER};
use serde_json::json;

use crate::memory::NoRoom;
use crate::{Host, REFUSAL_HEADER};

/// Logs and counts the refusal. It does not say that nothing was paid, since the request may be a retry.
pub(super) fn refuse(no_room: NoRoom, role: &'static str, host: &Host) -> Response<Body> {
    let (code, status, number) = match no_room {
        NoRoom::Full => ("UNAVAILABLE", StatusCode::SERVICE_UNAVAILABLE, -32603),
        NoRoom::ShareUsed => ("RATE_LIMITED", StatusCode::TOO_MANY_REQUESTS, -32600),
    };
    if host.should_log(&(role, code)) {
        tracing::info!(role, code, reason = %no_room, "refused at entry");
    }
    host.metrics.refused(role, code);
    let message = format!("{code}: {no_room}; send the same request again");
    let body = json!({ "jsonrpc": "2.0", "error": { "code": number, "message": message, "data": { "code": code } } });
    let headers =
        [(REFUSAL_HEADER, code), (RETRY_AFTER, "1"), (CACHE_CONTROL, "no-store"), (CONTENT_TYPE, "application/json")];
    (status, headers, body.to_string()).into_response()
}

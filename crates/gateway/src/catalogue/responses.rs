//! The JSON-RPC responses that the catalogue writes itself.

use axum::body::Body;
use axum::response::{IntoResponse, Response};
use http::StatusCode;
use http::header::{CACHE_CONTROL, CONTENT_TYPE};
use serde_json::{Value, json};

const INVALID_PARAMS: i32 = -32602;

pub fn result(id: &Value, result: Value) -> Response {
    json_rpc(StatusCode::OK, id, "result", result)
}

pub fn invalid_params(id: &Value, why: &str) -> Response {
    json_rpc(StatusCode::OK, id, "error", json!({ "code": INVALID_PARAMS, "message": why }))
}

pub fn json_rpc(status: StatusCode, id: &Value, member: &str, content: Value) -> Response {
    (status, json_body(json!({ "jsonrpc": "2.0", "id": id, member: content }).to_string().into())).into_response()
}

pub fn json_body(body: Body) -> Response {
    ([(CACHE_CONTROL, "private, no-store"), (CONTENT_TYPE, "application/json")], body).into_response()
}

/// A built-in tool's result, for a model and for a program.
pub fn tool_result(id: &Value, text: &str, data: Value) -> Response {
    let content = json!([{ "type": "text", "text": text }]);
    result(id, json!({ "resultType": "complete", "content": content, "structuredContent": data, "isError": false }))
}

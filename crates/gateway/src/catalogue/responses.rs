//! The JSON-RPC responses that the catalogue writes itself.

use axum::response::{IntoResponse, Json, Response};
use http::StatusCode;
use http::header::CACHE_CONTROL;
use serde_json::{Value, json};

const INVALID_PARAMS: i32 = -32602;

pub fn result(id: &Value, result: Value) -> Response {
    json_rpc(StatusCode::OK, id, "result", result)
}

pub fn invalid_params(id: &Value, why: &str) -> Response {
    json_rpc(StatusCode::OK, id, "error", json!({ "code": INVALID_PARAMS, "message": why }))
}

pub fn json_rpc(status: StatusCode, id: &Value, member: &str, content: Value) -> Response {
    (status, [(CACHE_CONTROL, "private, no-store")], Json(json!({ "jsonrpc": "2.0", "id": id, member: content })))
        .into_response()
}

/// A built-in tool's result, for a model and for a program.
pub fn tool_result(id: &Value, text: &str, data: Value) -> Response {
    let content = json!([{ "type": "text", "text": text }]);
    result(id, json!({ "resultType": "complete", "content": content, "structuredContent": data, "isError": false }))
}

//! Ethereum's JSON-RPC: envelopes and batches.

mod block;
mod error;
mod filter;
mod methods;
mod params;
mod render;

use axum::http::StatusCode;
use serde_json::{Value, json};

use self::{error::RpcError, params::Params};
use crate::node::Node;

/// The code under which Base's public endpoint is reported to refuse logs.
const RATE_LIMITED: i32 = -32011;

/// Answers a request, or a batch of them.
pub(crate) fn answer(node: &mut Node, body: &[u8]) -> (StatusCode, Value) {
    let request: Value = match serde_json::from_slice(body) {
        Ok(request) => request,
        Err(error) => return (StatusCode::OK, respond(&Value::Null, Err(RpcError::new(-32700, error)))),
    };
    let calls = request.as_array().map_or(std::slice::from_ref(&request), Vec::as_slice);
    node.usage.count(calls);
    if node.limits.is_down {
        return (StatusCode::SERVICE_UNAVAILABLE, Value::Null);
    }
    if node.limits.refuses_logs && calls.iter().any(|call| call["method"] == "eth_getLogs") {
        let refusal = RpcError::new(RATE_LIMITED, "over rate limit");
        return (StatusCode::TOO_MANY_REQUESTS, respond(&Value::Null, Err(refusal)));
    }
    let answer = match &request {
        Value::Array(batch) if batch.is_empty() || batch.len() > node.limits.batch_size => {
            let limit = format!("a batch holds from 1 to {} calls", node.limits.batch_size);
            respond(&Value::Null, Err(RpcError::new(-32600, limit)))
        }
        Value::Array(batch) => batch.iter().map(|request| answer_one(node, request)).collect(),
        request => answer_one(node, request),
    };
    (StatusCode::OK, answer)
}

fn answer_one(node: &mut Node, request: &Value) -> Value {
    let is_within_rate = node.usage.admit(node.limits.calls_per_second);
    let outcome = match request["method"].as_str() {
        _ if !is_within_rate => Err(RpcError::new(429, "too many calls per second")),
        Some(method) => methods::call(node, method, Params(&request["params"])),
        None => Err(RpcError::new(-32600, "a request needs a method")),
    };
    respond(&request["id"], outcome)
}

fn respond(id: &Value, outcome: Result<Value, RpcError>) -> Value {
    let mut response = json!({"jsonrpc": "2.0", "id": id});
    match outcome {
        Ok(result) => response["result"] = result,
        Err(error) => response["error"] = json!(error),
    }
    response
}

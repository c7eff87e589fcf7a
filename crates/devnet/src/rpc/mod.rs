//! Ethereum's JSON-RPC: envelopes and batches.

mod block;
mod error;
mod filter;
mod methods;
mod params;
mod render;

use serde_json::{Value, json};

use self::{error::RpcError, params::Params};
use crate::node::Node;

/// Answers a request, or a batch of them.
pub(crate) fn answer(node: &mut Node, body: &[u8]) -> Value {
    match serde_json::from_slice(body) {
        Err(error) => respond(&Value::Null, Err(RpcError::new(-32700, error))),
        Ok(Value::Array(batch)) if batch.is_empty() || batch.len() > node.limits.batch_size => {
            let limit = format!("a batch holds from 1 to {} calls", node.limits.batch_size);
            respond(&Value::Null, Err(RpcError::new(-32600, limit)))
        }
        Ok(Value::Array(batch)) => batch.iter().map(|request| answer_one(node, request)).collect(),
        Ok(request) => answer_one(node, &request),
    }
}

fn answer_one(node: &mut Node, request: &Value) -> Value {
    let outcome = match request["method"].as_str() {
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

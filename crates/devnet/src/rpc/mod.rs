//! Ethereum's JSON-RPC: envelopes and batches.

mod filter;
mod methods;
mod render;

use alloy_primitives::Bytes;
use serde::{Serialize, de::DeserializeOwned};
use serde_json::{Value, json};

use crate::node::Node;

/// The limits of a public provider, for tests of the code that must live with them.
#[derive(Clone, Copy, Debug)]
pub struct Limits {
    /// The most blocks that one `eth_getLogs` may cover.
    pub log_range: u64,
    /// The most logs that one `eth_getLogs` may return.
    pub log_results: usize,
    /// The most calls in one batch.
    pub batch_size: usize,
}

impl Default for Limits {
    fn default() -> Self {
        Self { log_range: u64::MAX, log_results: 10_000, batch_size: 1_000 }
    }
}

/// Answers a request, or a batch of them.
pub(crate) fn answer(node: &mut Node, body: &[u8]) -> Value {
    match serde_json::from_slice(body) {
        Err(error) => respond(&Value::Null, Err(Fault::new(-32700, error))),
        Ok(Value::Array(batch)) if batch.is_empty() || batch.len() > node.limits.batch_size => {
            let limit = format!("a batch holds from 1 to {} calls", node.limits.batch_size);
            respond(&Value::Null, Err(Fault::new(-32600, limit)))
        }
        Ok(Value::Array(batch)) => batch.iter().map(|request| answer_one(node, request)).collect(),
        Ok(request) => answer_one(node, &request),
    }
}

fn answer_one(node: &mut Node, request: &Value) -> Value {
    let outcome = match request["method"].as_str() {
        Some(method) => methods::call(node, method, Params(&request["params"])),
        None => Err(Fault::new(-32600, "a request needs a method")),
    };
    respond(&request["id"], outcome)
}

fn respond(id: &Value, outcome: Result<Value, Fault>) -> Value {
    let mut response = json!({"jsonrpc": "2.0", "id": id});
    match outcome {
        Ok(result) => response["result"] = result,
        Err(fault) => response["error"] = json!(fault),
    }
    response
}

#[derive(Serialize)]
struct Fault {
    code: i32,
    message: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    data: Option<Bytes>,
}

impl Fault {
    fn new(code: i32, message: impl ToString) -> Self {
        Self { code, message: message.to_string(), data: None }
    }

    /// The code under which nodes refuse a well-formed request.
    fn refused(message: impl ToString) -> Self {
        Self::new(-32000, message)
    }
}

#[derive(Clone, Copy)]
struct Params<'a>(&'a Value);

impl Params<'_> {
    /// A parameter that is left out reads as null.
    fn get<T: DeserializeOwned>(self, position: usize) -> Result<T, Fault> {
        T::deserialize(&self.0[position]).map_err(|error| Fault::new(-32602, format!("parameter {position}: {error}")))
    }
}

//! JSON-RPC calls, and a node's answers to them.

use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::{ChainError, Rejection};

/// A JSON-RPC method and its parameters.
#[derive(Clone)]
pub struct RpcCall {
    method: &'static str,
    params: Value,
    /// Whether it names a block that is known to exist. A node that lacks the block lags, and is asked again.
    pub(crate) names_known_block: bool,
}

/// A node's result or error for one call.
#[derive(Clone)]
pub struct RpcAnswer(pub(crate) Result<Value, Rejection>);

impl RpcCall {
    /// `params` is a JSON array.
    pub fn new(method: &'static str, params: Value) -> Self {
        Self { method, params, names_known_block: false }
    }

    /// Marks a call about a block that a node has shown. One that lacks it is then given time to catch up.
    pub fn of_known_block(self) -> Self {
        Self { names_known_block: true, ..self }
    }

    pub(crate) fn to_request(&self, id: usize) -> Value {
        json!({"jsonrpc": "2.0", "id": id, "method": self.method, "params": self.params})
    }

    /// Whether to send it again if it gets no answer. A transaction's sender decides that for itself, and a query for
    /// logs is narrowed instead.
    pub(crate) fn is_repeatable(&self) -> bool {
        !matches!(self.method, "eth_sendRawTransaction" | "eth_getLogs")
    }

    /// Whether another node might answer better. A revert, or a refused transaction, is an answer.
    pub(crate) fn is_unanswered_by(&self, answer: &RpcAnswer) -> bool {
        match &answer.0 {
            Ok(result) => result.is_null() && (self.names_known_block || self.method == "eth_getBlockByNumber"),
            Err(rejection) => !rejection.is_revert() && self.method != "eth_sendRawTransaction",
        }
    }
}

impl RpcAnswer {
    /// The result as a `T`, or the node's rejection.
    pub fn read<T: DeserializeOwned>(self) -> Result<T, ChainError> {
        serde_json::from_value(self.0?).map_err(|error| ChainError::Malformed(error.to_string()))
    }

    pub(crate) fn from_response(response: &mut Value) -> Option<Self> {
        match response.get("error").filter(|error| !error.is_null()) {
            Some(error) => Some(Self(Err(Rejection::read(error)))),
            None => response.get_mut("result").map(|result| Self(Ok(result.take()))),
        }
    }
}

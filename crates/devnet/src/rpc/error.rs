//! JSON-RPC's error object.

use alloy_primitives::Bytes;
use serde::Serialize;

#[derive(Serialize)]
pub(super) struct RpcError {
    pub(super) code: i32,
    pub(super) message: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) data: Option<Bytes>,
}

impl RpcError {
    pub(super) fn new(code: i32, message: impl ToString) -> Self {
        Self { code, message: message.to_string(), data: None }
    }

    /// The code under which nodes refuse a well-formed request.
    pub(super) fn refused(message: impl ToString) -> Self {
        Self::new(-32000, message)
    }
}

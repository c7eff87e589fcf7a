//! The messages that the paywall sends as an MCP client in its own name.

use alloy_primitives::hex;
use bursar_host::Host;
use bursar_wire::mcp::{Reply, SESSION_VERSIONS, STATELESS_VERSION, meta};
use bytes::Bytes;
use serde_json::{Value, json};

pub const METHOD_NOT_FOUND: i32 = -32601;

/// A server may route a response by its id, and would hand it to a buyer's free request that had the same one.
pub fn unguessable_id(host: &Host) -> String {
    hex::encode(host.entropy.bytes::<16>())
}

pub fn request(id: &str, method: &str, params: &Value) -> Bytes {
    json!({ "jsonrpc": "2.0", "id": id, "method": method, "params": params }).to_string().into()
}

/// `params` as MCP 2026-07-28 wants them.
pub fn stateless(mut params: Value) -> Value {
    params["_meta"] = json!({ meta::PROTOCOL_VERSION: STATELESS_VERSION, meta::CLIENT_CAPABILITIES: {} });
    params
}

/// The `params` of `initialize`. With no capabilities, a server asks for no roots, sampling or input.
pub fn introduction() -> Value {
    json!({ "protocolVersion": SESSION_VERSIONS[0], "capabilities": {}, "clientInfo": name() })
}

pub fn name() -> Value {
    json!({ "name": "bursar-paywall", "version": env!("CARGO_PKG_VERSION") })
}

/// `None` for an error.
pub fn result(reply: &Reply) -> Option<Value> {
    serde_json::from_slice(&reply.result()?.to_bytes()).ok()
}

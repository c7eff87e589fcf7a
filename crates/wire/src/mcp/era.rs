//! The versions of MCP, and the messages that Bursar sends when it is itself a client or a server.

use serde_json::{Value, json};

use super::{Message, meta};

/// The first protocol version without sessions.
pub const STATELESS_VERSION: &str = "2026-07-28";
/// The versions with a handshake that Streamable HTTP has, newest first.
pub const SESSION_VERSIONS: [&str; 3] = ["2025-11-25", "2025-06-18", "2025-03-26"];
/// The `User-Agent` by which `bursar connect` says that its client is the Python SDK, which may give up within seconds.
pub const RELAYED_PYTHON_SDK: &str = "bursar-connect (Python SDK)";
/// The header that names a session.
pub const SESSION_HEADER: &str = "mcp-session-id";

/// The two families of MCP's Streamable HTTP.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Era {
    /// 2025-03-26 to 2025-11-25: a handshake, and perhaps a session.
    Sessions,
    /// 2026-07-28 and later: every request stands alone.
    Stateless,
}

/// Every version that is served, newest first.
pub fn versions() -> Vec<&'static str> {
    [STATELESS_VERSION].into_iter().chain(SESSION_VERSIONS).collect()
}

/// The notification that ends a handshake.
pub fn initialized() -> Value {
    json!({ "jsonrpc": "2.0", "method": "notifications/initialized" })
}

/// The notification that cancels a request.
pub fn cancellation(id: &Value) -> Value {
    json!({ "jsonrpc": "2.0", "method": CANCELLED, "params": { "requestId": id } })
}

impl Message {
    /// The version to answer this `initialize` with.
    pub fn agreed_version(&self) -> &'static str {
        let wanted = self.param("protocolVersion").and_then(Value::as_str);
        SESSION_VERSIONS.into_iter().find(|version| Some(*version) == wanted).unwrap_or(SESSION_VERSIONS[0])
    }

    /// The response that refuses this request, if its version is newer than any that is served.
    pub fn version_refusal(&self) -> Option<Value> {
        let requested = self.meta(meta::PROTOCOL_VERSION)?.as_str().filter(|version| *version > STATELESS_VERSION)?;
        let data = json!({ "supported": versions(), "requested": requested });
        let error = json!({ "code": -32022, "message": "Unsupported protocol version", "data": data });
        Some(json!({ "jsonrpc": "2.0", "id": self.id(), "error": error }))
    }

    /// The id of the request that this cancels, if it is a [`cancellation`].
    pub fn cancelled_id(&self) -> Option<&Value> {
        self.param("requestId").filter(|_| self.method() == Some(CANCELLED))
    }
}

const CANCELLED: &str = "notifications/cancelled";

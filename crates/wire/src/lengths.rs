//! The longest text from outside that may identify something, in bytes.
//!
//! A longer one is refused, since cutting it could make two things one. Text that is only quoted is cut instead, with
//! [`excerpt`](crate::excerpt). Each role checks these for itself.

use serde_json::Value;

use crate::mcp::Message;

/// The name of a tool, a prompt or a target; a JSON-RPC method or id; a token's `sub`.
pub const NAME: usize = 1 << 10;
/// A task or an idempotency key.
pub const LABEL: usize = 255;
/// The path of a plain HTTP request, which the ledger keeps as its tool's name.
pub const PATH: usize = 4 << 10;
/// A URL with its query, or a resource's URI.
pub const URL: usize = 16 << 10;
/// An MCP session's id. Some servers keep their state in it.
pub const SESSION: usize = 8 << 10;
/// A token, and so also the claims that the ledger keeps. One from Entra with 200 groups has about 12 KiB.
pub const TOKEN: usize = 32 << 10;

/// A text is over its limit. The message does not quote it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{what} is over the limit of {max_bytes} bytes")]
pub struct TooLong {
    what: &'static str,
    max_bytes: usize,
}

/// Refuses `text` if it is over `max_bytes`. `what` names it in the error.
pub fn check(what: &'static str, text: impl AsRef<[u8]>, max_bytes: usize) -> Result<(), TooLong> {
    if text.as_ref().len() <= max_bytes { Ok(()) } else { Err(TooLong { what, max_bytes }) }
}

/// Checks a message's id, its method, and the name of what it calls, fetches or reads.
pub fn check_message(message: &Message) -> Result<(), TooLong> {
    check("the JSON-RPC id", message.id().and_then(Value::as_str).unwrap_or_default(), NAME)?;
    check("the method", message.method().unwrap_or_default(), NAME)?;
    match (message.method(), message.name()) {
        (Some("resources/read"), Some(uri)) => check("the resource's URI", uri, URL),
        (_, name) => check("the name", name.unwrap_or_default(), NAME),
    }
}

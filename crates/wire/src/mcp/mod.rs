//! MCP's JSON-RPC messages, as a relay needs them: checked, read and lightly edited, but never rebuilt.

mod digest;
mod era;
mod message;
mod reply;
mod routing;

pub use digest::is_param_header;
pub use era::{
    Era, RELAYED_PYTHON_SDK, SESSION_HEADER, SESSION_VERSIONS, STATELESS_VERSION, cancellation, initialized, versions,
};
pub use message::{Edit, Message, MessageError};
pub use reply::{Ending, Reply, ReplyError};
pub use routing::{HeaderMismatch, header_text};

/// The method that calls a tool.
pub const TOOLS_CALL: &str = "tools/call";
/// The method that lists tools.
pub const TOOLS_LIST: &str = "tools/list";
/// The method that opens a session.
pub const INITIALIZE: &str = "initialize";
/// What stands for a tool's name in rules and the ledger when a list of tools is bought.
pub const LIST_PURCHASE: &str = "bursar:tools/list";
/// The same when a handshake is bought.
pub const HANDSHAKE_PURCHASE: &str = "bursar:initialize";

/// Keys of `_meta`.
pub mod meta {
    /// In a request: the protocol version, from 2026-07-28 on.
    pub const PROTOCOL_VERSION: &str = "io.modelcontextprotocol/protocolVersion";
    /// In a request: what the client can do, from 2026-07-28 on.
    pub const CLIENT_CAPABILITIES: &str = "io.modelcontextprotocol/clientCapabilities";
    /// In a request: who the client is, from 2026-07-28 on.
    pub const CLIENT_INFO: &str = "io.modelcontextprotocol/clientInfo";
    /// In a request: the x402 payment.
    pub const PAYMENT: &str = "x402/payment";
    /// In a request: the agent's idempotency key.
    pub const IDEMPOTENCY_KEY: &str = "bursar/idempotency-key";
    /// In a paid request, from a paywall to its upstream: who pays, how much, and for which sale.
    pub const SALE: &str = "bursar/sale";
    /// In a result: who the server is, from 2026-07-28 on.
    pub const SERVER_INFO: &str = "io.modelcontextprotocol/serverInfo";
    /// In a result: the x402 settlement.
    pub const PAYMENT_RESPONSE: &str = "x402/payment-response";
    /// In a result: the terms, in Cloudflare's dialect.
    pub const CLOUDFLARE_TERMS: &str = "x402/error";
    /// In a result: what the gateway paid.
    pub const PURCHASE: &str = "bursar/payment";
    /// Marks a result that comes from an earlier, identical call.
    pub const EARLIER: &str = "bursar/earlier";
    /// In a result: that an earlier payment bought it, and this one was not charged.
    pub const COLLECTED: &str = "bursar/collected";
    /// In a result: why Bursar refused.
    pub const REFUSAL: &str = "bursar/refusal";
    /// In a listed tool: its advertised price.
    pub const PRICE: &str = "bursar/price";
}

//! x402 and MCP messages, strict JSON and EIP-3009 hashing. No I/O.

mod eip3009;
pub mod json;
pub mod mcp;
pub mod plain;
mod quoting;
mod text;
pub mod x402;

pub use eip3009::{Authorization, SignatureError};
pub use quoting::{escape_invisible, excerpt, is_invisible, one_line};

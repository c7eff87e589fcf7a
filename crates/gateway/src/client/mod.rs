//! The gateway as a vendor's MCP client, in whichever era the vendor speaks.

mod link;
mod mirrors;
mod visit;

use alloy_primitives::hex;
use bursar_host::Host;
use serde_json::{Value, json};

pub use link::Link;
pub use mirrors::Mirrors;
pub use visit::{Trouble, Visit, has_lost_its_link};

/// A request id that no session has seen, and no agent can guess.
pub fn fresh_id(host: &Host) -> String {
    format!("bursar-{}", hex::encode(host.entropy.bytes::<16>()))
}

/// How the gateway names itself, as a client and as a server.
pub fn implementation() -> Value {
    json!({ "name": "bursar", "version": env!("CARGO_PKG_VERSION") })
}

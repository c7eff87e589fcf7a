//! The agents' way out: buys tool calls that the authority approved.
//!
//! A [`Config`] resolves to [`Settings`], from which a [`Gateway`] is made. It holds no payment key, approves nothing
//! and stores nothing. `purchase/mod.rs` is the buying steps in order; [`enforcement`] is the last check before a
//! payment leaves.

mod call;
mod config;
pub mod enforcement;
mod gateway;
mod line;
mod memory;
mod online;
mod peers;
mod purchase;
mod refusal;

pub use config::{Config, PaymentsConfig, PeerConfig, Settings, TargetConfig};
pub use gateway::Gateway;
pub use peers::MissingPeer;
pub use purchase::{Binding, paid_request};
pub use refusal::refused_by;

/// What logs and metrics call this role.
const ROLE: &str = "gateway";

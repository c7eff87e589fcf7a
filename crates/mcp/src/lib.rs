//! MCP over HTTP, as the gateway and the paywall both speak it.
//!
//! An [`Entry`] checks a request that comes in. The role sends it to an [`Upstream`], and either passes the answer
//! straight back, or reads it as an [`Answer`] and replies through a [`Responder`].

mod entry;
mod headers;
mod limits;
mod relay;
pub mod traceparent;

pub use entry::*;
pub use headers::Crossing;
pub use limits::Limits;
pub use relay::*;

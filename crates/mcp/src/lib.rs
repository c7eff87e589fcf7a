//! MCP, as the gateway, the paywall and the commands speak it.
//!
//! An [`Entry`] checks a request that comes in. The role sends it to an [`Upstream`], and either passes the answer
//! straight back, or reads it as an [`Answer`] and replies through a [`Responder`].
//!
//! [`client`] makes requests in Bursar's own name, and [`stdio`] turns a child process into an [`Upstream`].
//! [`plain`] serves an API that is not MCP beside those.

pub mod client;
mod entry;
mod headers;
mod limits;
mod paging;
pub mod plain;
mod refusal_rate;
mod relay;
pub mod stdio;
mod tasks;
pub mod traceparent;

pub use entry::*;
pub use headers::HeaderFilter;
pub use limits::Limits;
pub use refusal_rate::{RefusalRate, TooManyRefusals};
pub use relay::*;
pub use tasks::without_tasks;

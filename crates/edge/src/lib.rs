//! What the roles share where they meet the outside: the host they run on, listeners, identity, entry and relaying.
//!
//! A request comes in through a [`Listener`] and is checked by an [`Entry`]. The role sends it to an [`Upstream`],
//! and either passes the answer straight back, or reads it as an [`Answer`] and replies through a [`Responder`].

pub mod body;
mod entry;
mod host;
mod identity;
mod limits;
mod listener;
mod relay;
mod secret_header;
mod telemetry;
mod tls;
pub mod trace;

pub use bursar_receipt::Principal;
pub use entry::*;
pub use host::*;
pub use identity::*;
pub use limits::Limits;
pub use listener::*;
pub use relay::*;
pub use secret_header::secret_header;
pub use telemetry::{MetricsConfig, MetricsListener, Telemetry, TelemetryConfig};
pub use tls::{ClientTls, ClientTlsConfig, ServerTls, ServerTlsConfig};

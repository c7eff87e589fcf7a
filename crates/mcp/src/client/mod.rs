//! Bursar as an MCP client, in whichever era the server speaks.
//!
//! A [`Client`] sends requests over Streamable HTTP. Its handshake gives a [`Connection`], which says what each later
//! request must carry. The handshake with a [stdio server](crate::stdio) shares the messages, but not the transport.

mod cache_hints;
mod connection;
mod error;
mod http_client;
pub(crate) mod messages;
mod mirrors;
mod pages;
mod recognition;
mod results;

pub use cache_hints::CacheHints;
pub use connection::{Connection, needs_reconnect};
pub use error::ClientError;
pub use http_client::Client;
pub use messages::{METHOD_NOT_FOUND, implementation, initialize_params, random_id, reply_to_server};
pub use mirrors::Mirrors;
pub use pages::ToolPages;
pub use recognition::{Recognized, recognize};
pub use results::read_session;

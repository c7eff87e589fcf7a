//! The seam between the HTTP client and the network.

use async_trait::async_trait;
use axum::body::Body;
use bytes::Bytes;
use http::{Request, Response};

/// The network: real connections, or a simulation's.
#[async_trait]
pub trait Transport: Send + Sync {
    /// Sends a request with an absolute URI, and resolves when the head of the answer has come.
    async fn send(&self, request: Request<Bytes>) -> Result<Response<Body>, SendError>;
}

/// Why no answer came. Money depends on the difference, so any doubt is [`SendError::MaybeSent`].
#[derive(Debug, Clone, thiserror::Error)]
pub enum SendError {
    /// Not one byte of the request left this process.
    #[error("not sent: {0}")]
    NotSent(String),
    /// The peer may have received the request and acted on it.
    #[error("no answer: {0}")]
    MaybeSent(String),
}

//! Carries JSON-RPC bodies to a node and back.

use std::time::Duration;

use async_trait::async_trait;
use bursar_config::HttpUrl;
use bursar_host::body::ReadError;
use bursar_host::{CallError, Client, SendError};
use http::header::CONTENT_TYPE;
use http::{Request, StatusCode};
use serde_json::Value;
use tokio::time::timeout;

use crate::ChainError;

const TIMEOUT: Duration = Duration::from_secs(15);
const MAX_ANSWER_BYTES: usize = 16 << 20;

/// A way to reach a node: HTTP in production, a model of the chain in a simulation.
#[async_trait]
pub trait Transport: Send + Sync {
    /// Sends one request, or an array of them, and returns the node's answer as it came.
    async fn exchange(&self, request: Value) -> Result<Value, ChainError>;
}

/// JSON-RPC over HTTP, bounded in time and size. It follows no redirect.
pub struct HttpTransport {
    client: Client,
    url: HttpUrl,
}

impl HttpTransport {
    /// Sends nothing yet.
    pub fn new(url: HttpUrl) -> Self {
        Self { client: Client::system(), url }
    }
}

#[async_trait]
impl Transport for HttpTransport {
    async fn exchange(&self, request: Value) -> Result<Value, ChainError> {
        let post = Request::post(self.url.as_str()).header(CONTENT_TYPE, "application/json");
        let post = post.body(request.to_string().into()).map_err(|error| ChainError::Unreachable(error.to_string()))?;
        let answer = timeout(TIMEOUT, self.client.fetch(post, MAX_ANSWER_BYTES, Duration::MAX)).await;
        let answer = answer.map_err(|_| ChainError::TimedOut)?.map_err(|error| match error {
            CallError::Read(ReadError::TooLarge(_)) => ChainError::TooLarge,
            CallError::Send(SendError::NotSent(cause) | SendError::MaybeSent(cause)) => ChainError::Unreachable(cause),
            error => ChainError::Unreachable(error.to_string()),
        })?;
        let status = answer.status();
        match status {
            StatusCode::TOO_MANY_REQUESTS => return Err(ChainError::RateLimited),
            StatusCode::PAYLOAD_TOO_LARGE => return Err(ChainError::TooLarge),
            StatusCode::REQUEST_TIMEOUT | StatusCode::GATEWAY_TIMEOUT => return Err(ChainError::TimedOut),
            _ => {}
        }
        // Several providers explain a limit in JSON-RPC under a 4xx or 5xx status, so the body is read first.
        let explains = |answer: &Value| status.is_success() || answer.is_array() || answer.get("error").is_some();
        let answer = serde_json::from_slice(answer.body()).ok().filter(explains);
        answer.ok_or_else(|| ChainError::Unreachable(format!("HTTP {status} without JSON-RPC")))
    }
}

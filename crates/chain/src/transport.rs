//! Carries JSON-RPC bodies to a node and back.

use std::{error::Error, time::Duration};

use async_trait::async_trait;
use bursar_config::HttpUrl;
use reqwest::{Client, StatusCode, redirect::Policy};
use serde_json::Value;

use crate::ChainError;

const TIMEOUT: Duration = Duration::from_secs(15);
/// Firewalls in front of providers refuse a request that has none.
const USER_AGENT: &str = concat!("bursar/", env!("CARGO_PKG_VERSION"));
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
    /// Uses the environment's proxy, except for a node on this machine.
    pub fn new(url: HttpUrl) -> Result<Self, ChainError> {
        let mut client = Client::builder().timeout(TIMEOUT).user_agent(USER_AGENT).redirect(Policy::none());
        if url.is_loopback() {
            client = client.no_proxy();
        }
        if url.scheme() == "http" {
            // Plain HTTP needs no trust roots, and loading the system's is slow or, in a bare container, impossible.
            client = client.tls_certs_only([]);
        }
        Ok(Self { client: client.build().map_err(unreachable)?, url })
    }
}

#[async_trait]
impl Transport for HttpTransport {
    async fn exchange(&self, request: Value) -> Result<Value, ChainError> {
        let mut response = self.client.post((*self.url).clone()).json(&request).send().await.map_err(unreachable)?;
        let status = response.status();
        match status {
            StatusCode::TOO_MANY_REQUESTS => return Err(ChainError::RateLimited),
            StatusCode::PAYLOAD_TOO_LARGE => return Err(ChainError::TooLarge),
            StatusCode::REQUEST_TIMEOUT | StatusCode::GATEWAY_TIMEOUT => return Err(ChainError::TimedOut),
            _ => {}
        }
        let mut body = Vec::new();
        while let Some(chunk) = response.chunk().await.map_err(unreachable)? {
            if body.len() + chunk.len() > MAX_ANSWER_BYTES {
                return Err(ChainError::TooLarge);
            }
            body.extend_from_slice(&chunk);
        }
        // Several providers explain a limit in JSON-RPC under a 4xx or 5xx status, so the body speaks first.
        let explains = |answer: &Value| status.is_success() || answer.is_array() || answer.get("error").is_some();
        let answer = serde_json::from_slice(&body).ok().filter(explains);
        answer.ok_or_else(|| ChainError::Unreachable(format!("HTTP {status} without JSON-RPC")))
    }
}

fn unreachable(error: reqwest::Error) -> ChainError {
    if error.is_timeout() && !error.is_connect() {
        return ChainError::TimedOut;
    }
    let error = error.without_url();
    let mut cause: &dyn Error = &error;
    while let Some(deeper) = cause.source() {
        cause = deeper;
    }
    ChainError::Unreachable(cause.to_string())
}

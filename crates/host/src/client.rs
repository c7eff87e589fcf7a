//! Outbound HTTP, whose errors say whether the peer may have seen the request.

use std::sync::Arc;
use std::time::Duration;

use crate::pool::Pool;
use axum::body::Body;
use bytes::Bytes;
use http::header::{ACCEPT, ACCEPT_ENCODING, AUTHORIZATION, CONTENT_LENGTH, CONTENT_TYPE};
use http::{HeaderValue, Method, Request, Response, StatusCode};
use secrecy::{ExposeSecret, SecretString};
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::time::{Instant, timeout};

use crate::body::{self, ReadError};
use crate::siblings::Siblings;
use crate::{ClientTls, Entropy, SendError, Transport, compression, trace};

/// Sends requests. It follows no redirect, uses no proxy, and never repeats a request that may have left.
#[derive(Clone)]
pub struct Client {
    transport: Arc<dyn Transport>,
    tls: Option<ClientTls>,
    /// Only real connections can reach this process's listeners.
    pub(crate) siblings: Option<Siblings>,
}

/// Why a call gave no usable answer.
#[derive(Debug, thiserror::Error)]
pub enum CallError {
    /// No answer began.
    #[error(transparent)]
    Send(#[from] SendError),
    /// The answer's body could not be read.
    #[error("unreadable answer: {0}")]
    Read(#[from] ReadError),
    /// The answer was not a success. The body may say why.
    #[error("answered {0}")]
    Status(StatusCode, Bytes),
    /// The answer was a success, but not the expected JSON.
    #[error("unexpected answer: {0}")]
    Json(serde_json::Error),
}

impl CallError {
    /// Whether the peer may have acted on the request.
    pub fn may_have_been_sent(&self) -> bool {
        !matches!(self, Self::Send(SendError::NotSent(_)))
    }
}

impl Client {
    /// Pooled connections that trust the machine's certificate authorities.
    pub fn system() -> Self {
        Self { siblings: Some(Siblings::new(&Entropy::system())), ..Self::new(Pool::system()) }
    }

    /// A client over another network.
    pub fn new(transport: impl Transport + 'static) -> Self {
        Self { transport: Arc::new(transport), tls: None, siblings: None }
    }

    /// The same client with a peer's own `tls:` settings, if it has any.
    pub fn with_tls(&self, tls: Option<ClientTls>) -> Self {
        Self { tls, ..self.clone() }
    }

    /// Sends a request and waits at most `within` for the head of the answer. The body streams, and is decoded if it
    /// comes compressed.
    pub async fn send(&self, mut request: Request<Bytes>, within: Duration) -> Result<Response<Body>, SendError> {
        // With no such header a server may use any encoding. Compression would hold events back, and hide lengths.
        request.headers_mut().insert(ACCEPT_ENCODING, HeaderValue::from_static("identity"));
        // Some servers answer 411 without this.
        if request.body().is_empty() && [Method::POST, Method::PUT, Method::PATCH].contains(request.method()) {
            request.headers_mut().insert(CONTENT_LENGTH, 0.into());
        }
        if let Some(tls) = &self.tls {
            request.extensions_mut().insert(tls.0.clone());
        }
        if let Some(siblings) = &self.siblings {
            siblings.mark(&mut request);
        }
        let late = |_| SendError::MaybeSent(format!("timed out after {within:?}"));
        let answer = timeout(within, self.transport.send(request)).await.map_err(late).flatten();
        trace::record_call_outcome(answer.as_ref().map(Response::status).map_err(|error| match error {
            SendError::NotSent(_) => "not_sent",
            SendError::MaybeSent(_) => "no_answer",
        }));
        answer.map(compression::decode)
    }

    /// Sends a request and reads the whole answer, whatever its status: at most `limit` bytes, all within `within`.
    pub async fn fetch(
        &self,
        request: Request<Bytes>,
        limit: usize,
        within: Duration,
    ) -> Result<Response<Bytes>, CallError> {
        let started = Instant::now();
        let (head, answer) = self.send(request, within).await?.into_parts();
        let answer = body::read_within(answer, limit, within.saturating_sub(started.elapsed())).await?;
        Ok(Response::from_parts(head, answer))
    }

    /// Gets a JSON document.
    pub async fn get_json<T: DeserializeOwned>(
        &self,
        url: &str,
        token: Option<&SecretString>,
        within: Duration,
    ) -> Result<T, CallError> {
        self.json(Request::get(url), Bytes::new(), token, within).await
    }

    /// Posts JSON, as part of the current trace, and reads the JSON of a 2xx answer.
    pub async fn post_json<T: DeserializeOwned>(
        &self,
        url: &str,
        token: Option<&SecretString>,
        message: &impl Serialize,
        within: Duration,
    ) -> Result<T, CallError> {
        let message = serde_json::to_vec(message).map_err(not_sent)?;
        let mut request = Request::post(url).header(CONTENT_TYPE, "application/json");
        if let Some(parent) = trace::for_peer() {
            request = request.header("traceparent", parent);
        }
        self.json(request, message.into(), token, within).await
    }

    async fn json<T: DeserializeOwned>(
        &self,
        mut request: http::request::Builder,
        message: Bytes,
        token: Option<&SecretString>,
        within: Duration,
    ) -> Result<T, CallError> {
        if let Some(token) = token {
            request = request.header(AUTHORIZATION, bearer(token).map_err(not_sent)?);
        }
        let request = request.header(ACCEPT, "application/json").body(message).map_err(not_sent)?;
        let answer = self.fetch(request, JSON_ANSWER_LIMIT, within).await?;
        if !answer.status().is_success() {
            return Err(CallError::Status(answer.status(), answer.into_body()));
        }
        serde_json::from_slice(answer.body()).map_err(CallError::Json)
    }
}

const JSON_ANSWER_LIMIT: usize = 16 << 20;

fn bearer(token: &SecretString) -> Result<HeaderValue, http::header::InvalidHeaderValue> {
    let mut value = HeaderValue::try_from(format!("Bearer {}", token.expose_secret()))?;
    value.set_sensitive(true);
    Ok(value)
}

fn not_sent(cause: impl ToString) -> SendError {
    SendError::NotSent(cause.to_string())
}

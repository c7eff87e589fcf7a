//! Requests that an entry refuses, and the HTTP and JSON-RPC errors that say so.

use std::sync::Arc;
use std::time::Duration;

use axum::body::Body;
use axum::response::{IntoResponse, Response};
use bursar_host::memory::NoRoom;
use bursar_host::{Host, REFUSAL_HEADER, RetryAfter};
use bursar_identity::Identity;
use bytes::Bytes;
use http::header::{ALLOW, CACHE_CONTROL, CONTENT_TYPE, RETRY_AFTER, WWW_AUTHENTICATE};
use http::{HeaderName, HeaderValue, StatusCode};
use serde_json::{Value, json};

use crate::RefusalRate;

/// A request that was turned away: an HTTP error with a JSON-RPC error as its body.
#[derive(Debug, thiserror::Error)]
#[error("{}: {}", self.code(), self.0.reason)]
pub struct Rejection(Box<Details>);

#[derive(Debug)]
struct Details {
    kind: RejectionKind,
    reason: String,
    id: Option<Value>,
    agent: Option<Arc<Identity>>,
    header: Option<(HeaderName, HeaderValue)>,
}

/// What was wrong.
#[derive(Debug, Clone, Copy)]
pub(crate) enum RejectionKind {
    Origin,
    Method,
    Unauthenticated,
    BodyTooLarge,
    HeaderTooLarge,
    UrlTooLong,
    Slow,
    NotJson,
    Malformed,
    /// A field that the protocol requires is missing.
    Incomplete,
    HeaderMismatch,
    Denied,
    RateLimited(RetryAfter),
    Unavailable,
}

impl RejectionKind {
    /// Bursar's refusal code, the HTTP status and the JSON-RPC error code.
    fn codes(self) -> (&'static str, StatusCode, i32) {
        const INVALID_REQUEST: i32 = -32600;
        match self {
            Self::Origin => ("ORIGIN_NOT_ALLOWED", StatusCode::FORBIDDEN, INVALID_REQUEST),
            Self::Method => ("METHOD_NOT_ALLOWED", StatusCode::METHOD_NOT_ALLOWED, INVALID_REQUEST),
            Self::Unauthenticated => ("UNAUTHENTICATED", StatusCode::UNAUTHORIZED, INVALID_REQUEST),
            Self::BodyTooLarge => ("TOO_LARGE", StatusCode::PAYLOAD_TOO_LARGE, INVALID_REQUEST),
            Self::HeaderTooLarge => ("TOO_LARGE", StatusCode::REQUEST_HEADER_FIELDS_TOO_LARGE, INVALID_REQUEST),
            Self::UrlTooLong => ("TOO_LARGE", StatusCode::URI_TOO_LONG, INVALID_REQUEST),
            Self::Slow => ("TOO_SLOW", StatusCode::REQUEST_TIMEOUT, INVALID_REQUEST),
            Self::NotJson => ("MALFORMED", StatusCode::BAD_REQUEST, -32700),
            Self::Malformed => ("MALFORMED", StatusCode::BAD_REQUEST, INVALID_REQUEST),
            Self::Incomplete => ("MALFORMED", StatusCode::BAD_REQUEST, -32602),
            Self::HeaderMismatch => ("HEADER_MISMATCH", StatusCode::BAD_REQUEST, -32020),
            Self::Denied => ("ACCESS_DENIED", StatusCode::FORBIDDEN, INVALID_REQUEST),
            Self::RateLimited(_) => ("RATE_LIMITED", StatusCode::TOO_MANY_REQUESTS, INVALID_REQUEST),
            Self::Unavailable => ("UNAVAILABLE", StatusCode::SERVICE_UNAVAILABLE, -32603),
        }
    }

    pub(crate) fn because(self, reason: impl ToString) -> Rejection {
        let header = match self {
            Self::Method => Some((ALLOW, HeaderValue::from_static("GET, POST, DELETE"))),
            Self::Unauthenticated => Some((WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"))),
            Self::RateLimited(wait) => Some((RETRY_AFTER, wait.seconds().into())),
            Self::Unavailable => Some((RETRY_AFTER, 5.into())),
            _ => None,
        };
        Rejection(Box::new(Details { kind: self, reason: reason.to_string(), id: None, agent: None, header }))
    }
}

impl From<NoRoom> for Rejection {
    fn from(no_room: NoRoom) -> Self {
        let kind = match no_room {
            NoRoom::Full => RejectionKind::Unavailable,
            NoRoom::ShareUsed => RejectionKind::RateLimited(RetryAfter(Duration::from_secs(1))),
        };
        kind.because(format!("{no_room}; send the same request again"))
    }
}

impl Rejection {
    /// The stable code.
    pub fn code(&self) -> &'static str {
        self.0.kind.codes().0
    }

    /// What was wrong and what to do next, in words fit for the caller.
    pub fn reason(&self) -> &str {
        &self.0.reason
    }

    /// Sets the JSON-RPC id that the error repeats.
    pub(crate) fn with_id(mut self, id: Option<Value>) -> Self {
        self.0.id = id;
        self
    }

    /// Sets the agent that the log names, and whose `limits.refusals` it counts against.
    pub(crate) fn with_caller(mut self, caller: Option<&Arc<Identity>>) -> Self {
        self.0.agent = caller.cloned();
        self
    }

    /// Sets the `WWW-Authenticate` header, which says where to get a token.
    pub(crate) fn with_challenge(mut self, challenge: HeaderValue) -> Self {
        self.0.header = Some((WWW_AUTHENTICATE, challenge));
        self
    }

    /// Counts it against its agent's allowance, and past that turns it into `RATE_LIMITED`.
    pub(crate) fn limited(self, rate: &RefusalRate) -> Self {
        let is_about_load = matches!(self.0.kind, RejectionKind::RateLimited(_) | RejectionKind::Unavailable);
        let Some(Err(excess)) = self.0.agent.as_ref().filter(|_| !is_about_load).map(|agent| rate.take(agent)) else {
            return self;
        };
        let reason = format!("{excess}, and this request would be {}; wait {}", self.code(), excess.wait);
        RejectionKind::RateLimited(excess.wait).because(reason).with_caller(self.0.agent.as_ref()).with_id(self.0.id)
    }

    /// Counts it, and logs it unless there have been many like it.
    pub(crate) fn recorded(self, role: &'static str, host: &Host) -> Self {
        // The reason for a malformed message can quote its arguments, so it goes to the sender and is not logged.
        let may_quote = matches!(
            self.0.kind,
            RejectionKind::NotJson
                | RejectionKind::Malformed
                | RejectionKind::Incomplete
                | RejectionKind::HeaderMismatch
        );
        let reason = Some(self.reason()).filter(|_| !may_quote);
        let agent = self.0.agent.as_ref().map(|agent| agent.principal.sub.as_str());
        if host.should_log(&(role, agent, self.code())) {
            tracing::info!(role, code = self.code(), agent, reason, "refused at entry");
        }
        host.metrics.refused(role, self.code());
        self
    }
}

impl IntoResponse for Rejection {
    fn into_response(self) -> Response {
        Response::<Bytes>::from(self).map(Body::from)
    }
}

impl From<Rejection> for Response<Bytes> {
    fn from(rejection: Rejection) -> Self {
        let Details { kind, reason, id, header, .. } = *rejection.0;
        let (code, status, number) = kind.codes();
        let error = json!({ "code": number, "message": format!("{code}: {reason}"), "data": { "code": code } });
        let mut body = json!({ "jsonrpc": "2.0", "error": error });
        if let Some(id) = id {
            body["id"] = id;
        }
        let mut response = Response::new(body.to_string().into());
        *response.status_mut() = status;
        let fixed = [(REFUSAL_HEADER, code), (CACHE_CONTROL, "no-store"), (CONTENT_TYPE, "application/json")];
        response.headers_mut().extend(fixed.map(|(name, value)| (name, HeaderValue::from_static(value))));
        response.headers_mut().extend(header);
        response
    }
}

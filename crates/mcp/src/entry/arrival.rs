//! A request on its way through the door: first read, then admitted.

use std::ops::Deref;
use std::sync::Arc;

use axum::body::Body;
use bursar_host::Host;
use bursar_host::body::{self, ReadError};
use bursar_identity::Identity;
use bursar_wire::excerpt;
use bursar_wire::mcp::{Era, HeaderMismatch, Message, MessageError, SESSION_HEADER};
use bytes::Bytes;
use http::request::Parts;
use http::{HeaderMap, Method, Uri};
use serde_json::Value;

use super::{Entry, Fault, Item, Rejection, named};
use crate::{Limits, headers};

/// A request that is within the limits and has one meaning, from a caller whom the mode lets in.
#[derive(Clone)]
#[non_exhaustive]
pub struct Arrival {
    /// Who sent it, unless they are anonymous.
    pub caller: Option<Arc<Identity>>,
    /// For MCP: POST, GET or DELETE.
    pub method: Method,
    /// Where it was sent.
    pub uri: Uri,
    /// Every header, unfiltered.
    pub headers: HeaderMap,
    /// The body of an MCP POST.
    pub message: Option<Message>,
    /// The era of MCP in which that message came.
    pub era: Option<Era>,
}

/// An [`Arrival`] that the access rules allow, and which can no longer be changed. Only this can go upstream.
pub struct Admitted {
    arrival: Arrival,
    target: String,
    pub(crate) entry: Entry,
}

impl Arrival {
    /// The JSON-RPC id, for an answer to repeat.
    pub fn id(&self) -> Option<Value> {
        self.message.as_ref()?.id().cloned()
    }

    /// The JSON-RPC method.
    pub fn rpc_method(&self) -> Option<&str> {
        self.message.as_ref()?.method()
    }

    /// The session that it is part of.
    pub fn session(&self) -> Option<&str> {
        self.headers.get(SESSION_HEADER)?.to_str().ok()
    }

    /// The body as it arrived.
    pub fn body(&self) -> Bytes {
        self.message.as_ref().map(|message| message.bytes().clone()).unwrap_or_default()
    }

    pub(super) async fn read(
        caller: Option<Arc<Identity>>,
        Parts { method, uri, headers, .. }: Parts,
        body: Body,
        limits: &Limits,
    ) -> Result<Self, Rejection> {
        let read = match method {
            Method::POST => Some(read_message(&headers, body, limits).await?),
            Method::GET | Method::DELETE => None,
            _ => return Err(Fault::Method.because("an MCP endpoint takes POST, GET and DELETE")),
        };
        let (message, era) = read.unzip();
        Ok(Self { caller, method, uri, headers, message, era })
    }
}

impl Admitted {
    /// The target that it was admitted to.
    pub fn target(&self) -> &str {
        &self.target
    }

    pub(super) fn check(arrival: Arrival, target: &str, entry: &Entry) -> Result<Self, Rejection> {
        if let Some(message) = arrival.message.as_ref().filter(|_| !entry.access().is_empty()) {
            for item in named::items(message)? {
                require_access(&arrival, target, item, message.arguments(), entry)?;
            }
        }
        Ok(Self { arrival, target: target.into(), entry: entry.clone() })
    }

    /// A request that is not MCP is a use of the tool named by its path.
    pub(super) fn check_plain(
        arrival: Arrival,
        target: &str,
        path: &str,
        arguments: &Value,
        entry: &Entry,
    ) -> Result<Self, Rejection> {
        require_access(&arrival, target, Item::Tool(path), Some(arguments), entry)?;
        Ok(Self { arrival, target: target.into(), entry: entry.clone() })
    }

    pub(crate) fn unavailable(&self, reason: &str, host: &Host) -> Rejection {
        self.entry.recorded(Fault::Unavailable.because(reason).answering(self.id()), host)
    }
}

impl Deref for Admitted {
    type Target = Arrival;

    fn deref(&self) -> &Arrival {
        &self.arrival
    }
}

pub(super) fn check_headers(sent: &HeaderMap, limits: &Limits) -> Result<(), Rejection> {
    if let Some(name) = headers::repeated(sent).map(|name| name.as_str()) {
        let routes = name.starts_with("mcp-") && name != SESSION_HEADER;
        let fault = if routes { Fault::HeaderMismatch } else { Fault::Malformed };
        return Err(fault.because(format!("the {} header is repeated; send it once", excerpt(name, 64))));
    }
    let limit = limits.payment_header;
    if headers::PAYMENT_OUTWARD.iter().filter_map(|name| sent.get(*name)).any(|payment| payment.len() > limit.0) {
        return Err(Fault::HeaderTooLarge.because(format!("the payment is over `limits.paymentHeader` ({limit})")));
    }
    Ok(())
}

fn require_access(
    arrival: &Arrival,
    target: &str,
    item: Item,
    arguments: Option<&Value>,
    entry: &Entry,
) -> Result<(), Rejection> {
    let caller = arrival.caller.as_deref();
    if entry.access().permit(caller, target, item, arguments) {
        return Ok(());
    }
    let (Item::Tool(name) | Item::Prompt(name) | Item::Resource(name)) = item;
    let reason = format!("the access rules refuse this use of {:?}", excerpt(name, 128));
    Err(Fault::Denied.because(reason + "; ask the operator for access").of(caller))
}

pub(super) async fn read_body(body: Body, limits: &Limits) -> Result<Bytes, Rejection> {
    let (size, time) = (limits.request_body, limits.request_timeout);
    body::read_within(body, size.0, time.0).await.map_err(|error| match error {
        ReadError::TooLarge(_) => {
            Fault::BodyTooLarge.because(format!("the body is over `limits.requestBody` ({size})"))
        }
        ReadError::TimedOut(_) => Fault::Slow.because(format!("the body took over `limits.requestTimeout` ({time})")),
        ReadError::Broken(_) => Fault::Malformed.because(error),
    })
}

async fn read_message(headers: &HeaderMap, body: Body, limits: &Limits) -> Result<(Message, Era), Rejection> {
    let bytes = read_body(body, limits).await?;
    let message = Message::parse(bytes, limits.json_depth).map_err(|error| match error {
        MessageError::NotJson(_) => Fault::NotJson.because(error),
        MessageError::Malformed(_) => Fault::Malformed.because(error),
    })?;
    crate::traceparent::read(&message);
    let era = message.check_headers(headers).map_err(|error| {
        let fault = match error {
            HeaderMismatch::Differs { header: "MCP-Protocol-Version", body: None, .. } => Fault::Incomplete,
            _ => Fault::HeaderMismatch,
        };
        fault.because(error).answering(message.id().cloned())
    })?;
    Ok((message, era))
}

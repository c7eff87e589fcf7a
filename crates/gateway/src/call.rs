//! An agent's call that has passed entry, and the request that its vendor is sent for it.

use std::sync::{Arc, OnceLock};

use alloy_primitives::B256;
use bursar_mcp::client::{Connection, needs_reconnect};
use bursar_mcp::{Admitted, HeaderFilter, traceparent};
use bursar_receipt::{ApprovalId, Code, Refusal};
use bursar_wire::json::Raw;
use bursar_wire::mcp::{Edit, Message, SESSION_HEADER, is_param_header, meta};
use bursar_wire::x402::{has_payment_header, has_payment_material};
use bytes::Bytes;
use http::{HeaderMap, HeaderValue, Request, Response};
use jiff::Timestamp;
use parking_lot::Mutex;
use serde_json::Value;

use crate::config::{Payable, Target};
use crate::http_api::ApiRequest;
use crate::labels::Labels;
use crate::memory::{Memory, SlotGuard};
use crate::refusal::CallSummary;
use crate::wait::WaitTimer;

pub const AGENT_PAYMENT_MESSAGE: &str = "This gateway pays for calls itself and takes no payment from an agent. \
                                         Send the request again without one.";

pub struct AgentCall {
    pub admitted: Admitted,
    pub target: Arc<Target>,
    pub labels: Labels,
    pub wait: WaitTimer,
    /// When it began to wait for its vendor to answer earlier payments.
    pub queued_at: OnceLock<Timestamp>,
    kind: CallKind,
    digest: OnceLock<B256>,
    slot: Mutex<Option<SlotGuard>>,
    /// The approval that it last waited for.
    awaited: Mutex<Option<ApprovalId>>,
    /// Once it has started again, the JSON-RPC id under which its vendor is asked.
    next_id: Mutex<Option<Value>>,
    /// Set once a paid request is answered, to the session id in that answer.
    paid_answer: OnceLock<Option<HeaderValue>>,
}

/// The gateway's own MCP connection to a vendor, as one call uses it. The catalogue's calls have one; relayed calls use
/// the agent's session instead.
pub struct OwnConnection {
    pub connection: Connection,
    /// Its key in the gateway's memory.
    pub key: B256,
    /// The `Mcp-Param` headers that the tool's schema asks for.
    pub mirrors: HeaderMap,
    /// The JSON-RPC id of the unpaid request. Several clients of one agent may share the connection, and their own ids
    /// could collide.
    pub id: Value,
}

enum CallKind {
    Tool(Option<OwnConnection>),
    Http(ApiRequest),
}

impl AgentCall {
    /// `admitted` must be a tool call, or the gateway's own request for a list or a handshake. The error
    /// says which of the agent's labels or headers is malformed.
    pub fn of_tool(admitted: Admitted, target: Arc<Target>, wait: WaitTimer) -> Result<Self, String> {
        let is_text = |(name, value): (&http::HeaderName, &http::HeaderValue)| {
            !is_param_header(name.as_str()) || value.to_str().is_ok()
        };
        if !admitted.headers.iter().all(is_text) {
            return Err("an Mcp-Param header must be ASCII; send other text in its Base64 form".into());
        }
        Self::new(admitted, target, wait, CallKind::Tool(None))
    }

    pub fn of_api_request(
        admitted: Admitted,
        target: Arc<Target>,
        api_request: ApiRequest,
        wait: WaitTimer,
    ) -> Result<Self, String> {
        Self::new(admitted, target, wait, CallKind::Http(api_request))
    }

    /// Sends this tool call over the gateway's own connection from now on.
    pub fn send_over(&mut self, own_connection: OwnConnection) {
        (self.kind, self.digest) = (CallKind::Tool(Some(own_connection)), OnceLock::new());
    }

    /// Refuses what must not reach the vendor at all.
    pub fn check(&self) -> Result<(), Refusal> {
        let headers = &self.admitted.headers;
        let pays = self.message().map_or(has_payment_header(headers), |message| has_payment_material(headers, message));
        if pays && self.target.is_paid_for() {
            return Err(Refusal::new(Code::AgentPaymentRefused, AGENT_PAYMENT_MESSAGE));
        }
        if self.message().is_some_and(|message| message.purchase_name().is_none()) {
            let why = "This name is reserved for the gateway's own purchases, and no tool can be called by it.";
            return Err(Refusal::new(Code::PolicyDenied, why));
        }
        self.labels.check()
    }

    /// Takes one of the slots for calls that are open at a vendor. The call keeps it unless it waits for a person.
    pub fn take_slot(&self, memory: &Memory) -> Result<(), Refusal> {
        let mut slot = self.slot.lock();
        if slot.is_none() {
            *slot = Some(memory.slots.calls.admit(&self.admitted, &self.target.name)?);
        }
        Ok(())
    }

    /// Notes that it waits for this approval, after which it starts again, and gives up its slot.
    pub fn begin_waiting(&self, approval: ApprovalId, next_id: Value) {
        self.slot.lock().take();
        *self.awaited.lock() = Some(approval);
        self.start_again(next_id);
    }

    /// A session may use a JSON-RPC id only once, so the next unpaid request has `next_id`.
    pub fn start_again(&self, next_id: Value) {
        *self.next_id.lock() = Some(next_id);
    }

    pub fn has_started_again(&self) -> bool {
        self.next_id.lock().is_some()
    }

    pub fn awaited_approval(&self) -> Option<ApprovalId> {
        *self.awaited.lock()
    }

    /// Learns of the gateway's own connection from the answer to a paid request. A vendor that charges for every request
    /// shows nothing of it any earlier. If it refuses the connection, this returns a sentence on what to do.
    pub fn note_paid_answer(&self, answer: &Response<Bytes>, memory: &Memory) -> Option<&'static str> {
        let OwnConnection { connection, key, .. } = self.own_connection()?;
        self.paid_answer.get_or_init(|| answer.headers().get(SESSION_HEADER).cloned());
        if !needs_reconnect(answer) {
            return None;
        }
        memory.connections.take_if(*key, |known| known == connection);
        if connection.has_session_id() {
            return Some("Its session has ended, and the next call opens another");
        }
        (*connection == Connection::WITHOUT_HANDSHAKE && !self.target.pay_for.contains(&Payable::Handshake))
            .then_some("If it needs a handshake first, an operator adds `handshake` to the target's `payFor`")
    }

    /// The session id in the answer to the paid request.
    pub fn paid_session(&self) -> Option<&HeaderValue> {
        self.paid_answer.get()?.as_ref()
    }

    /// Whether a paid request over the gateway's own connection has been answered, with anything at all.
    pub fn has_paid_answer(&self) -> bool {
        self.paid_answer.get().is_some()
    }

    pub fn idempotency_key(&self) -> Option<String> {
        self.labels.key_of(self.message())
    }

    pub fn api_request(&self) -> Option<&ApiRequest> {
        if let CallKind::Http(api_request) = &self.kind { Some(api_request) } else { None }
    }

    pub fn own_connection(&self) -> Option<&OwnConnection> {
        if let CallKind::Tool(own_connection) = &self.kind { own_connection.as_ref() } else { None }
    }

    /// The vendor's own name for the tool, the path, or the reserved name of a list or a handshake.
    pub fn name(&self) -> &str {
        self.api_request().map_or_else(
            || self.tool_call().tool().or(self.tool_call().purchase_name()).unwrap_or_default(),
            |api_request| &api_request.parsed.path,
        )
    }

    pub fn arguments(&self) -> Option<&Raw> {
        self.api_request()
            .map_or_else(|| self.tool_call().arguments(), |api_request| Some(&api_request.parsed.arguments))
    }

    pub fn summary(&self) -> CallSummary<'_> {
        CallSummary::new(&self.admitted, &self.target.name, self.name())
    }

    /// The agent's body without the idempotency key, which no vendor sees.
    pub fn body(&self) -> Bytes {
        match self.api_request() {
            Some(api_request) => api_request.body.clone(),
            None if self.tool_call().meta(meta::IDEMPOTENCY_KEY).is_none() => self.tool_call().bytes().clone(),
            None => self.tool_call().edit().without_meta(meta::IDEMPOTENCY_KEY).finish(),
        }
    }

    /// The request that the vendor is first sent.
    pub fn unpaid_request(&self) -> Request<Bytes> {
        let next_id = self.next_id.lock().clone();
        match &self.kind {
            CallKind::Http(api_request) => api_request.request(&self.admitted, &self.target),
            CallKind::Tool(Some(own_connection)) => {
                self.tool_request().map(|call| call.with_id(&own_connection.id).finish())
            }
            CallKind::Tool(None) if next_id.is_none() && self.tool_call().meta(meta::IDEMPOTENCY_KEY).is_none() => {
                self.target.upstream.request(&self.admitted, traceparent::body_of(self.tool_call()))
            }
            CallKind::Tool(None) => self.tool_request().map(|call| next_id.iter().fold(call, Edit::with_id).finish()),
        }
    }

    /// A tool call's request, with a body that can still be edited.
    pub fn tool_request(&self) -> Request<Edit> {
        let edit = traceparent::into_meta(self.tool_call().edit().without_meta(meta::IDEMPOTENCY_KEY));
        let mut request = self.target.upstream.request(&self.admitted, Bytes::new()).map(|_| edit);
        if let Some(OwnConnection { connection, mirrors, .. }) = self.own_connection() {
            request = connection.adapt(request, self.rpc_method(), self.tool_call().tool());
            request.headers_mut().extend(mirrors.clone());
        }
        request
    }

    /// The headers that the digest may cover.
    pub fn forwarded_headers(&self) -> HeaderMap {
        match &self.kind {
            CallKind::Http(_) => bursar_wire::plain::content_headers(&self.admitted.headers),
            CallKind::Tool(Some(own_connection)) => own_connection.mirrors.clone(),
            CallKind::Tool(None) => HeaderFilter::Mcp.for_upstream(&self.admitted.headers),
        }
    }

    /// Identifies this call in the gateway's memory. The authority and the enforcement point derive their own digests.
    pub fn digest(&self) -> B256 {
        match self.api_request() {
            Some(api_request) => api_request.parsed.params_digest,
            None => *self.digest.get_or_init(|| self.tool_call().params_digest(&self.forwarded_headers())),
        }
    }

    /// The call in the form that a receipt's action holds.
    pub fn request(&self) -> bursar_receipt::Request {
        let (url, method) = match self.api_request() {
            Some(api_request) => (api_request.parsed.url.clone(), api_request.parsed.method.clone()),
            None => (self.target.upstream.url().to_string(), self.rpc_method().to_owned()),
        };
        bursar_receipt::Request { url, method, name: self.name().to_owned(), params_digest: self.digest() }
    }

    /// The call in the form by which the authority matches retries. With no idempotency key, the digest leaves out the
    /// ids that clients change on each try.
    pub fn retry_identity(&self) -> bursar_receipt::Request {
        let mut request = self.request();
        if self.api_request().is_none() && self.idempotency_key().is_none() {
            request.params_digest = self.tool_call().retry_digest(&self.forwarded_headers());
        }
        request
    }

    fn new(admitted: Admitted, target: Arc<Target>, wait: WaitTimer, kind: CallKind) -> Result<Self, String> {
        Ok(Self {
            labels: Labels::read(&admitted)?,
            queued_at: OnceLock::new(),
            next_id: Mutex::default(),
            admitted,
            target,
            wait,
            kind,
            digest: OnceLock::new(),
            slot: Mutex::new(None),
            awaited: Mutex::new(None),
            paid_answer: OnceLock::new(),
        })
    }

    fn message(&self) -> Option<&Message> {
        self.admitted.message.as_ref()
    }

    fn rpc_method(&self) -> &str {
        self.tool_call().method().unwrap_or_default()
    }

    fn tool_call(&self) -> &Message {
        self.message().expect("a tool call has a message")
    }
}

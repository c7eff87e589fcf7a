//! An agent's call that has passed entry, as its vendor is to be sent it.

use std::sync::{Arc, OnceLock};

use alloy_primitives::B256;
use bursar_mcp::client::Connection;
use bursar_mcp::{Admitted, HeaderFilter, traceparent};
use bursar_receipt::{Code, Refusal};
use bursar_wire::mcp::{Edit, Message, TOOLS_CALL, is_mirror, meta};
use bursar_wire::x402::{has_payment_header, has_payment_material};
use bytes::Bytes;
use http::{HeaderMap, Request};
use serde_json::Value;

use crate::config::Target;
use crate::labels::Labels;
use crate::plain::Errand;
use crate::refusal::About;
use crate::wait::Wait;

pub const OWN_PAYMENT: &str = "This gateway pays for calls itself and takes no payment from an agent. \
                               Send the request again without one.";

pub struct Call {
    pub admitted: Admitted,
    pub target: Arc<Target>,
    pub labels: Labels,
    pub wait: Wait,
    form: Form,
    digest: OnceLock<B256>,
}

/// How a tool call travels when the gateway, and not the agent, is the vendor's MCP client.
pub struct Passage {
    pub link: Connection,
    /// The `Mcp-Param` headers that the tool's schema asks for.
    pub mirrors: HeaderMap,
    /// The unpaid request's. Several clients of one agent may share the link, and their own ids could collide.
    pub id: Value,
}

enum Form {
    Tool(Option<Passage>),
    Plain(Errand),
}

impl Call {
    /// `admitted` must be a tool call. The error says which of the agent's labels or headers is malformed.
    pub fn of_tool(admitted: Admitted, target: Arc<Target>, wait: Wait) -> Result<Self, String> {
        let is_text = |(name, value): (&http::HeaderName, &http::HeaderValue)| {
            !is_mirror(name.as_str()) || value.to_str().is_ok()
        };
        if !admitted.headers.iter().all(is_text) {
            return Err("an Mcp-Param header must be ASCII; send other text in its Base64 form".into());
        }
        Self::new(admitted, target, wait, Form::Tool(None))
    }

    pub fn of_errand(admitted: Admitted, target: Arc<Target>, errand: Errand, wait: Wait) -> Result<Self, String> {
        Self::new(admitted, target, wait, Form::Plain(errand))
    }

    /// Sends a tool call over a link of the gateway's own from now on.
    pub fn travel_by(&mut self, passage: Passage) {
        (self.form, self.digest) = (Form::Tool(Some(passage)), OnceLock::new());
    }

    /// Refuses what must not reach the vendor at all.
    pub fn check(&self) -> Result<(), Refusal> {
        let headers = &self.admitted.headers;
        let pays = self.message().map_or(has_payment_header(headers), |message| has_payment_material(headers, message));
        if pays && self.target.is_paid_for() {
            return Err(Refusal::new(Code::AgentPaymentRefused, OWN_PAYMENT));
        }
        self.labels.check()
    }

    pub fn idempotency_key(&self) -> Option<String> {
        self.labels.key_of(self.message())
    }

    pub fn errand(&self) -> Option<&Errand> {
        if let Form::Plain(errand) = &self.form { Some(errand) } else { None }
    }

    pub fn passage(&self) -> Option<&Passage> {
        if let Form::Tool(passage) = &self.form { passage.as_ref() } else { None }
    }

    /// The vendor's own name for the tool, or the path.
    pub fn name(&self) -> &str {
        self.errand().map_or_else(|| self.tool_call().tool().unwrap_or_default(), |errand| &errand.call.path)
    }

    pub fn arguments(&self) -> Option<&Value> {
        self.errand().map_or_else(|| self.tool_call().arguments(), |errand| Some(&errand.call.arguments))
    }

    pub fn about(&self) -> About<'_> {
        About::new(&self.admitted, &self.target.name, self.name())
    }

    /// The agent's body, less the key, which is between the agent and Bursar.
    pub fn body(&self) -> Bytes {
        match self.errand() {
            Some(errand) => errand.body.clone(),
            None if self.tool_call().meta(meta::IDEMPOTENCY_KEY).is_none() => self.tool_call().bytes().clone(),
            None => self.tool_call().edit().without_meta(meta::IDEMPOTENCY_KEY).finish(),
        }
    }

    /// The request that the vendor is first sent.
    pub fn unpaid_request(&self) -> Request<Bytes> {
        match &self.form {
            Form::Plain(errand) => errand.request(&self.admitted, &self.target),
            Form::Tool(Some(passage)) => self.tool_request().map(|call| call.with_id(&passage.id).finish()),
            Form::Tool(None) if self.tool_call().meta(meta::IDEMPOTENCY_KEY).is_none() => {
                self.target.upstream.request(&self.admitted, traceparent::body_of(self.tool_call()))
            }
            Form::Tool(None) => self.tool_request().map(Edit::finish),
        }
    }

    /// A tool call's request, to be changed.
    pub fn tool_request(&self) -> Request<Edit> {
        let edit = traceparent::into_meta(self.tool_call().edit().without_meta(meta::IDEMPOTENCY_KEY));
        let mut request = self.target.upstream.request(&self.admitted, Bytes::new()).map(|_| edit);
        if let Some(Passage { link, mirrors, .. }) = self.passage() {
            request = link.adapt(request, TOOLS_CALL, Some(self.name()));
            request.headers_mut().extend(mirrors.clone());
        }
        request
    }

    /// The headers that the digest may cover.
    pub fn forwarded_headers(&self) -> HeaderMap {
        match &self.form {
            Form::Plain(_) => bursar_wire::plain::describing(&self.admitted.headers),
            Form::Tool(Some(passage)) => passage.mirrors.clone(),
            Form::Tool(None) => HeaderFilter::Mcp.for_upstream(&self.admitted.headers),
        }
    }

    /// Tells this call from others in the gateway's memory. The authority and the enforcement point derive their own.
    pub fn digest(&self) -> B256 {
        match self.errand() {
            Some(errand) => errand.call.params_digest,
            None => *self.digest.get_or_init(|| self.tool_call().params_digest(&self.forwarded_headers())),
        }
    }

    /// The call as an action names it.
    pub fn request(&self) -> bursar_receipt::Request {
        let (url, method) = match self.errand() {
            Some(errand) => (errand.call.url.clone(), errand.call.method.clone()),
            None => (self.target.upstream.url().to_string(), TOOLS_CALL.to_owned()),
        };
        bursar_receipt::Request { url, method, name: self.name().to_owned(), params_digest: self.digest() }
    }

    /// The call as the authority knows its retries.
    pub fn recalled(&self) -> bursar_receipt::Request {
        let mut request = self.request();
        if self.errand().is_none() && self.idempotency_key().is_none() {
            request.params_digest = self.tool_call().retry_digest(&self.forwarded_headers());
        }
        request
    }

    fn new(admitted: Admitted, target: Arc<Target>, wait: Wait, form: Form) -> Result<Self, String> {
        Ok(Self { labels: Labels::read(&admitted)?, admitted, target, wait, form, digest: OnceLock::new() })
    }

    fn message(&self) -> Option<&Message> {
        self.admitted.message.as_ref()
    }

    fn tool_call(&self) -> &Message {
        self.message().expect("a tool call has a message")
    }
}

//! A call that is not free, and the one place where its terms and refusals become responses.

use std::sync::Arc;

use bursar_edge::{Admitted, REFUSAL_HEADER};
use bursar_wire::excerpt;
use bursar_wire::mcp::{Message, Reply, meta};
use bursar_wire::x402::{Settlement, Terms, VERSION, header, identifier};
use bytes::Bytes;
use http::header::{CACHE_CONTROL, CONTENT_TYPE, RETRY_AFTER};
use http::{HeaderMap, HeaderValue, Response, StatusCode};
use serde_json::{Value, json};

use crate::price::Quote;
use crate::refusal::Refusal;
use crate::{ROLE, Shop};

const RETRY_AFTER_SECONDS: u16 = 1;
/// JSON-RPC leaves this code to servers.
const SERVER_ERROR: i32 = -32000;

/// How x402 is spoken.
#[derive(Clone, Copy, PartialEq, Eq, strum::IntoStaticStr)]
#[strum(serialize_all = "lowercase")]
pub enum Binding {
    /// In tool results.
    Mcp,
    /// In statuses and headers.
    Http,
}

/// A `tools/call` that was let in, with its price or the reason that it has none.
pub struct Call {
    pub shop: Arc<Shop>,
    pub admitted: Admitted,
    pub binding: Binding,
    pub id: Value,
    pub quote: Result<Quote, Refusal>,
}

impl Binding {
    pub fn path(self) -> &'static str {
        match self {
            Self::Mcp => "/mcp",
            Self::Http => "/mcp/402",
        }
    }
}

impl Call {
    pub fn new(shop: Arc<Shop>, admitted: Admitted, binding: Binding, quote: Result<Quote, Refusal>) -> Self {
        Self { shop, id: admitted.id().unwrap_or_default(), admitted, binding, quote }
    }

    pub fn message(&self) -> &Message {
        self.admitted.message.as_ref().expect("only a message has a price")
    }

    /// The tool's name, cut to a length that suits a header, a log line and a column.
    pub fn tool(&self) -> String {
        excerpt(self.message().tool().unwrap_or_default(), 128).replace(char::is_control, " ")
    }

    /// What is for sale.
    pub fn resource(&self) -> Value {
        let described = self.quote.as_ref().ok().and_then(|quote| quote.price.description.clone());
        json!({
            "url": format!("{}{}", self.shop.settings.public_url, self.binding.path()),
            "description": described.unwrap_or_else(|| format!("The MCP tool {}", self.tool())),
            "mimeType": "application/json",
        })
    }

    /// The answer to a call with no payment.
    pub fn challenge(&self, quote: &Quote) -> Response<Bytes> {
        let terms = self.terms(quote, "Payment required".into());
        let headers = HeaderMap::from_iter([(header::PAYMENT_REQUIRED, header::encode(&terms))]);
        match self.binding {
            Binding::Mcp => response(StatusCode::OK, headers, terms.to_reply(&self.id).to_bytes()),
            Binding::Http => response(StatusCode::PAYMENT_REQUIRED, headers, json!(terms).to_string().into()),
        }
    }

    /// Logs and counts a refusal. Once the answer is `streaming`, only a tool result can carry it.
    pub fn refuse(&self, refusal: &Refusal, streaming: bool) -> Response<Bytes> {
        let (code, status) = (refusal.code.name(), refusal.code.status());
        tracing::info!(role = ROLE, tool = self.tool(), code, reason = refusal.cause, "refused");
        self.shop.host.metrics.refused(ROLE, code);

        let mut headers = HeaderMap::from_iter([(REFUSAL_HEADER, HeaderValue::from_static(code))]);
        let mut details = json!({ "code": code });
        if let Some(transaction) = refusal.transaction {
            details["transaction"] = json!(transaction);
        }
        if refusal.code.is_temporary() {
            headers.insert(RETRY_AFTER, RETRY_AFTER_SECONDS.into());
            details["retryAfter"] = json!(RETRY_AFTER_SECONDS);
        }
        let quote = self.quote.as_ref().ok().filter(|_| status == StatusCode::PAYMENT_REQUIRED);
        let terms = quote.map(|quote| self.terms(quote, refusal.to_string()));
        headers.extend(terms.iter().map(|terms| (header::PAYMENT_REQUIRED, header::encode(terms))));
        let pending = refusal.pending.map(|(network, payer)| Settlement::pending(network, payer, refusal.transaction));
        headers.extend(pending.iter().map(|pending| (header::PAYMENT_RESPONSE, header::encode(pending))));

        if self.binding == Binding::Http && !streaming {
            let error = json!({ "code": SERVER_ERROR, "message": refusal.to_string(), "data": details });
            let body =
                terms.map_or_else(|| json!({ "jsonrpc": "2.0", "id": self.id, "error": error }), |terms| json!(terms));
            return response(status, headers, body.to_string().into());
        }
        let reply =
            terms.map_or_else(|| Reply::tool_error(&self.id, &refusal.to_string()), |terms| terms.to_reply(&self.id));
        let reply = pending.iter().fold(reply, |reply, pending| reply.with_meta(meta::PAYMENT_RESPONSE, pending));
        response(StatusCode::OK, headers, reply.with_meta(meta::REFUSAL, &details).to_bytes())
    }

    /// The upstream's own reply, under the caller's id, with the settlement if it was paid for.
    pub fn deliver(&self, answer: Response<Reply>, settlement: Option<&Settlement>) -> Response<Bytes> {
        let (mut head, mut reply) = answer.into_parts();
        if let Some(settlement) = settlement {
            head.headers.insert(header::PAYMENT_RESPONSE, header::encode(settlement));
            reply = reply.with_meta(meta::PAYMENT_RESPONSE, settlement);
        }
        let mut response = response(head.status, head.headers, reply.with_id(&self.id).to_bytes());
        response.headers_mut().insert(CACHE_CONTROL, HeaderValue::from_static("private, no-store"));
        response
    }

    fn terms(&self, quote: &Quote, error: String) -> Terms {
        let settings = &self.shop.settings;
        let accept = |(offer, units): (&crate::Offer, &u128)| {
            settings.requirements(&offer.asset, offer.pay_to, *units, quote.price.flow)
        };
        Terms {
            x402_version: VERSION,
            error: Some(error),
            resource: Some(self.resource()),
            accepts: settings.offers.iter().zip(&quote.amounts_units).map(accept).collect(),
            extensions: Some(identifier::advertisement(settings.require_payment_id)),
        }
    }
}

fn response(status: StatusCode, mut headers: HeaderMap, body: Bytes) -> Response<Bytes> {
    headers.insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
    headers.insert(CACHE_CONTROL, HeaderValue::from_static("no-store"));
    let mut response = Response::new(body);
    (*response.status_mut(), *response.headers_mut()) = (status, headers);
    response
}

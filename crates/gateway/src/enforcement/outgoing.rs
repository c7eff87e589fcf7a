//! What a paid request's own bytes say. Each reader gives `None` for a request that a vendor could read in two ways.

use alloy_primitives::B256;
use bursar_mcp::Crossing;
use bursar_money::Asset;
use bursar_receipt::{Payment, PaymentId};
use bursar_wire::mcp::{Message, meta};
use bursar_wire::x402::{self, Offer, header, v1};
use bursar_wire::{Authorization, plain};
use bytes::Bytes;
use http::{HeaderMap, Method, Request};
use serde_json::Value;

pub struct Outgoing {
    pub request: bursar_receipt::Request,
    pub paid: Paid,
    content: Content,
}

pub struct Paid {
    pub payment: Payment,
    pub nonce: B256,
    pub identifier: Option<PaymentId>,
}

enum Content {
    Tool(Message),
    Plain(Value),
}

impl Outgoing {
    /// Reads one MCP tool call with one payment, in one of `assets`.
    pub fn as_tool_call(request: &Request<Bytes>, assets: &[Asset]) -> Option<Self> {
        let headers = request.headers();
        let is_repeated = |name| headers.get_all(name).iter().nth(1).is_some();
        if request.method() != Method::POST || ROUTING.into_iter().any(is_repeated) {
            return None;
        }
        // The agent's depth was limited on entry, and the payment has since been nested inside.
        let call = Message::parse(request.body().clone(), u8::MAX).ok()?;
        call.check_headers(headers).ok()?;
        let paid = Paid::read(only_payment(headers, call.meta(meta::PAYMENT))?, assets)?;
        let request = bursar_receipt::Request {
            url: request.uri().to_string(),
            method: call.method()?.to_owned(),
            name: call.tool()?.to_owned(),
            params_digest: call.params_digest(&Crossing::Mcp.outward(headers)),
        };
        Some(Self { request, paid, content: Content::Tool(call) })
    }

    /// Reads a plain HTTP request with one payment. Its method is a verb, so no receipt fits both readings.
    pub fn as_plain_request(request: &Request<Bytes>, assets: &[Asset]) -> Option<Self> {
        let paid = Paid::read(only_payment(request.headers(), None)?, assets)?;
        let call =
            plain::Call::read(request.method().as_str(), &request.uri().to_string(), request.headers(), request.body());
        let plain::Call { url, method, path, params_digest, arguments } = call.ok()?;
        let request = bursar_receipt::Request { url, method, name: path, params_digest };
        Some(Self { request, paid, content: Content::Plain(arguments) })
    }

    pub fn arguments(&self) -> Option<&Value> {
        match &self.content {
            Content::Tool(call) => call.arguments(),
            Content::Plain(arguments) => Some(arguments),
        }
    }
}

const ROUTING: [&str; 3] = ["mcp-method", "mcp-name", "mcp-protocol-version"];

/// Only one of two could be checked, and a vendor may take the other.
fn only_payment(headers: &HeaderMap, in_meta: Option<&Value>) -> Option<Value> {
    let in_headers = [header::PAYMENT_SIGNATURE, header::X_PAYMENT].into_iter().flat_map(|name| headers.get_all(name));
    match (&in_headers.collect::<Vec<_>>()[..], in_meta) {
        ([encoded], None) => header::decode(encoded).ok(),
        ([], Some(Value::String(encoded))) => header::decode(&encoded.parse().ok()?).ok(),
        ([], payment) => payment.cloned(),
        _ => None,
    }
}

impl Paid {
    fn read(json: Value, assets: &[Asset]) -> Option<Self> {
        if json["x402Version"] == v1::VERSION {
            // It names no token, and is a payment of the one under whose domain the payer signed it.
            let v1::Payment { scheme, network, authorization, signature } = v1::Payment::read(&json).ok()?;
            let is_signed_for = |asset: &&Asset| authorization.signer(asset, &signature) == Ok(authorization.from);
            let asset = assets.iter().filter(|asset| asset.network == network).find(is_signed_for)?;
            return Self::new(scheme, (network, asset.address), authorization, None);
        }
        let x402::Payment { accepted, authorization, id, json, .. } = x402::Payment::read(json).ok()?;
        let offer = Offer::read(&json["accepted"]).ok()?;
        if offer.pay_to != authorization.to || accepted.amount != authorization.value {
            return None;
        }
        Self::new(accepted.scheme, (offer.network, offer.asset), authorization, id)
    }

    fn new(
        scheme: String,
        (network, asset): (bursar_money::Network, bursar_money::Address),
        authorization: Authorization,
        identifier: Option<String>,
    ) -> Option<Self> {
        let payment = Payment {
            scheme,
            network,
            asset,
            payer: authorization.from,
            pay_to: authorization.to,
            amount: authorization.value.try_into().ok()?,
            valid_after: authorization.valid_after.try_into().ok()?,
            valid_before: authorization.valid_before.try_into().ok()?,
        };
        Some(Self { payment, nonce: authorization.nonce, identifier: identifier.map(Into::into) })
    }
}

//! The one place where terms, refusals and results become responses.

use alloy_primitives::hex;
use bursar_host::REFUSAL_HEADER;
use bursar_mcp::client::METHOD_NOT_FOUND;
use bursar_wire::mcp::{Era, Reply, meta};
use bursar_wire::x402::{Settlement, Terms, VERSION, header, identifier, secret};
use bytes::Bytes;
use http::header::{CACHE_CONTROL, CONTENT_TYPE, RETRY_AFTER};
use http::{HeaderMap, HeaderValue, Response, StatusCode};
use serde_json::{Value, json};

use crate::bazaar;
use crate::binding::Binding;
use crate::call::Call;
use crate::names::ROLE;
use crate::offer::Offer;
use crate::payment;
use crate::price::Quote;
use crate::refusal::{Code, Refusal};
use crate::request::BuyerRequest;
use crate::run::Answer;
use crate::seller::Seller;

/// In Base64 this is just under the 8 KB that proxies allow a header.
const MAX_TERMS_BYTES: usize = 5_900;

impl BuyerRequest {
    /// The answer to a call with no payment.
    pub async fn challenge(&self, quote: &Quote) -> Response<Bytes> {
        if let Some(cause) = self.why_no_terms(quote).await {
            return self.refuse(&Code::Unavailable.because(cause), false).await;
        }
        let terms = self.hand_out_terms(quote, "Payment required".into()).await;
        let headers = HeaderMap::from_iter([(header::PAYMENT_REQUIRED, header::encode(&terms))]);
        match self.call.binding() {
            Binding::Mcp if self.mcp_tool().is_none() => {
                let error = self.error(StatusCode::PAYMENT_REQUIRED.as_u16().into(), "Payment required", json!(terms));
                response(StatusCode::OK, headers, error)
            }
            Binding::Mcp => response(StatusCode::OK, headers, terms.to_reply(&self.id).to_bytes()),
            Binding::Http => response(StatusCode::PAYMENT_REQUIRED, headers, json!(terms).to_string().into()),
        }
    }

    /// Logs and counts a refusal. Once the answer is `streaming`, only a JSON-RPC message can carry it.
    pub async fn refuse(&self, refusal: &Refusal, streaming: bool) -> Response<Bytes> {
        let (code, status) = (refusal.code.name(), refusal.code.status());
        // A parser's message can quote the signature.
        let reason = (refusal.code != Code::Malformed).then_some(refusal.cause.as_str());
        if self.seller.host.should_log(&(ROLE, code)) {
            tracing::info!(role = ROLE, tool = self.tool(), code, reason, "refused");
        }
        self.seller.host.metrics.refused(ROLE, code);

        let mut headers = HeaderMap::from_iter([(REFUSAL_HEADER, HeaderValue::from_static(code))]);
        let mut details = json!({ "code": code });
        if let Some(transaction) = refusal.transaction {
            details["transaction"] = json!(transaction);
        }
        if refusal.code.is_temporary() {
            headers.insert(RETRY_AFTER, refusal.retry_after_seconds.into());
            details["retryAfter"] = json!(refusal.retry_after_seconds);
        }
        let quote = self.quote.as_ref().filter(|_| refusal.code.carries_terms());
        let terms = match quote {
            Some(quote) => Some(self.hand_out_terms(quote, refusal.to_string()).await),
            None => None,
        };
        headers.extend(terms.iter().map(|terms| (header::PAYMENT_REQUIRED, header::encode(terms))));
        let pending = refusal.pending.map(|(network, payer)| Settlement::pending(network, payer, refusal.transaction));
        headers.extend(pending.iter().map(|pending| (header::PAYMENT_RESPONSE, header::encode(pending))));

        if let Call::Api(_) = self.call {
            details["message"] = json!(refusal.to_string());
            let status = if refusal.code == Code::NotOffered { StatusCode::NOT_FOUND } else { status };
            return response(
                status,
                headers,
                terms.map_or(json!({ "error": details }), |it| json!(it)).to_string().into(),
            );
        }
        if refusal.code == Code::UnknownMethod {
            let error = self.error(METHOD_NOT_FOUND, &refusal.to_string(), details);
            return response(self.status_of_unknown_method(), headers, error);
        }
        // MCP wants a code outside JSON-RPC's reserved range, and its SDK takes -32000 for a closed connection.
        let error = |data| self.error(status.as_u16().into(), &refusal.to_string(), data);
        if self.call.binding() == Binding::Http && !streaming {
            let body = terms.map_or_else(|| error(details), |terms| json!(terms).to_string().into());
            return response(status, headers, body);
        }
        // Only a tool's result can be an error.
        if self.mcp_tool().is_none() {
            let mut data = terms.map_or(json!({}), |terms| json!(terms));
            details.as_object().into_iter().flatten().for_each(|(key, value)| data[key] = value.clone());
            return response(StatusCode::OK, headers, error(data));
        }
        let reply =
            terms.map_or_else(|| Reply::tool_error(&self.id, &refusal.to_string()), |terms| terms.to_reply(&self.id));
        let reply = pending.iter().fold(reply, |reply, pending| reply.with_meta(meta::PAYMENT_RESPONSE, pending));
        response(StatusCode::OK, headers, reply.with_meta(meta::REFUSAL, &details).to_bytes())
    }

    /// The upstream's own answer, with the settlement if it was paid for. An MCP reply gets the caller's id.
    pub fn deliver(&self, answer: Answer, settlement: Option<&Settlement>) -> Response<Bytes> {
        let (mut head, mut reply) = match answer {
            Answer::Mcp(reply) => reply.into_parts(),
            Answer::Api(answer) => {
                let mut response = answer.into_response();
                response.headers_mut().extend(settlement.map(|it| (header::PAYMENT_RESPONSE, header::encode(it))));
                return response;
            }
        };
        if let Some(settlement) = settlement {
            head.headers.insert(header::PAYMENT_RESPONSE, header::encode(settlement));
            reply = reply.with_meta(meta::PAYMENT_RESPONSE, settlement);
            // A shared cache would hand a paid resource to everyone.
            if let Some(result) = reply.result_mut().filter(|result| result.contains("cacheScope")) {
                result.set("cacheScope", "private");
            }
        }
        let mut response = response(head.status, head.headers, reply.with_id(&self.id).to_bytes());
        response.headers_mut().insert(CACHE_CONTROL, HeaderValue::from_static("private, no-store"));
        response
    }

    /// While sales are stopped, a caller who may be owed this call's result still gets terms, in order to collect it.
    async fn why_no_terms(&self, quote: &Quote) -> Option<String> {
        let schemes = [quote.price.scheme()];
        if let Some(cause) = self.seller.why_nothing_settles(&schemes) {
            return Some(cause);
        }
        let cause = self.seller.why_sales_are_stopped(&schemes)?;
        let (call, caller) = (self.call.digest(&self.admitted), payment::caller(&self.admitted));
        let _turn = self.seller.strangers_turn().await;
        let may_be_owed = self.seller.claims.read(move |tables| tables.may_owe_result(call, caller.as_deref())).await;
        matches!(may_be_owed, Ok(false)).then_some(cause)
    }

    fn error(&self, code: i32, message: &str, data: Value) -> Bytes {
        let error = json!({ "code": code, "message": message, "data": data });
        json!({ "jsonrpc": "2.0", "id": self.id, "error": error }).to_string().into()
    }

    /// The status that a server of the caller's MCP version gives. In a session, a 404 would say that the session has ended.
    fn status_of_unknown_method(&self) -> StatusCode {
        match self.admitted.era {
            _ if self.id.is_null() => StatusCode::BAD_REQUEST,
            Some(Era::Stateless) => StatusCode::NOT_FOUND,
            _ => StatusCode::OK,
        }
    }

    /// Their payees and facilitator addresses are recorded first, so that a payment of them is honoured after a change.
    async fn hand_out_terms(&self, quote: &Quote, error: String) -> Terms {
        let Seller { settings, recent_terms, claims, .. } = &*self.seller;
        recent_terms.record_payees(&settings.offers, claims).await;
        let mut offers: Vec<_> = self.seller.available_offers(quote.price.scheme()).collect();
        let settling: Vec<_> =
            offers.iter().copied().filter(|(_, it, _)| !self.seller.is_stopped(it.asset.network)).collect();
        if !settling.is_empty() {
            offers = settling;
        }
        let mut accepts = Vec::new();
        for (index, Offer { asset, pay_to, .. }, instrument) in offers {
            if let Some(address) = instrument.facilitator() {
                recent_terms.record_facilitator(asset.network, address, claims).await;
            }
            let units = quote.amounts_units[index];
            accepts.push(settings.requirements(
                instrument,
                asset,
                *pay_to,
                units,
                (quote.price.flow, quote.price.validity.asked_seconds),
            ));
        }
        let mut extensions = identifier::advertisement(settings.require_payment_id);
        extensions[secret::NAME] = secret::declaration(&hex::encode(self.seller.host.entropy.bytes::<16>()));
        let plain = Terms {
            x402_version: VERSION,
            error: Some(error),
            resource: Some(self.resource()),
            accepts,
            extensions: Some(extensions),
        };
        let Some(whole) = self.declaration() else { return plain };
        let with = |declaration: Value| {
            let mut terms = plain.clone();
            terms.extensions.get_or_insert_default()[bazaar::NAME] = declaration;
            Some(terms).filter(|terms| json!(terms).to_string().len() <= MAX_TERMS_BYTES)
        };
        with(whole.clone()).or_else(|| with(bazaar::abridged(whole))).unwrap_or(plain)
    }
}

fn response(status: StatusCode, mut headers: HeaderMap, body: Bytes) -> Response<Bytes> {
    headers.insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
    headers.insert(CACHE_CONTROL, HeaderValue::from_static("no-store"));
    let mut response = Response::new(body);
    (*response.status_mut(), *response.headers_mut()) = (status, headers);
    response
}

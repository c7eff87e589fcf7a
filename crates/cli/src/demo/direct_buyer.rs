//! A buyer with a key of its own, who goes straight to the paywall and does not always play fair.

use std::time::Duration;

use alloy_primitives::B256;
use anyhow::Context;
use bursar_config::HttpUrl;
use bursar_host::{Client, Clock, Entropy};
use bursar_money::Address;
use bursar_scheme::{Authorization, Offer};
use bursar_wire::x402::{Envelope, Terms, secret};
use bytes::Bytes;
use http::{HeaderMap, Request, Response};
use secp256k1::SecretKey;
use serde_json::{Value, json};

pub(super) struct DirectBuyer {
    pub(super) address: Address,
    key: SecretKey,
}

impl DirectBuyer {
    pub(super) fn new(entropy: &Entropy) -> anyhow::Result<Self> {
        let key = SecretKey::from_secret_bytes(entropy.bytes())?;
        Ok(Self { address: Address::from_raw_public_key(&key.public_key().serialize_uncompressed()[1..]), key })
    }

    /// A payment of the price in `terms`, made out to `payee`.
    pub(super) fn pay(&self, terms: &Terms, payee: Address) -> anyhow::Result<Value> {
        let accepted = terms.accepts.first().context("the terms offer nothing")?;
        let offer = Offer::read(accepted)?;
        let (valid_before, nonce) = (Clock::system().seconds() + offer.max_timeout_seconds, Entropy::system().bytes());
        let obligation = Offer { pay_to: payee, ..offer }.obligation(self.address, valid_before, B256::new(nonce));
        let authorization = Authorization::of(&obligation);
        let signature = authorization.sign(&bursar_devnet::asset(), &self.key);
        // As a stock client does, it echoes the challenge's secret and adds no payment id.
        let echo = terms.extensions.as_ref().map(|all| json!({ secret::NAME: all[secret::NAME] }));
        Ok(json!(Envelope::write(
            accepted,
            terms.resource.as_ref(),
            echo.as_ref(),
            authorization.payload(&signature),
            ""
        )))
    }
}

/// The body of a `text.wordfreq` call.
pub(super) fn word_frequency(text: &str) -> Bytes {
    let params = json!({ "name": "text.wordfreq", "arguments": { "text": text } });
    json!({ "jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params }).to_string().into()
}

/// Sends exactly this, which a proper MCP client would not.
pub(super) async fn post(url: &HttpUrl, headers: HeaderMap, body: Bytes) -> anyhow::Result<Response<Bytes>> {
    let request = Request::post(url.as_str()).header("accept", "application/json, text/event-stream");
    let mut request = request.header("content-type", "application/json").body(body)?;
    request.headers_mut().extend(headers);
    Ok(Client::system().fetch(request, 1 << 20, Duration::from_secs(30)).await?)
}

/// What a seller asks for this call.
pub(super) async fn terms(url: &HttpUrl, body: Bytes) -> anyhow::Result<Terms> {
    Terms::in_headers(post(url, HeaderMap::new(), body).await?.headers())?.context("the paywall asked for no payment")
}

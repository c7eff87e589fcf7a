//! An x402 facilitator that really settles on the devnet, and misbehaves as each test scripts it.

use std::sync::Arc;

use alloy_primitives::{Address, B256, Bytes};
use axum::body::Body;
use axum::extract::State;
use axum::http::{HeaderMap, StatusCode};
use axum::response::{IntoResponse, Json, Response};
use axum::{Router, routing};
use base64::prelude::{BASE64_STANDARD, Engine};
use bursar_chain::{Chain, ChainError, RpcCall};
use bursar_devnet::{Devnet, NETWORK, Running, TOKEN};
use bursar_scheme::{Obligation, Offer, PaymentPayload, Redemption};
use futures_util::stream;
use serde_json::{Value, json};
use tokio::sync::watch;

use crate::loopback::listen;

/// The address that it sends from, and at first names for `upto`.
pub const RELAYER: Address = Address::repeat_byte(0xfa);

/// How Coinbase's `/settle` answers a seller whose account has no way to pay for it.
pub const PAYMENT_METHOD_REQUIRED: Settle = Settle::Say(
    402,
    r#"{"errorType": "payment_method_required", "errorMessage": "Add a payment method to your account."}"#,
);
/// The least that Coinbase takes of USDC.
const COINBASE_MIN_UNITS: u128 = 1_000;
const NO_GAS: &str = "the relayer needs ether for gas";

/// The facilitator. It is honest until told otherwise, and not idempotent: a second `/settle` of a payment fails.
#[derive(Clone)]
pub struct MockFacilitator {
    devnet: Devnet,
    chain: Chain,
    log: Arc<watch::Sender<Log>>,
}

/// How `/settle` behaves.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Settle {
    /// Transfers, and says what happened.
    #[default]
    Honestly,
    /// Transfers, and reports failure under a 500.
    AndReportFailure,
    /// Transfers this many units of an `upto` payment, and reports success for the amount that it was asked to take.
    Taking(u128),
    /// Reports success with this hash, and moves nothing.
    Pretend(B256),
    /// Reports failure, and keeps the payment for [`MockFacilitator::land`].
    Refuse,
    /// Reports `settlement_pending` with this hash, and keeps the payment for [`MockFacilitator::land`].
    Pending(B256),
    /// Never answers, and keeps the payment for [`MockFacilitator::land`].
    Hang,
    /// Answers with this status and body, and keeps the payment for [`MockFacilitator::land`].
    Say(u16, &'static str),
    /// Breaks the connection, and keeps the payment for [`MockFacilitator::land`].
    Disconnect,
}

/// What it makes of a payment's `bazaar` extension.
#[derive(Clone, Copy, Debug, Default)]
pub enum Listing {
    /// Nothing.
    #[default]
    Ignore,
    /// Says in `EXTENSION-RESPONSES` that it is being catalogued.
    Accept,
    /// Says there that it is rejected, for this reason.
    Reject(&'static str),
    /// Refuses the payment with `invalid_bazaar_extension`.
    RefusePayment,
}

#[derive(Default)]
struct Log {
    is_like_coinbase: bool,
    lacks_gas: bool,
    listing: Listing,
    settle: Settle,
    verify: Option<(StatusCode, Value)>,
    only_payee: Option<Address>,
    held: bool,
    verifications: Vec<(HeaderMap, Value)>,
    settlements: Vec<Value>,
    kept: Vec<Transaction>,
    upto_address: Option<Address>,
    signers: Vec<Address>,
}

/// The call that settles a payment.
#[derive(Clone, Default)]
struct Transaction {
    sender: Address,
    callee: Address,
    calldata: Bytes,
}

impl MockFacilitator {
    /// A facilitator for this chain.
    pub fn new(devnet: &Running) -> Self {
        let mock = Self { devnet: Devnet::clone(devnet), chain: devnet.chain().clone(), log: Arc::default() };
        mock.lists(Some(RELAYER), &[RELAYER]);
        mock
    }

    /// Serves on a free loopback port until the test ends, and returns its URL.
    pub async fn start(&self) -> String {
        let (listener, url) = listen().await;

        let router = Router::new()
            .route("/verify", routing::post(verify))
            .route("/settle", routing::post(settle))
            .route("/readyz", routing::get(readiness))
            .route("/supported", routing::get(supported));
        tokio::spawn(axum::serve(listener, router.with_state(self.clone())).into_future());
        url
    }

    /// Sets the address that `/supported` names for `upto`, if it lists that scheme, and the signers that it lists.
    pub fn lists(&self, upto_address: Option<Address>, signers: &[Address]) {
        for signer in signers {
            self.devnet.fund(*signer, 0);
        }
        self.log.send_modify(|log| (log.upto_address, log.signers) = (upto_address, signers.to_vec()));
    }

    /// From now on it refuses as Coinbase's specification says: under a 400, with a code and a message, and any amount
    /// below $0.001.
    pub fn acts_like_coinbase(&self) {
        self.log.send_modify(|log| log.is_like_coinbase = true);
    }

    /// Sets whether it answers as Bursar's own facilitator does while its relayer has no ether.
    pub fn lacks_gas(&self, lacks_gas: bool) {
        self.log.send_modify(|log| log.lacks_gas = lacks_gas);
    }

    /// Sets what it makes of listings from now on.
    pub fn treats_listings(&self, listing: Listing) {
        self.log.send_modify(|log| log.listing = listing);
    }

    /// Sets how `/settle` behaves from now on.
    pub fn settles(&self, settle: Settle) {
        self.log.send_modify(|log| log.settle = settle);
    }

    /// Makes `/verify` give this answer from now on, or with `None` an honest one.
    pub fn verifies(&self, answer: Option<(StatusCode, Value)>) {
        self.log.send_modify(|log| log.verify = answer);
    }

    /// Makes `/verify` refuse every other payee from now on, which `/supported` does not reveal.
    pub fn serves_only(&self, payee: Address) {
        self.log.send_modify(|log| log.only_payee = Some(payee));
    }

    /// Makes `/settle` wait, before it does anything, until [`MockFacilitator::release`].
    pub fn hold(&self) {
        self.log.send_modify(|log| log.held = true);
    }

    /// Lets held settlements go on.
    pub fn release(&self) {
        self.log.send_modify(|log| log.held = false);
    }

    /// Submits every payment that was kept, and returns the transactions that succeeded.
    pub fn land(&self) -> Vec<B256> {
        let mut kept = Vec::new();
        self.log.send_modify(|log| kept = std::mem::take(&mut log.kept));
        kept.into_iter().filter_map(|transaction| self.send(transaction)).collect()
    }

    /// The headers and body of every `/verify` so far.
    pub fn verifications(&self) -> Vec<(HeaderMap, Value)> {
        self.log.borrow().verifications.clone()
    }

    /// The body of every `/settle` so far.
    pub fn settlements(&self) -> Vec<Value> {
        self.log.borrow().settlements.clone()
    }

    /// Waits until `count` settlements have been asked for.
    pub async fn wait_for_settlements(&self, count: usize) {
        let _ = self.log.subscribe().wait_for(|log| log.settlements.len() >= count).await;
    }

    fn send(&self, Transaction { sender, callee, calldata }: Transaction) -> Option<B256> {
        self.devnet.call(sender, callee, calldata)
    }

    fn invalid(&self, reason: &str) -> Response {
        if !self.log.borrow().is_like_coinbase {
            return Json(json!({ "isValid": false, "invalidReason": reason })).into_response();
        }
        let code = match reason {
            _ if reason.contains("exceeds balance") => "insufficient_funds",
            _ if reason.contains("is used") => "invalid_exact_evm_nonce_already_used",
            _ if reason.contains(' ') => "invalid_exact_evm_transaction_simulation_failed",
            code => code,
        };
        let answer = json!({ "isValid": false, "invalidReason": code, "invalidMessage": reason });
        (StatusCode::BAD_REQUEST, Json(answer)).into_response()
    }

    /// The code with which both endpoints refuse a request before they look at the chain.
    fn preflight(&self, request: &Value) -> Option<&'static str> {
        let log = self.log.borrow();
        let units = request["paymentRequirements"]["amount"].as_str().and_then(|text| text.parse::<u128>().ok());
        if log.is_like_coinbase && units.is_some_and(|units| units < COINBASE_MIN_UNITS) {
            return Some("amount_too_low");
        }
        (matches!(log.listing, Listing::RefusePayment) && has_listing(request)).then_some("invalid_bazaar_extension")
    }

    /// The `EXTENSION-RESPONSES` for a request.
    fn extension_responses(&self, request: &Value) -> HeaderMap {
        let status = match self.log.borrow().listing {
            Listing::Accept if has_listing(request) => json!({ "status": "processing" }),
            Listing::Reject(reason) if has_listing(request) => {
                json!({ "status": "rejected", "rejectedReason": reason })
            }
            _ => return HeaderMap::new(),
        };
        let value = BASE64_STANDARD.encode(json!({ "bazaar": status }).to_string());
        let mut headers = HeaderMap::new();
        headers.insert("extension-responses", value.parse().expect("Base64 is a valid header value"));
        headers
    }
}

fn has_listing(request: &Value) -> bool {
    request["paymentPayload"]["extensions"]["bazaar"].is_object()
}

async fn readiness(State(mock): State<MockFacilitator>) -> Response {
    if mock.log.borrow().lacks_gas {
        return (StatusCode::SERVICE_UNAVAILABLE, format!("not ready: {NETWORK}: {NO_GAS}\n")).into_response();
    }
    StatusCode::NOT_FOUND.into_response()
}

async fn supported(State(mock): State<MockFacilitator>) -> Json<Value> {
    let log = mock.log.borrow();
    let kind = |scheme, extra| json!({ "x402Version": 2, "scheme": scheme, "network": NETWORK, "extra": extra });
    let upto = log.upto_address.map(|address| kind("upto", json!({ "facilitatorAddress": address })));
    let kinds: Vec<_> = [kind("exact", Value::Null)].into_iter().chain(upto).collect();
    Json(json!({ "kinds": kinds, "signers": { "eip155:*": log.signers } }))
}

async fn verify(State(mock): State<MockFacilitator>, headers: HeaderMap, Json(request): Json<Value>) -> Response {
    mock.log.send_modify(|log| log.verifications.push((headers, request.clone())));
    if let Some((status, answer)) = mock.log.borrow().verify.clone() {
        return (status, Json(answer)).into_response();
    }
    let invalid = |reason: &str| mock.invalid(reason);
    if let Some(code) = mock.preflight(&request) {
        return invalid(code);
    }
    let pay_to = request["paymentRequirements"]["payTo"].as_str().and_then(|text| text.parse().ok());
    if mock.log.borrow().only_payee.is_some_and(|payee| Some(payee) != pay_to) {
        return invalid("recipient_not_registered");
    }
    let Some((Transaction { sender, callee, calldata }, obligation)) = transaction(&request, None) else {
        return invalid("invalid_payload");
    };
    if obligation.instrument.needs_allowance() && mock.devnet.allowance(obligation.payer) < obligation.max_units {
        return invalid("permit2_allowance_required");
    }
    let simulation = RpcCall::new("eth_call", json!([{ "from": sender, "to": callee, "data": calldata }, "latest"]));
    match mock.chain.ask::<Bytes>(simulation).await {
        Ok(_) if mock.log.borrow().lacks_gas => {
            let answer =
                json!({ "isValid": false, "invalidReason": "unexpected_verify_error", "invalidMessage": NO_GAS });
            (StatusCode::SERVICE_UNAVAILABLE, Json(answer)).into_response()
        }
        Ok(_) => (mock.extension_responses(&request), Json(json!({ "isValid": true }))).into_response(),
        Err(ChainError::Rejected(revert)) => invalid(&revert.message),
        Err(_) => StatusCode::BAD_GATEWAY.into_response(),
    }
}

async fn settle(State(mock): State<MockFacilitator>, Json(request): Json<Value>) -> Response {
    if let Some(code) = mock.preflight(&request) {
        mock.log.send_modify(|log| log.settlements.push(request));
        return (StatusCode::BAD_REQUEST, Json(json!({ "success": false, "errorReason": code }))).into_response();
    }
    let headers = mock.extension_responses(&request);
    let script = mock.log.borrow().settle;
    let taken = if let Settle::Taking(units) = script { Some(units) } else { None };
    let transaction = transaction(&request, taken).map(|(transaction, _)| transaction).unwrap_or_default();
    let required = &request["paymentRequirements"];
    let amount = (required["scheme"] == "upto").then(|| required["amount"].clone());
    mock.log.send_modify(|log| {
        log.settlements.push(request);
        if !matches!(script, Settle::Honestly | Settle::Taking(_) | Settle::AndReportFailure | Settle::Pretend(_)) {
            log.kept.push(transaction.clone());
        }
    });
    let _ = mock.log.subscribe().wait_for(|log| !log.held).await;
    let success = |hash| {
        let answer = json!({ "success": true, "transaction": hash, "network": NETWORK, "amount": amount });
        (headers, Json(answer)).into_response()
    };
    let failure = |reason, hash| {
        Json(json!({ "success": false, "errorReason": reason, "transaction": hash, "network": NETWORK }))
    };
    let failed = failure("invalid_exact_evm_transaction_failed", String::new());
    match script {
        Settle::Honestly | Settle::Taking(_) => mock.send(transaction).map_or(failed.into_response(), success),
        Settle::AndReportFailure => {
            mock.send(transaction);
            (StatusCode::INTERNAL_SERVER_ERROR, failed).into_response()
        }
        Settle::Pretend(hash) => success(hash),
        Settle::Refuse => failed.into_response(),
        Settle::Pending(hash) => failure("settlement_pending", hash.to_string()).into_response(),
        Settle::Hang => std::future::pending().await,
        Settle::Say(status, body) => (StatusCode::from_u16(status).expect("a status"), body).into_response(),
        Settle::Disconnect => Response::new(Body::from_stream(stream::iter([Err::<String, _>("it crashed")]))),
    }
}

/// The call that a request asks for, if its payment meets its own requirements. `taken` replaces the amount.
fn transaction(request: &Value, taken: Option<u128>) -> Option<(Transaction, Obligation)> {
    let PaymentPayload { accepted, authorization, signature, .. } =
        PaymentPayload::read(request["paymentPayload"].clone()).ok()?;
    let (required, signed) =
        (Offer::read(&request["paymentRequirements"]).ok()?, authorization.obligation(NETWORK, TOKEN));
    let is_met = (required.instrument, required.asset, required.pay_to)
        == (signed.instrument, signed.asset, signed.pay_to)
        && accepted.amount == authorization.amount()
        && signed.can_take(required.amount_units);
    let Redemption { callee, calldata } =
        authorization.redemption(TOKEN, taken.unwrap_or(required.amount_units), signature, false);
    let sender = signed.instrument.facilitator().unwrap_or(RELAYER);
    is_met.then_some((Transaction { sender, callee, calldata }, signed))
}

//! An x402 facilitator that really settles on the devnet, and misbehaves as each test scripts it.

use std::sync::Arc;

use alloy_primitives::{Address, B256, Bytes};
use alloy_sol_types::SolCall;
use axum::body::Body;
use axum::extract::State;
use axum::http::{HeaderMap, StatusCode};
use axum::response::{IntoResponse, Json, Response};
use axum::{Router, routing};
use bursar_chain::{Call, Chain, ChainError};
use bursar_devnet::{Devnet, NETWORK, Running, TOKEN};
use bursar_scheme::eip3009::abi::transferWithAuthorization_1Call as TransferCall;
use futures_util::stream;
use serde_json::{Value, json};
use tokio::sync::watch;

use crate::loopback::listen;

const RELAYER: Address = Address::repeat_byte(0xfa);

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

#[derive(Default)]
struct Log {
    settle: Settle,
    verify: Option<(StatusCode, Value)>,
    only_payee: Option<Address>,
    held: bool,
    verifications: Vec<(HeaderMap, Value)>,
    settlements: Vec<Value>,
    kept: Vec<Bytes>,
}

impl MockFacilitator {
    /// A facilitator for this chain.
    pub fn new(devnet: &Running) -> Self {
        devnet.fund(RELAYER, 0);
        Self { devnet: Devnet::clone(devnet), chain: devnet.chain().clone(), log: Arc::default() }
    }

    /// Serves on a free loopback port until the test ends, and returns its URL.
    pub async fn start(&self) -> String {
        let (listener, url) = listen().await;
        let kinds = Json(json!({ "kinds": [{ "x402Version": 2, "scheme": "exact", "network": NETWORK }] }));
        let router = Router::new()
            .route("/verify", routing::post(verify))
            .route("/settle", routing::post(settle))
            .route("/supported", routing::get(kinds));
        tokio::spawn(axum::serve(listener, router.with_state(self.clone())).into_future());
        url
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
        kept.into_iter().filter_map(|calldata| self.devnet.call_token(RELAYER, calldata)).collect()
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
}

async fn verify(State(mock): State<MockFacilitator>, headers: HeaderMap, Json(request): Json<Value>) -> Response {
    mock.log.send_modify(|log| log.verifications.push((headers, request.clone())));
    if let Some((status, answer)) = mock.log.borrow().verify.clone() {
        return (status, Json(answer)).into_response();
    }
    let invalid = |reason: &str| Json(json!({ "isValid": false, "invalidReason": reason })).into_response();
    let pay_to = request["paymentRequirements"]["payTo"].as_str().and_then(|text| text.parse().ok());
    if mock.log.borrow().only_payee.is_some_and(|payee| Some(payee) != pay_to) {
        return invalid("recipient_not_registered");
    }
    let Some(calldata) = calldata(&request) else { return invalid("invalid_payload") };
    let simulation = Call::new("eth_call", json!([{ "to": TOKEN, "data": calldata }, "latest"]));
    match mock.chain.ask::<Bytes>(simulation).await {
        Ok(_) => Json(json!({ "isValid": true })).into_response(),
        Err(ChainError::Rejected(revert)) => invalid(&revert.message),
        Err(_) => StatusCode::BAD_GATEWAY.into_response(),
    }
}

async fn settle(State(mock): State<MockFacilitator>, Json(request): Json<Value>) -> Response {
    let (script, calldata) = (mock.log.borrow().settle, calldata(&request).unwrap_or_default());
    mock.log.send_modify(|log| {
        log.settlements.push(request);
        if !matches!(script, Settle::Honestly | Settle::AndReportFailure | Settle::Pretend(_)) {
            log.kept.push(calldata.clone());
        }
    });
    let _ = mock.log.subscribe().wait_for(|log| !log.held).await;
    let success = |hash| Json(json!({ "success": true, "transaction": hash, "network": NETWORK })).into_response();
    let failure = |reason, hash| {
        Json(json!({ "success": false, "errorReason": reason, "transaction": hash, "network": NETWORK }))
    };
    let failed = failure("invalid_exact_evm_transaction_failed", String::new());
    match script {
        Settle::Honestly => mock.devnet.call_token(RELAYER, calldata).map_or(failed.into_response(), success),
        Settle::AndReportFailure => {
            mock.devnet.call_token(RELAYER, calldata);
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

/// The transfer that a request asks for, if it meets the request's own requirements.
fn calldata(request: &Value) -> Option<Bytes> {
    fn field<T: std::str::FromStr>(object: &Value, name: &str) -> Option<T> {
        object[name].as_str()?.parse().ok()
    }
    let (payload, required) = (&request["paymentPayload"]["payload"], &request["paymentRequirements"]);
    let authorization = &payload["authorization"];
    let call = TransferCall {
        from: field(authorization, "from")?,
        to: field(authorization, "to")?,
        value: field(authorization, "value")?,
        validAfter: field(authorization, "validAfter")?,
        validBefore: field(authorization, "validBefore")?,
        nonce: field(authorization, "nonce")?,
        signature: field(payload, "signature")?,
    };
    let asked = (field(required, "asset")?, field(required, "payTo")?, field(required, "amount")?);
    (asked == (TOKEN, call.to, call.value)).then(|| call.abi_encode().into())
}

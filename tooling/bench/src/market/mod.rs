//! Everything around the software that is measured: a tool server, a facilitator, a seller and their chain.

mod chain;
mod node;

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use alloy_primitives::B256;
use axum::extract::{DefaultBodyLimit, State};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Json, Router};
use bursar_host::{Host, Listener};
use bursar_scheme::{PaymentPayload, eip3009};
use bursar_wire::x402::{Settlement, header, identifier};
use http::{HeaderMap, StatusCode};
use parking_lot::Mutex;
use serde::Deserialize;
use serde_json::{Value, json};

use self::chain::Chain;
use crate::{NETWORK, PAYEE, PRICE_UNITS, USDC};

/// Serves /tools, /facilitator, /seller, /rpc and /counts on loopback, and answers each at once
#[derive(clap::Args)]
pub struct Args {
    port: u16,
}

#[derive(Default)]
struct Market {
    runs: AtomicU64,
    chain: Mutex<Chain>,
}

type Shared = State<Arc<Market>>;

pub async fn serve(Args { port }: Args) -> anyhow::Result<()> {
    let kinds = json!([{ "x402Version": 2, "scheme": "exact", "network": NETWORK }]);
    let supported = json!({ "kinds": kinds, "extensions": [], "signers": {} });
    let router = Router::new()
        .route("/tools", post(async |State(market): Shared, Json(call)| Json(market.run(call))))
        .route("/facilitator/supported", get(async || Json(supported)))
        .route("/facilitator/verify", post(verify))
        .route("/facilitator/settle", post(settle))
        .route("/seller", post(sell))
        .route("/rpc", post(async |State(market): Shared, Json(calls)| node::answer(&market.chain.lock(), &calls)))
        .route("/counts", get(count))
        .layer(DefaultBodyLimit::disable());
    let host = Host::system();
    Listener::bind(([127, 0, 0, 1], port).into()).await?.serve(router.with_state(Arc::default()), &host);
    std::future::pending().await
}

#[derive(Deserialize)]
struct Call {
    id: Value,
    params: Params,
}

#[derive(Deserialize)]
struct Params {
    arguments: Arguments,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Arguments {
    result_bytes: usize,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Submission {
    payment_payload: Submitted,
}

#[derive(Deserialize)]
struct Submitted {
    payload: Payload,
}

#[derive(Deserialize)]
struct Payload {
    authorization: eip3009::Transfer,
}

impl Market {
    fn run(&self, Call { id, params }: Call) -> Value {
        self.runs.fetch_add(1, Relaxed);
        let content = [json!({ "type": "text", "text": "r".repeat(params.arguments.result_bytes) })];
        json!({ "jsonrpc": "2.0", "id": id, "result": { "content": content, "resultType": "complete" } })
    }

    fn settle(&self, authorization: &eip3009::Transfer) -> Settlement {
        let transaction: Option<B256> = self.chain.lock().transfer(authorization);
        Settlement { success: transaction.is_some(), ..Settlement::paid(USDC.network, authorization.from, transaction) }
    }
}

async fn verify(Json(submission): Json<Submission>) -> Json<Value> {
    Json(json!({ "isValid": true, "payer": submission.payment_payload.payload.authorization.from }))
}

async fn settle(State(market): Shared, Json(submission): Json<Submission>) -> Json<Settlement> {
    Json(market.settle(&submission.payment_payload.payload.authorization))
}

/// A seller in the HTTP binding, which takes nothing but a fresh payment of its price under a good signature.
async fn sell(State(market): Shared, headers: HeaderMap, Json(call): Json<Call>) -> Response {
    let Some(payment) = headers.get(header::PAYMENT_SIGNATURE) else {
        let offer = json!({
            "scheme": "exact",
            "network": NETWORK,
            "amount": PRICE_UNITS.to_string(),
            "asset": USDC.address.to_string(),
            "payTo": PAYEE,
            "maxTimeoutSeconds": 60,
            "extra": { "name": USDC.name, "version": USDC.version },
        });
        let resource =
            json!({ "url": "http://127.0.0.1/seller", "description": "work", "mimeType": "application/json" });
        let extensions = identifier::advertisement(false);
        let terms = json!({ "x402Version": 2, "resource": resource, "accepts": [offer], "extensions": extensions });
        let headers = [(header::PAYMENT_REQUIRED, header::encode(&terms))];
        return (StatusCode::PAYMENT_REQUIRED, headers, Json(json!({}))).into_response();
    };
    let is_good = |PaymentPayload { authorization: signed, signature, .. }: &PaymentPayload| {
        (signed.pay_to(), signed.amount().saturating_to()) == (PAYEE, PRICE_UNITS)
            && signed.signer(&USDC, signature) == Ok(signed.payer())
    };
    let payment = header::decode(payment).ok().and_then(|json| PaymentPayload::read(json).ok()).filter(is_good);
    match payment
        .and_then(|payment| Payload::deserialize(&payment.json["payload"]).ok())
        .map(|it| market.settle(&it.authorization))
        .filter(|settlement| settlement.success)
    {
        Some(paid) => ([(header::PAYMENT_RESPONSE, header::encode(&paid))], Json(market.run(call))).into_response(),
        None => StatusCode::BAD_REQUEST.into_response(),
    }
}

async fn count(State(market): Shared) -> Json<Value> {
    Json(json!({ "runs": market.runs.load(Relaxed), "settlements": market.chain.lock().transfers.len() }))
}

//! An RPC provider that serves no logs, as Base's public one does not.

use axum::response::IntoResponse;
use axum::{Json, Router, routing};
use bursar_chain::{B256, Chain, Chains, HttpTransport, Transport, Tuning};
use bursar_paywall::report::State;
use bursar_testkit::facilitator::Settle;
use http::StatusCode;
use serde_json::{Value, json};

use crate::world::{Instance, PRICE, SECRET, World, report, serve};

async fn start_without_logs(world: &World) -> Instance {
    let transport = |url: &str| std::sync::Arc::new(HttpTransport::new(url.parse().unwrap()));
    let node = transport(world.devnet.url());
    let answer = async move |Json(request): Json<Value>| {
        if request.to_string().contains("eth_getLogs") {
            return (StatusCode::TOO_MANY_REQUESTS, Json(json!({ "error": { "code": -32011 } }))).into_response();
        }
        Json(node.exchange(request).await.unwrap()).into_response()
    };
    let url = serve(Router::new().route("/", routing::post(answer))).await;
    let chain = Chain::new(bursar_devnet::NETWORK, transport(&url), Tuning::default());
    world.start_with(world.store.clone(), Chains::from_iter([chain]))
}

#[tokio::test]
async fn a_transfer_that_no_facilitator_named_is_found_and_its_buyer_is_served() {
    let world = World::new().await;
    world.facilitator.settles(Settle::Say(502, ""));
    let paywall = start_without_logs(&world).await;
    let call = paywall.begin(&report().paying(&world.payment(&paywall, &report()).await));
    world.reaches(State::Unknown).await;

    let transaction = world.facilitator.land()[0];

    let reply = call.await.unwrap();
    assert_eq!(reply.bought(), SECRET);
    assert_eq!(reply.decoded("payment-response").unwrap()["transaction"], json!(transaction));
    assert_eq!((world.runs_and_takings(), world.revenue().await), ((1, PRICE), (1, PRICE)));
}

#[tokio::test]
async fn a_false_success_whose_nonce_is_then_cancelled_leaves_revenue() {
    let world = World::new().await;
    world.facilitator.settles(Settle::Pretend(B256::repeat_byte(7)));
    let paywall = start_without_logs(&world).await;
    let terms = paywall.terms(&report()).await;
    let signed = world.payer.sign(world.transfer(&terms));
    paywall.send(&report().paying(&signed.payment(&terms))).await.bought();

    world.devnet.call_token(world.payer.address(), world.payer.cancellation(&signed.transfer)).unwrap();

    world.reaches(State::Unpaid).await;
    assert_eq!((world.runs_and_takings(), world.revenue().await), ((1, 0), (0, 0)));
}

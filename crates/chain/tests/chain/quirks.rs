//! What nodes and providers are known to answer, in their own words.

use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering::Relaxed},
};

use async_trait::async_trait;
use axum::{
    Json, Router,
    body::Body,
    http::{HeaderMap, StatusCode},
    routing::post,
};
use bursar_chain::{B256, Chain, ChainError, Fate, HttpTransport, Transport, Tuning};
use bursar_devnet::NETWORK;
use serde_json::{Value, json};
use tokio::net::TcpListener;

use crate::{AtHead, World};

#[tokio::test]
async fn each_providers_rate_limit_is_waited_out() {
    let world = World::new().await;
    for (code, message) in [
        (429, "Your app has exceeded its compute units per second capacity"),
        (-32005, "project ID request rate exceeded"),
        (-32007, "15/second request limit reached"),
        (-32016, "over rate limit"),
        (-32012, "credits limited to 6000/sec"),
        (-32000, "Rate-limited, try again later"),
        (-32000, "maximum number of concurrent requests reached"),
    ] {
        let is_first = AtomicBool::new(true);
        let limiting = world.chain_with_altered_responses(move |call, response| {
            if is_first.swap(false, Relaxed) {
                *response = refusal(call, code, message);
            }
        });
        assert!(limiting.head().await.is_ok(), "{message}");
    }
}

#[tokio::test]
async fn a_batch_that_geth_cuts_short_is_sent_again_in_smaller_ones() {
    let world = World::new().await;
    let signed: Vec<_> = (1..=12).map(|value| world.sign(value)).collect();
    world.submit(&signed[9]);
    let authorizations: Vec<_> = signed.iter().map(|signed| signed.hold()).collect();
    for (code, message) in [(-32003, "response too large"), (-32002, "request timed out")] {
        let cutting = world.chain_with_altered_responses(move |call, response| {
            if call["id"].as_u64() > Some(3) {
                *response = refusal(call, code, message);
            }
        });
        let spent = cutting
            .spent(authorizations.iter().map(|it| &it.obligation), &cutting.head().await.unwrap())
            .await
            .unwrap();
        assert_eq!(spent, Vec::from_iter((0..12).map(|position| position == 9)), "{message}");
    }
}

#[tokio::test]
async fn a_range_of_logs_that_times_out_does_not_keep_a_payment_from_being_found() {
    struct Slow(HttpTransport);

    #[async_trait]
    impl Transport for Slow {
        async fn exchange(&self, request: Value) -> Result<Value, ChainError> {
            let height = |end| u64::from_str_radix(&request[1]["params"][0][end].as_str()?[2..], 16).ok();
            match height("toBlock").zip(height("fromBlock")) {
                Some((to, from)) if to - from >= 16 => Err(ChainError::TimedOut),
                _ => self.0.exchange(request).await,
            }
        }
    }

    let world = World::new().await;
    let signed = world.sign(1);
    world.submit(&signed);
    world.mine(100);
    let node = HttpTransport::new(world.devnet.url().parse().unwrap());
    let chain = Chain::new(NETWORK, Arc::new(Slow(node)), Tuning::default());

    assert!(matches!(chain.fates(&[signed.hold()]).await.as_deref(), Ok([Fate::Captured { .. }])));
}

#[tokio::test]
async fn a_receipt_from_before_its_block_was_sealed_is_not_one_yet() {
    let world = World::new().await;
    let transaction = world.submit(&world.sign(1));
    assert!(world.devnet.chain().receipts(&[transaction]).await.unwrap()[0].is_some());
    // Base's Flashblocks give zeros.
    for hash in [json!(B256::ZERO), Value::Null] {
        let early = world.chain_with_altered_responses(move |call, response| {
            if call["method"] == "eth_getTransactionReceipt" {
                response["result"]["blockHash"] = hash.clone();
            }
        });
        assert!(early.receipts(&[transaction]).await.unwrap()[0].is_none());
    }
}

#[tokio::test]
async fn a_node_that_cannot_serve_the_configured_finality_is_named() {
    let world = World::new().await;
    world.devnet.chain().check_state().await.unwrap();
    for (method, answer, advice) in [
        ("eth_call", json!({"id": 0, "error": {"code": -32000, "message": "missing trie node"}}), "archive node"),
        ("eth_getBlockByNumber", json!({"id": 0, "result": null}), "no finalized block"),
    ] {
        let lacking = world.chain_with_altered_responses(move |call, response| {
            if call["method"] == method {
                *response = answer.clone();
            }
        });
        let message = lacking.check_state().await.unwrap_err().to_string();
        assert!(message.contains(advice), "{message}");
    }
}

#[tokio::test]
async fn a_refusal_that_is_not_json_rpc_keeps_its_status_or_its_words() {
    let provider = Router::new()
        .route("/forbidden", post(async || (StatusCode::FORBIDDEN, Json(json!({"message": "Forbidden"})))))
        .route("/key", post(async || (StatusCode::UNAUTHORIZED, Json(json!({"error": "unknown key"})))))
        .route("/slow", post(async || StatusCode::GATEWAY_TIMEOUT));
    let url = serve(provider).await;
    for (path, expected) in [("forbidden", "403"), ("key", "unknown key"), ("slow", "in time")] {
        let message = chain_at(&format!("{url}/{path}")).check_id().await.unwrap_err().to_string();
        assert!(message.contains(expected), "{message}");
    }
}

#[tokio::test]
async fn a_firewall_that_wants_a_user_agent_is_given_one() {
    let answer = async |headers: HeaderMap| match headers.contains_key("user-agent") {
        true => Ok(Json(json!({"id": 0, "result": format!("{:#x}", NETWORK.chain_id())}))),
        false => Err(StatusCode::FORBIDDEN),
    };
    chain_at(&serve(Router::new().route("/", post(answer))).await).check_id().await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn a_provider_that_never_answers_is_given_up_on() {
    let url = serve(Router::new().route("/", post(std::future::pending::<Body>))).await;
    assert!(matches!(chain_at(&url).head().await, Err(ChainError::TimedOut)));
}

fn refusal(call: &Value, code: i64, message: &str) -> Value {
    json!({"id": call["id"], "error": {"code": code, "message": message}})
}

async fn serve(provider: Router) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    tokio::spawn(async { axum::serve(listener, provider).await });
    url
}

fn chain_at(url: &str) -> Chain {
    Chain::new(NETWORK, Arc::new(HttpTransport::new(url.parse().unwrap())), Tuning::default())
}

//! Providers that limit, fail or are the wrong ones.

use std::sync::{
    Arc,
    atomic::{AtomicUsize, Ordering::Relaxed},
};

use alloy_sol_types::SolCall;
use async_trait::async_trait;
use axum::{Router, http::StatusCode, response::Redirect, routing::post};
use bursar_chain::{Chain, ChainError, Fate, HttpTransport, MULTICALL, RpcCall, Transport, Tuning};
use bursar_devnet::{Limits, NETWORK, TOKEN};
use bursar_money::Asset;
use serde_json::{Value, json};
use tokio::net::TcpListener;

use crate::permit2::{Step, aggregate3Call};
use crate::{AtHead, PAYEE, World};

#[tokio::test]
async fn many_payments_are_found_through_tight_limits() {
    let world = World::new().await;
    let signed: Vec<_> = (1..=120).map(|value| world.sign(value)).collect();
    let transactions: Vec<_> = signed.iter().map(|signed| world.submit(signed)).collect();
    world.devnet.set_limits(Limits { log_range: 25, log_results: 10, batch_size: 7, ..Limits::default() });

    let authorizations: Vec<_> = signed.iter().map(|signed| signed.hold()).collect();
    let fates = world.devnet.chain().fates(&authorizations).await.unwrap();

    for (fate, expected) in fates.into_iter().zip(transactions) {
        assert!(matches!(fate, Fate::Captured { transaction, .. } if transaction == expected), "{fate:?}");
    }
}

#[tokio::test]
async fn without_logs_a_block_is_searched_for_once_however_many_payments_it_holds() {
    let world = World::new().await;
    let signed: Vec<_> = (1..=5).map(|value| world.sign(value)).collect();
    let steps = signed.iter().map(|it| Step { target: TOKEN, mayFail: false, input: it.calldata() }).collect();
    let batch = world.devnet.call(world.payer.address(), MULTICALL, aggregate3Call { steps }.abi_encode()).unwrap();
    world.mine(50);
    world.devnet.set_limits(Limits { refuses_logs: true, ..Limits::default() });
    world.devnet.take_calls();

    let fates = world.devnet.chain().fates(&Vec::from_iter(signed.iter().map(|it| it.hold()))).await.unwrap();

    let is_in_batch = |fate: &Fate| matches!(fate, Fate::Captured { transaction, .. } if *transaction == batch);
    assert_eq!(fates.iter().filter(|fate| is_in_batch(fate)).count(), 5);
    assert_eq!(world.devnet.take_calls().iter().filter(|method| *method == "eth_getBlockReceipts").count(), 1);
}

#[tokio::test]
async fn calls_that_were_rate_limited_are_sent_again() {
    let world = World::new().await;
    let calls = AtomicUsize::new(0);
    let limiting = world.chain_with_altered_responses(move |call, response| {
        if [1, 5].contains(&calls.fetch_add(1, Relaxed)) {
            *response = json!({"id": call["id"], "error": {"code": -32005, "message": "Rate limit reached"}});
        }
    });
    let signed = [1, 2, 3, 4].map(|value| world.sign(value));
    world.submit(&signed[2]);

    let authorizations = signed.map(|signed| signed.hold());
    let spent =
        limiting.spent(authorizations.iter().map(|it| &it.obligation), &limiting.head().await.unwrap()).await.unwrap();
    assert_eq!(spent, [false, false, true, false]);
}

#[tokio::test(start_paused = true)]
async fn a_rate_limit_that_never_lifts_is_given_up_on() {
    struct Limiting(AtomicUsize);

    #[async_trait]
    impl Transport for Limiting {
        async fn exchange(&self, _: Value) -> Result<Value, ChainError> {
            self.0.fetch_add(1, Relaxed);
            Err(ChainError::RateLimited)
        }
    }

    let provider = Arc::new(Limiting(AtomicUsize::new(0)));
    let head = Chain::new(NETWORK, provider.clone(), Tuning::default()).head().await;
    assert!(matches!(head, Err(ChainError::RateLimited)));
    assert_eq!(provider.0.load(Relaxed), 6);
}

#[tokio::test(start_paused = true)]
async fn a_lost_read_is_sent_again_unless_the_provider_is_down() {
    #[derive(Default)]
    struct Losing {
        losses_left: AtomicUsize,
        requests: AtomicUsize,
    }

    #[async_trait]
    impl Transport for Losing {
        async fn exchange(&self, request: Value) -> Result<Value, ChainError> {
            self.requests.fetch_add(1, Relaxed);
            match self.losses_left.fetch_update(Relaxed, Relaxed, |left| left.checked_sub(1)) {
                Ok(1) => Err(ChainError::TimedOut),
                Ok(_) => Err(ChainError::Unreachable("HTTP 502".into())),
                Err(_) => Ok(json!({"id": request["id"], "result": format!("{:#x}", NETWORK.chain_id())})),
            }
        }
    }

    let provider = Arc::new(Losing::default());
    let chain = Chain::new(NETWORK, provider.clone(), Tuning::default());
    for (method, losses, is_answered, requests) in [
        ("eth_blockNumber", 0, true, 2),
        ("eth_blockNumber", 2, true, 3),
        ("eth_blockNumber", 9, false, 3),
        ("eth_blockNumber", 9, false, 1),
        ("eth_blockNumber", 0, true, 1),
        ("eth_sendRawTransaction", 1, false, 1),
    ] {
        provider.losses_left.store(losses, Relaxed);
        let answer = chain.ask::<Value>(RpcCall::new(method, json!([]))).await;
        assert_eq!((answer.is_ok(), provider.requests.swap(0, Relaxed)), (is_answered, requests), "{method} {losses}");
    }
}

#[tokio::test]
async fn nothing_is_read_from_a_provider_of_another_chain() {
    let world = World::new().await;
    let elsewhere = world.chain_with_altered_responses(|call, response| {
        assert_eq!(call["method"], "eth_chainId");
        response["result"] = json!("0x1");
    });
    let fates = elsewhere.fates(&[world.sign(1).hold()]).await;
    assert!(matches!(fates, Err(ChainError::WrongChain { served: 1, .. })));
}

#[tokio::test]
async fn an_address_with_no_token_is_an_error_and_not_an_unused_nonce() {
    let world = World::new().await;
    let mut authorization = world.sign(1).hold();
    (authorization.obligation.asset, authorization.obligation.valid_before) = (PAYEE, 0);
    assert!(matches!(world.devnet.chain().fates(&[authorization]).await, Err(ChainError::Malformed(_))));
}

#[tokio::test]
async fn a_balance_is_that_of_the_block_asked_about() {
    let world = World::new().await;
    let chain = world.devnet.chain();
    let before = chain.head().await.unwrap();
    world.submit(&world.sign(7));
    assert_eq!(chain.balance(TOKEN, PAYEE, &before).await.unwrap(), 0);
    assert_eq!(chain.balance(TOKEN, PAYEE, &chain.head().await.unwrap()).await.unwrap(), 7);
}

#[tokio::test]
async fn a_token_matches_only_its_own_domain_and_decimals() {
    let (world, asset) = (World::new().await, bursar_devnet::asset());
    let chain = world.devnet.chain();
    assert!(chain.token_matches(&asset).await.unwrap());
    assert!(!chain.token_matches(&Asset { name: "USD Coin".into(), ..asset.clone() }).await.unwrap());
    assert!(!chain.token_matches(&Asset { decimals: 18, ..asset }).await.unwrap());
}

#[tokio::test]
async fn http_failures_are_named_without_the_url() {
    let provider = Router::new()
        .route("/busy/{key}", post(async || StatusCode::TOO_MANY_REQUESTS))
        .route("/huge/{key}", post(async || " ".repeat(17 << 20)))
        .route("/down/{key}", post(async || (StatusCode::BAD_GATEWAY, "<html>")))
        .route("/moved/{key}", post(async || Redirect::temporary("/busy/elsewhere")));
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap();
    tokio::spawn(async { axum::serve(listener, provider).await });

    for (path, expected) in [("busy", "rate"), ("huge", "too large"), ("down", "502"), ("moved", "307")] {
        let transport = HttpTransport::new(format!("http://{address}/{path}/apikey").parse().unwrap());
        let message = transport.exchange(json!({})).await.unwrap_err().to_string();
        assert!(message.contains(expected) && !message.contains("apikey"), "{message}");
    }
}

#[tokio::test]
async fn a_dropped_connection_is_reported_without_the_url() {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}/apikey", listener.local_addr().unwrap());
    tokio::spawn(async move { drop(listener.accept().await) });

    let error = HttpTransport::new(url.parse().unwrap()).exchange(json!({})).await.unwrap_err();
    assert!(matches!(&error, ChainError::Unreachable(cause) if !cause.contains("apikey")), "{error}");
}

//! Several providers for one network, and nodes that lag behind a balancer.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use async_trait::async_trait;
use bursar_chain::{
    Chain, ChainError, Chains, Fate, Finality, LogService, RpcCall, TokenAccount, TransferQuery, Transport, Tuning,
};
use bursar_devnet::{Devnet, Limits, NETWORK, TOKEN};
use bursar_money::Address;
use serde_json::{Value, json};

use crate::{AtHead, World};

/// A provider that gives each call to a function, and to the devnet if that has no answer. It counts its requests.
struct Provider {
    devnet: Devnet,
    fault: fn(&Value) -> Option<Result<Value, ChainError>>,
    requests: AtomicUsize,
}

#[async_trait]
impl Transport for Provider {
    async fn exchange(&self, request: Value) -> Result<Value, ChainError> {
        self.requests.fetch_add(1, SeqCst);
        match (self.fault)(&request) {
            Some(Err(ChainError::TimedOut)) => std::future::pending().await,
            Some(answer) => answer,
            None => self.devnet.exchange(request).await,
        }
    }
}

/// A chain whose first provider has the fault, and whose second works.
fn two(world: &World, fault: fn(&Value) -> Option<Result<Value, ChainError>>) -> (Chain, [Arc<Provider>; 2]) {
    let provider = |fault| Arc::new(Provider { devnet: Devnet::clone(&world.devnet), fault, requests: 0.into() });
    let providers = [provider(fault), provider(|_| None)];
    let tuning = Tuning { finality: Finality::Latest, ..Tuning::default() };
    (Chain::with_providers(NETWORK, vec![providers[0].clone(), providers[1].clone()], tuning), providers)
}

fn refusal(message: &str) -> Value {
    json!({"id": 0, "error": {"code": -32000, "message": message}})
}

#[tokio::test(start_paused = true)]
async fn a_provider_that_fails_in_any_way_is_passed_over_and_tried_again_later() {
    let world = World::new().await;
    let signed = world.sign(7);
    let transaction = world.submit(&signed);
    let faults: [fn(&Value) -> _; 6] = [
        |_| Some(Err(ChainError::Unreachable("down".into()))),
        |_| Some(Err(ChainError::RateLimited)),
        |_| Some(Err(ChainError::TimedOut)),
        |_| Some(Ok(json!({"id": 0, "result": "0x1"}))),
        |_| Some(Ok(json!("<html>"))),
        |call| (call["method"] != "eth_chainId").then(|| Ok(refusal("monthly quota used up"))),
    ];
    for fault in faults {
        let (chain, [first, _]) = two(&world, fault);
        chain.head().await.unwrap();
        let asked = first.requests.load(SeqCst);
        let fates = chain.fates(&[signed.hold()]).await.unwrap();
        assert!(matches!(fates[0], Fate::Captured { transaction: it, .. } if it == transaction), "{fates:?}");
        assert_eq!(first.requests.load(SeqCst), asked);

        tokio::time::sleep(Duration::from_secs(20)).await;
        chain.head().await.unwrap();
        assert!(first.requests.load(SeqCst) > asked);
    }
}

#[tokio::test(start_paused = true)]
async fn a_provider_whose_head_stands_still_is_passed_over() {
    let world = World::new().await;
    let (chain, _) = two(&world, |call| {
        let stuck = json!({"number": "0x0", "hash": bursar_chain::B256::ZERO, "timestamp": "0x1"});
        (call["params"][0] == "latest").then(|| Ok(json!({"id": 0, "result": stuck})))
    });
    assert_eq!(chain.head().await.unwrap().number, 0);
    tokio::time::sleep(Duration::from_secs(121)).await;
    for _ in 0..30 {
        world.devnet.mine();
        assert_eq!(chain.head().await.unwrap().timestamp, world.devnet.time());
        tokio::time::sleep(Duration::from_secs(60)).await;
    }
}

#[tokio::test]
async fn a_revert_and_a_refused_transaction_are_answers_and_go_to_no_other_provider() {
    let world = World::new().await;
    let (chain, [_, second]) = two(&world, |_| None);
    for call in [
        RpcCall::new("eth_call", json!([{"to": TOKEN, "data": "0x12345678"}, "latest"])),
        RpcCall::new("eth_sendRawTransaction", json!(["0x00"])),
    ] {
        assert!(matches!(chain.ask::<Value>(call).await, Err(ChainError::Rejected(_))));
    }
    assert_eq!(second.requests.load(SeqCst), 0);
}

#[tokio::test(start_paused = true)]
async fn logs_come_from_whichever_provider_serves_them() {
    let world = World::new().await;
    world.devnet.pass(Duration::from_secs(120));
    let (chain, _) = two(&world, |batch| (batch[1]["method"] == "eth_getLogs").then_some(Err(ChainError::RateLimited)));
    let head = chain.head().await.unwrap();
    assert_eq!(chain.check_logs(TOKEN, &head).await.unwrap(), LogService::Served);
    assert_eq!(chain.providers()[0].check_logs(TOKEN, &head).await.unwrap(), LogService::Refused);
    world.devnet.set_limits(Limits { log_range: 10, ..Limits::default() });
    assert_eq!(chain.check_logs(TOKEN, &head).await.unwrap(), LogService::Narrow);
}

#[tokio::test]
async fn a_block_that_the_next_node_lacks_is_asked_for_again() {
    let world = World::new().await;
    world.submit(&world.sign(7));
    let (chain, head) = (world.devnet.chain(), world.devnet.chain().head().await.unwrap());
    world.devnet.set_limits(Limits { lag_blocks: 1, ..Limits::default() });
    for _ in 0..2 {
        assert_eq!(chain.balance(TOKEN, crate::PAYEE, &head).await.unwrap(), 7);
        assert_eq!(chain.block(head.number).await.unwrap(), head);
    }
}

#[tokio::test]
async fn on_a_chain_like_base_a_time_is_found_in_a_few_calls_and_many_nonces_are_read_in_one() {
    let world = World::new().await;
    world.devnet.pass(Duration::from_secs(4000));
    let (chain, head) = (world.devnet.chain(), world.devnet.chain().head().await.unwrap());
    world.devnet.take_calls();
    let block = chain.block_before(head.timestamp - 1800, &head).await.unwrap();
    let calls = world.devnet.take_calls().len();
    assert!(calls <= 12, "{calls}");
    let next = chain.block(block.number + 1).await.unwrap();
    assert!(block.timestamp < head.timestamp - 1800 && next.timestamp >= head.timestamp - 1800);

    let holds = Vec::from_iter((1..=50).map(|value| world.sign(value).hold()));
    world.devnet.take_calls();
    assert_eq!(chain.fates_at(&holds, &head).await.unwrap().len(), 50);
    assert_eq!(world.devnet.take_calls(), ["eth_call"]);
}

#[tokio::test(start_paused = true)]
async fn a_paced_client_keeps_to_its_rate_and_its_daily_budget_and_hinders_no_other() {
    let world = World::new().await;
    let chains = Chains::from_iter([Chain::new(NETWORK, Arc::new(Devnet::clone(&world.devnet)), Tuning::default())]);
    let (paced, began) = (chains.paced(), tokio::time::Instant::now());
    let (chain, paced) = (chains.get(NETWORK).unwrap(), paced.get(NETWORK).unwrap());
    let calls = Vec::from_iter((0..20_001).map(|_| RpcCall::new("eth_chainId", json!([]))));
    world.devnet.take_calls();

    assert!(matches!(paced.batch(&calls).await, Err(ChainError::OverBudget(20_000))));

    assert!((19_990..=20_000).contains(&world.devnet.take_calls().len()));
    assert_eq!(began.elapsed().as_secs() / 10, 399, "five calls a second, by the paused clock");
    chain.batch(&calls[..10]).await.unwrap();
    tokio::time::advance(Duration::from_secs(86_400)).await;
    paced.batch(&calls[..10]).await.unwrap();

    let head = chain.head().await.unwrap();
    world.devnet.set_limits(Limits { refuses_logs: true, ..Limits::default() });
    assert_eq!(paced.check_logs(TOKEN, &head).await.unwrap(), LogService::Refused);
    world.devnet.set_limits(Limits::default());
    assert_eq!(chain.check_logs(TOKEN, &head).await.unwrap(), LogService::Served);
}

#[tokio::test(start_paused = true)]
async fn a_range_with_more_transfers_than_its_reader_holds_is_refused() {
    let (world, owner) = (World::new().await, Address::repeat_byte(0x77));
    let (chain, _) = two(&world, |_| None);
    let after = chain.head().await.unwrap().number;
    (0..2).for_each(|_| world.devnet.fund(owner, 5));
    let (account, head) = (TokenAccount { token: TOKEN, owner }, chain.head().await.unwrap());
    let query = |max_transfers| TransferQuery { account, after, through: head, head, max_transfers };

    assert!(matches!(chain.transfers_by_logs(&query(1)).await, Err(ChainError::TooManyTransfers)));
    assert_eq!(chain.transfers_by_logs(&query(2)).await.unwrap().unwrap().inflows.len(), 2);
}

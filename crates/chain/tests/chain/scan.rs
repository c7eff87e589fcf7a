//! What left a wallet, and what came into it.

use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering::Relaxed},
};

use alloy_primitives::U256;
use alloy_sol_types::{SolCall, sol};
use bursar_chain::{Chain, ChainError, Cursor, Movement, Tuning};
use bursar_devnet::{Devnet, Limits, NETWORK, TOKEN};
use serde_json::json;

use crate::{PAYEE, World};

sol! { function transfer(address to, uint256 value); }

#[tokio::test]
async fn every_outflow_is_reported_once_with_its_nonce_despite_the_providers_limits() {
    let world = World::new().await;
    let (chain, wallet) = (world.devnet.chain(), world.payer.address());
    let start = chain.head().await.unwrap().into();
    let plain = |value: u8| transferCall { to: PAYEE, value: U256::from(value) }.abi_encode();
    let (paid, cancelled) = (world.sign(7), world.sign(8));
    world.submit(&paid);
    world.mine(30);
    world.devnet.call_token(wallet, plain(9)).unwrap();
    world.devnet.call_token(wallet, plain(0)).unwrap();
    world.devnet.fund(wallet, 5);
    world.devnet.call_token(wallet, world.payer.cancellation(&cancelled.transfer)).unwrap();
    world.devnet.set_limits(Limits { log_range: 10, log_results: 2, batch_size: 2, ..Limits::default() });

    let (movements, _) = catch_up(&world, chain, start).await.unwrap();

    let expected = [
        Movement::Transfer { to: PAYEE, value: 7, nonce: Some(paid.transfer.nonce) },
        Movement::Transfer { to: PAYEE, value: 9, nonce: None },
        Movement::Cancellation { nonce: cancelled.transfer.nonce },
    ];
    assert_eq!(movements, expected);
}

#[tokio::test]
async fn inflows_are_those_of_the_blocks_asked_for_on_a_chain_that_was_discovered() {
    let world = World::new().await;
    let chain = Chain::discover(Arc::new(Devnet::clone(&world.devnet)), Tuning::default()).await.unwrap();
    let pay = |value: u8| {
        let plain = transferCall { to: PAYEE, value: U256::from(value) }.abi_encode();
        world.devnet.call_token(world.payer.address(), plain).unwrap()
    };
    pay(1);
    let first = chain.head().await.unwrap().number + 1;
    let early = pay(2);
    pay(0);
    world.mine(30);
    let late = world.submit(&world.sign(3));
    let last = chain.head().await.unwrap().number;
    pay(4);
    world.devnet.set_limits(Limits { log_range: 10, log_results: 2, batch_size: 2, ..Limits::default() });

    let inflows = chain.inflows(TOKEN, PAYEE, first, last).await.unwrap();
    let found: Vec<_> = inflows.iter().map(|it| (it.transaction, it.block.number, it.from, it.value)).collect();
    assert_eq!(found, [(early, first, world.payer.address(), 2), (late, last, world.payer.address(), 3)]);
    assert_eq!(chain.inflows(TOKEN, world.payer.address(), first, last).await.unwrap(), []);
    assert_eq!(chain.network(), NETWORK);
}

#[tokio::test]
async fn a_scan_steps_back_over_a_reorganisation() {
    let world = World::new().await;
    let chain = world.devnet.chain();
    world.mine(3);
    let cursor = chain.head().await.unwrap().into();
    world.devnet.reorg(3);
    let signed = world.sign(7);
    world.submit(&signed);
    let head = chain.head().await.unwrap();

    let scan = chain.scan(TOKEN, world.payer.address(), cursor, &head).await.unwrap();
    assert!(scan.cursor.number < cursor.number - 3);
    let (movements, reached) = catch_up(&world, chain, scan.cursor).await.unwrap();
    assert_eq!(movements, [Movement::Transfer { to: PAYEE, value: 7, nonce: Some(signed.transfer.nonce) }]);
    assert_eq!(reached, head.into());
}

#[tokio::test]
async fn a_lagging_node_cannot_make_the_cursor_skip_blocks() {
    let world = World::new().await;
    let start = world.devnet.chain().head().await.unwrap().into();
    world.submit(&world.sign(7));
    let lagging = world.chain_with_altered_responses(|call, response| match call["method"].as_str() {
        Some("eth_getLogs") => response["result"] = json!([]),
        Some("eth_getBlockByNumber") if call["params"][0] != "finalized" => response["result"] = json!(null),
        _ => {}
    });
    assert!(matches!(catch_up(&world, &lagging, start).await, Err(ChainError::OutOfStep(_))));
}

#[tokio::test]
async fn a_rate_limit_does_not_part_a_request_for_logs_from_its_block() {
    let world = World::new().await;
    let (start, signed) = (world.devnet.chain().head().await.unwrap().into(), world.sign(7));
    world.submit(&signed);

    for limited in ["eth_getBlockByNumber", "eth_getLogs"] {
        let is_first = AtomicBool::new(true);
        let busy = world.chain_with_altered_responses(move |call, response| {
            if call["method"] == limited && call["params"][0] != "finalized" && is_first.swap(false, Relaxed) {
                *response = json!({"id": call["id"], "error": {"code": 429, "message": "slow down"}});
            } else if call["method"] == "eth_getLogs" && call["id"] == 0 {
                // Sent alone, it reaches a backend that lags.
                response["result"] = json!([]);
            }
        });
        let (movements, _) = catch_up(&world, &busy, start).await.unwrap();
        let paid = Movement::Transfer { to: PAYEE, value: 7, nonce: Some(signed.transfer.nonce) };
        assert_eq!(movements, [paid], "{limited}");
    }
}

async fn catch_up(world: &World, chain: &Chain, mut cursor: Cursor) -> Result<(Vec<Movement>, Cursor), ChainError> {
    let (head, mut movements) = (chain.head().await?, Vec::new());
    while cursor.number < head.number {
        let scan = chain.scan(TOKEN, world.payer.address(), cursor, &head).await?;
        movements.extend(scan.outflows.iter().map(|outflow| outflow.movement));
        cursor = scan.cursor;
    }
    Ok((movements, cursor))
}

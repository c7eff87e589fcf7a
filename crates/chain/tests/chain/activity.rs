//! What left a wallet, and what came into it.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use alloy_primitives::U256;
use alloy_sol_types::{SolCall, sol};
use bursar_chain::{Activity, Chain, Movement, Tuning};
use bursar_devnet::{Devnet, Limits, NETWORK};
use serde_json::{Value, json};

use crate::{PAYEE, World};

sol! { function transfer(address to, uint256 value); }

#[tokio::test]
async fn every_transfer_is_reported_once_whatever_the_provider_leaves_out() {
    let world = World::new().await;
    let (start, wallet) = (world.devnet.chain().head().await.unwrap(), world.payer.address());
    let plain = |value: u8| transferCall { to: PAYEE, value: U256::from(value) }.abi_encode();
    let (paid, cancelled) = (world.sign(7), world.sign(8));
    world.submit(&paid);
    world.mine(30);
    world.devnet.call_token(wallet, plain(9)).unwrap();
    world.devnet.call_token(wallet, plain(0)).unwrap();
    world.devnet.fund(wallet, 5);
    world.devnet.call_token(wallet, world.payer.cancellation(&cancelled.transfer)).unwrap();
    world.devnet.advance(Duration::from_secs(3600));
    let expected = [
        Movement::Transfer { to: PAYEE, value: 7, nonce: Some(paid.transfer.nonce) },
        Movement::Transfer { to: PAYEE, value: 9, nonce: None },
        Movement::Cancellation { nonce: cancelled.transfer.nonce },
    ];
    let deposits = |steps: &[Activity]| Vec::from_iter(steps.iter().flat_map(|it| &it.inflows).map(|it| it.value));

    world.devnet.set_limits(Limits { log_range: 10, log_results: 2, batch_size: 2, ..Limits::default() });
    let chain = Chain::discover(Arc::new(Devnet::clone(&world.devnet)), Tuning::default()).await.unwrap();
    let steps = world.activity(&chain, start).await.unwrap();
    assert_eq!((movements(&steps), deposits(&steps), chain.network()), (expected.into(), vec![5], NETWORK));
    assert!(steps.iter().all(|step| step.has_read_logs));

    // A cancellation moves no money, so only logs show it.
    world.devnet.set_limits(Limits::default());
    let faults: [fn(&Value, &mut Value); 3] = [
        |call, response| refuse(call, response, &["eth_getLogs"]),
        |call, response| refuse(call, response, &["eth_getLogs", "eth_getBlockReceipts"]),
        |call, response| {
            if call["method"] == "eth_getLogs" {
                response["result"] = json!([]);
            }
        },
    ];
    for fault in faults {
        let steps = world.activity(&world.chain_with_altered_responses(fault), start).await.unwrap();
        assert_eq!((movements(&steps), deposits(&steps)), (expected[..2].into(), vec![5]));
    }
}

#[tokio::test]
async fn a_log_with_no_time_gets_its_blocks() {
    let world = World::new().await;
    let start = world.devnet.chain().head().await.unwrap();
    world.submit(&world.sign(7));
    let undated = world.chain_with_altered_responses(|call, response| {
        let logs = response["result"].as_array_mut().filter(|_| call["method"] == "eth_getLogs");
        logs.into_iter().flatten().for_each(|log| log["blockTimestamp"] = Value::Null);
    });
    assert_eq!(world.activity(&undated, start).await.unwrap()[0].outflows[0].block, undated.head().await.unwrap());
}

#[tokio::test]
async fn a_rate_limit_does_not_part_a_request_for_logs_from_its_block() {
    let world = World::new().await;
    let (start, cancelled) = (world.devnet.chain().head().await.unwrap(), world.sign(7).transfer);
    world.devnet.call_token(world.payer.address(), world.payer.cancellation(&cancelled)).unwrap();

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
        let found = movements(&world.activity(&busy, start).await.unwrap());
        assert_eq!(found, [Movement::Cancellation { nonce: cancelled.nonce }], "{limited}");
    }
}

fn refuse(call: &Value, response: &mut Value, methods: &[&str]) {
    if methods.iter().any(|method| call["method"] == *method) {
        *response = json!({"id": call["id"], "error": {"code": -32601, "message": "not served"}});
    }
}

pub fn movements(steps: &[Activity]) -> Vec<Movement> {
    steps.iter().flat_map(|step| &step.outflows).map(|outflow| outflow.movement).collect()
}

//! Transactions that do not simply get mined.

use std::time::Duration;

use alloy_primitives::Bytes;
use bursar_testkit::wallet::Transfer;
use serde_json::json;

use crate::world::{FUNDS, NO_WAIT, QUICK_REPLACE, World, hash, until};

const GWEI: u64 = 1_000_000_000;

#[tokio::test]
async fn a_transaction_priced_out_by_the_base_fee_is_replaced() {
    let world = World::new().await;
    let (facilitator, signed) = (world.start(QUICK_REPLACE).await, world.sign(5));
    world.devnet.pause();
    let first = facilitator.submit(&signed).await;
    world.devnet.set_base_fee(30 * GWEI);
    world.devnet.resume();
    world.finished().await;

    let answer = facilitator.settle(&signed).await;
    world.assert_paid(&signed, &answer).await;
    assert_ne!(hash(&answer), first);
    assert_eq!((world.earned(), world.mined().await), (5, 1));
}

#[tokio::test]
async fn the_original_may_be_mined_after_it_was_replaced() {
    let world = World::new().await;
    let (facilitator, signed) = (world.start(NO_WAIT).await, world.sign(5));
    world.devnet.pause();
    let first = facilitator.submit(&signed).await;
    until(async || world.devnet.waiting() == 1).await;
    world.provider.fake("eth_sendRawTransaction", json!(first));
    facilitator.role.reload(world.settings(QUICK_REPLACE));
    until(async || world.journal().await[0].attempts > 1).await;
    world.devnet.resume();

    assert_eq!((world.finished().await[0].transaction, world.earned()), (first, 5));
}

#[tokio::test]
async fn fees_never_pass_the_cap_and_the_payment_waits_for_cheaper_blocks() {
    let world = World::new().await;
    let facilitator = world.start(&format!("{QUICK_REPLACE}\nmaxFeeGwei: 1")).await;
    world.devnet.pause();
    facilitator.submit(&world.sign(5)).await;
    world.devnet.set_base_fee(GWEI + 1);
    world.devnet.resume();

    let offer = async || {
        let call =
            bursar_chain::RpcCall::new("eth_getTransactionByHash", json!([world.journal().await[0].transaction]));
        world.devnet.chain().ask::<serde_json::Value>(call).await.unwrap()["maxFeePerGas"].clone()
    };
    until(async || offer().await == format!("{GWEI:#x}")).await;
    let refused = facilitator.settle(&world.sign(1)).await;
    assert!(refused["errorMessage"].as_str().unwrap().contains("maxFeeGwei"), "{refused}");
    assert_eq!(world.earned(), 0);

    world.devnet.set_base_fee(GWEI);
    assert_eq!((world.finished().await[0].state.as_str(), world.earned()), ("settled", 5));
}

#[tokio::test]
async fn transactions_that_the_node_forgot_are_sent_again() {
    let world = World::new().await;
    let facilitator = world.start(QUICK_REPLACE).await;
    world.devnet.pause();
    for value in [1, 2, 4] {
        facilitator.submit(&world.sign(value)).await;
    }
    until(async || world.devnet.waiting() == 3).await;
    world.devnet.drop_waiting();
    world.devnet.resume();

    world.finished().await;
    assert_eq!((world.earned(), world.mined().await), (7, 3));
}

#[tokio::test]
async fn a_transaction_that_no_node_takes_stops_blocking_the_queue_when_it_expires() {
    let world = World::new().await;
    let facilitator = world.start(QUICK_REPLACE).await;
    let (rejected, behind) =
        (world.sign(1), world.payer.sign(Transfer { valid_before: u64::MAX, ..world.transfer(2) }));
    let mark = rejected.transfer.nonce.to_string();
    world.provider.intercept(move |call| {
        let is_rejected = call["method"] == "eth_sendRawTransaction" && call["params"].to_string().contains(&mark[2..]);
        is_rejected.then(|| Ok(json!({"id": call["id"], "error": {"code": -32000, "message": "rejected"}})))
    });
    facilitator.submit(&rejected).await;
    facilitator.submit(&behind).await;
    world.devnet.advance(Duration::from_secs(601));

    let journal = world.finished().await;
    assert_eq!(journal[1].reason.as_deref(), Some("invalid_exact_evm_payload_authorization_valid_before"));
    assert_eq!((journal[0].state.as_str(), world.earned(), world.mined().await), ("settled", 2, 2));
}

#[tokio::test]
async fn a_payment_whose_nonce_is_taken_by_another_use_of_the_key_gets_a_new_one() {
    let world = World::new().await;
    let (facilitator, signed) = (world.start(NO_WAIT).await, world.sign(5));
    world.devnet.pause();
    facilitator.submit(&signed).await;
    world.devnet.call_token(world.relayer.address(), Bytes::new());
    world.devnet.resume();

    assert_eq!(world.finished().await[0].relayer_nonce, 1);
    world.assert_paid(&signed, &facilitator.settle(&signed).await).await;
    assert_eq!(world.earned(), 5);
}

#[tokio::test]
async fn a_payment_that_a_stranger_submits_first_succeeds_with_their_transaction() {
    let world = World::new().await;
    let (facilitator, signed) = (world.start(NO_WAIT).await, world.sign(5));
    world.devnet.pause();
    facilitator.submit(&signed).await;
    let theirs = world.devnet.call_token(world.payer.address(), signed.calldata()).unwrap();
    world.devnet.resume();
    world.finished().await;

    let answer = facilitator.settle(&signed).await;
    assert_eq!((&answer["success"], hash(&answer), world.earned()), (&json!(true), theirs, 5));
}

#[tokio::test]
async fn a_reverted_transaction_is_a_failure_and_the_payment_may_be_offered_again() {
    let world = World::new().await;
    let (facilitator, signed) = (world.start("").await, world.sign(5));
    world.devnet.pause();
    let (answer, ()) = tokio::join!(facilitator.settle(&signed), async {
        until(async || world.devnet.waiting() == 1).await;
        let elsewhere = world.payer.sign(Transfer { to: world.relayer.address(), ..world.transfer(FUNDS) });
        world.devnet.call_token(world.payer.address(), elsewhere.calldata()).unwrap();
        world.devnet.resume();
    });
    assert_eq!((&answer["errorReason"], world.earned()), (&json!("invalid_transaction_state"), 0));
    assert_eq!(world.devnet.chain().receipts(&[hash(&answer)]).await.unwrap()[0].as_ref().unwrap().status, 0);

    world.devnet.fund(world.payer.address(), 5);
    world.assert_paid(&signed, &facilitator.settle(&signed).await).await;
}

#[tokio::test]
async fn a_successful_transaction_without_the_transfer_is_not_a_payment() {
    let world = World::new().await;
    let facilitator = world.start(NO_WAIT).await;
    let signed = world.sign(5);
    world.devnet.pause();
    let ours = facilitator.submit(&signed).await;
    world.devnet.call_token(world.payer.address(), world.payer.cancellation(&signed.transfer)).unwrap();
    world.provider.intercept(move |call| {
        let receipt =
            json!({"transactionHash": ours, "blockNumber": "0x1", "blockHash": ours, "status": "0x1", "logs": []});
        (call["params"] == json!([ours])).then(|| Ok(json!({"id": call["id"], "result": receipt})))
    });
    world.devnet.resume();

    assert_eq!((world.finished().await[0].state.as_str(), world.earned()), ("failed", 0));
}

#[tokio::test]
async fn a_node_that_withholds_the_receipt_leaves_the_payment_pending() {
    let world = World::new().await;
    let (facilitator, signed) = (world.start(QUICK_REPLACE).await, world.sign(5));
    let (asked, mut count) = tokio::sync::watch::channel(0);
    world.provider.intercept(move |call| {
        (call["method"] == "eth_getTransactionReceipt").then(|| {
            asked.send_modify(|count| *count += 1);
            Ok(json!({"id": call["id"], "result": null}))
        })
    });
    facilitator.submit(&signed).await;
    count.wait_for(|count| *count > 10).await.unwrap();
    facilitator.submit(&signed).await;

    world.provider.stop_intercepting();
    assert_eq!((world.finished().await[0].state.as_str(), world.earned(), world.mined().await), ("settled", 5, 1));
}

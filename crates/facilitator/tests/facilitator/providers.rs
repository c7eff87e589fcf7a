//! Settling through providers that fall short, and how many calls a sale takes.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use bursar_devnet::{Devnet, Limits};
use bursar_testkit::wallet::Transfer;
use futures_util::future::join_all;
use serde_json::json;

use crate::world::{FUNDS, NO_WAIT, PATIENT, World, until};

#[tokio::test]
async fn a_provider_that_refuses_logs_is_enough() {
    every_outcome_is_found(Limits { refuses_logs: true, ..Limits::default() }).await;
}

#[tokio::test]
async fn a_provider_that_allows_ten_blocks_of_logs_is_enough() {
    every_outcome_is_found(Limits { log_range: 10, ..Limits::default() }).await;
}

#[tokio::test]
async fn a_provider_that_limits_its_rate_is_enough() {
    every_outcome_is_found(Limits { calls_per_second: 15, batch_size: 10, ..Limits::default() }).await;
}

#[tokio::test]
async fn a_provider_with_a_lagging_node_is_enough() {
    every_outcome_is_found(Limits { lag_blocks: 3, ..Limits::default() }).await;
}

#[tokio::test]
async fn a_payment_that_the_node_cannot_trace_stays_pending_and_holds_up_no_other() {
    let world = World::new().await;
    let (facilitator, signed) = (world.start(NO_WAIT).await, world.sign(5));
    world.devnet.pause();
    facilitator.submit(&signed).await;
    let theirs = world.devnet.call_token(world.payer.address(), signed.calldata()).unwrap();
    world.devnet.pass(Duration::from_secs(20));
    world.devnet.set_limits(Limits { refuses_logs: true, state_blocks: 10, ..Limits::default() });
    world.devnet.resume();

    for later in [world.sign(1), world.sign(2)] {
        assert_eq!(facilitator.settle_with_retries(&later).await["success"], true);
    }
    assert_eq!(world.journal().await[2].state, "pending");

    world.devnet.set_limits(Limits::default());
    let row = world.finished().await.remove(2);
    assert_eq!((row.state.as_str(), row.transaction, world.earned()), ("settled", theirs, 8));
}

#[tokio::test]
async fn a_node_that_lacks_the_block_of_a_settlement_does_not_reopen_it() {
    let world = World::new().await;
    let facilitator = world.start("").await;
    let old_head = world.provider.answer("eth_getBlockByNumber", json!(["latest", false])).await;
    assert_eq!(facilitator.settle(&world.sign(5)).await["success"], true);

    let (asked, mut count) = tokio::sync::watch::channel(0);
    world.provider.intercept(move |call| match call["method"].as_str().unwrap() {
        "eth_getBlockByNumber" => {
            asked.send_modify(|count| *count += 1);
            Some(Ok(json!({"id": call["id"], "result": old_head})))
        }
        "eth_getTransactionCount" => Some(Ok(json!({"id": call["id"], "result": "0x0"}))),
        _ => None,
    });
    count.wait_for(|count| *count > 2).await.unwrap();

    assert_eq!(world.journal().await[0].state, "settled");
}

#[tokio::test]
async fn a_broadcast_that_is_rejected_and_mined_all_the_same_is_a_success() {
    let world = World::new().await;
    let (facilitator, signed) = (world.start("replaceAfter: 1h").await, world.sign(5));
    let (sent, mut raw) = tokio::sync::mpsc::unbounded_channel();
    world.provider.intercept(move |call| {
        (call["method"] == "eth_sendRawTransaction").then(|| {
            sent.send(call["params"].clone()).unwrap();
            Ok(json!({"id": call["id"], "error": {"code": -32000, "message": "nonce too low"}}))
        })
    });

    let (answer, _) = tokio::join!(facilitator.settle_with_retries(&signed), async {
        world.provider.answer("eth_sendRawTransaction", raw.recv().await.unwrap()).await
    });

    world.assert_paid(&signed, &answer).await;
    assert_eq!((world.earned(), world.mined().await), (5, 1));
}

/// The number of polls depends on the machine's speed, so only the other calls are bounded. Run with `--nocapture` to see all.
#[tokio::test]
async fn a_sale_takes_three_calls_to_verify_and_three_to_settle_and_a_batch_shares_the_rest() {
    for count in [1, 20] {
        let mut world = World::new().await;
        world.poll_interval = Duration::from_secs(60);
        let (facilitator, payments) = (world.start(PATIENT).await, world.sign_by_strangers(count));
        assert_eq!(facilitator.get("/readyz").await.0, 200);
        world.devnet.take_calls();

        join_all(payments.iter().map(|signed| facilitator.verify(signed))).await;
        assert_eq!(world.devnet.take_calls().len(), 3 * count);
        join_all(payments.iter().map(|signed| facilitator.settle(signed))).await;

        let mut calls = BTreeMap::<String, usize>::new();
        world.devnet.take_calls().into_iter().for_each(|method| *calls.entry(method).or_default() += 1);
        println!("{count} settlements: {calls:?}");
        let of = |method| calls.get(method).copied().unwrap_or(0);
        assert_eq!((of("eth_estimateGas"), of("eth_call"), of("eth_getLogs")), (count, count, 0));
        assert!(of("eth_getCode") <= if count == 1 { 0 } else { count + 1 }, "{calls:?}");
        assert_eq!((of("eth_sendRawTransaction") as u64, world.earned()), (world.mined().await, 5 * count as u128));
    }
}

/// One batch has a good payment, a cancelled one, one that a stranger submits first and one that its payer cannot
/// cover. Then come more sales.
async fn every_outcome_is_found(limits: Limits) {
    let mut world = World::new().await;
    world.transport = Arc::new(Devnet::clone(&world.devnet));
    world.poll_interval = Duration::from_millis(200);
    world.devnet.set_finality_lag(6000);
    let (mut payments, later) = (world.sign_by_strangers(2), world.sign_by_strangers(6));
    payments.extend([world.sign(7), world.sign(9)]);
    let facilitator = world.start("settleTimeout: 1h").await;
    let batch = world.batch(&facilitator, &payments).await;
    let payer = world.payer.address();
    let theirs = world.devnet.call_token(payer, payments[1].calldata()).unwrap();
    world.devnet.call_token(payer, world.payer.cancellation(&payments[2].transfer)).unwrap();
    let elsewhere = world.payer.sign(Transfer { to: world.relayer.address(), ..world.transfer(FUNDS - 1) });
    world.devnet.call_token(payer, elsewhere.calldata()).unwrap();
    world.devnet.pass(Duration::from_secs(6));
    world.devnet.set_limits(limits);

    let answers = batch.mine(&world).await;
    let facilitator = &facilitator;
    let sell = async |signed| until(async || facilitator.settle(signed).await["success"] == true).await;
    join_all(later.iter().map(sell)).await;

    world.devnet.set_limits(Limits::default());
    for position in [0, 1] {
        world.assert_paid(&payments[position], &answers[position]).await;
    }
    assert_eq!(answers[1]["transaction"], json!(theirs));
    assert_eq!(answers[2]["errorReason"], "invalid_exact_evm_nonce_already_used");
    assert_eq!(answers[3]["errorReason"], "invalid_transaction_state");
    let settled = world.finished().await.into_iter().filter(|row| row.state == "settled");
    assert_eq!((settled.map(|row| row.amount.parse::<u128>().unwrap()).sum::<u128>(), world.earned()), (41, 41));
}

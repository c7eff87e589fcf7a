//! Concurrent payments that share a transaction.

use std::collections::BTreeSet;
use std::time::Duration;

use alloy_primitives::{B256, Bytes, hex};
use bursar_chain::MULTICALL;
use bursar_devnet::Devnet;
use bursar_host::{Clock, Host};
use bursar_scheme::permit2::Proxy;
use bursar_store::params;
use bursar_testkit::wallet::{Transfer, Wallet};
use futures_util::future::join_all;
use serde_json::{Value, json};

use crate::permit2::{charging, permit};
use crate::world::{FUNDS, PATIENT, World, hash, request, until};

/// Code that uses up all the gas that it is given.
const BURNER: [u8; 1] = [0xfe];
/// Code that accepts every signature by ERC-1271.
const ACCEPTER: [u8; 14] = hex!("631626ba7e60e01b5f5260205ff3");

#[tokio::test]
async fn payments_that_queue_behind_a_transaction_share_the_next_and_a_lone_one_waits_for_nothing() {
    let world = World::new().await;
    let (facilitator, payments) = (world.start(PATIENT).await, world.sign_by_strangers(19));

    let answers = world.batch(&facilitator, &payments).await.mine(&world).await;

    for (signed, answer) in payments.iter().zip(&answers) {
        world.assert_paid(signed, answer).await;
    }
    assert_eq!((transactions(&answers).len(), world.mined().await, world.earned()), (1, 2, 1 + 19 * 5));
    assert_eq!(facilitator.settle(&payments[7]).await, answers[7]);
    // It would wait for years if it waited for company at all.
    facilitator.role.reload(world.settings("settleTimeout: 36500d"));
    let lone = world.payer.sign(Transfer { valid_before: u64::MAX, ..world.transfer(2) });
    world.assert_paid(&lone, &facilitator.settle_with_retries(&lone).await).await;
    assert_eq!(world.journal().await[0].batch_size, None);
}

#[tokio::test]
async fn a_cancelled_payment_fails_alone_among_transfers_that_look_like_it() {
    let world = World::new().await;
    let (facilitator, payments) = (world.start(PATIENT).await, [5, 5, 5].map(|value| world.sign(value)));
    let batch = world.batch(&facilitator, &payments).await;
    world.devnet.call_token(world.payer.address(), world.payer.cancellation(&payments[1].transfer)).unwrap();

    let answers = batch.mine(&world).await;

    assert_eq!(answers[1]["errorReason"], "invalid_exact_evm_nonce_already_used");
    for position in [0, 2] {
        world.assert_paid(&payments[position], &answers[position]).await;
    }
    assert_eq!((world.earned(), world.mined().await), (11, 2));
}

#[tokio::test]
async fn a_payer_who_has_spent_the_money_fails_alone_and_costs_no_second_transaction() {
    let world = World::new().await;
    let (facilitator, mut payments) = (world.start(PATIENT).await, world.sign_by_strangers(3));
    payments.push(world.sign(5));
    let batch = world.batch(&facilitator, &payments).await;
    let elsewhere = world.payer.sign(Transfer { to: world.relayer.address(), ..world.transfer(FUNDS - 1) });
    world.devnet.call_token(world.payer.address(), elsewhere.calldata()).unwrap();

    let answers = batch.mine(&world).await;

    assert_eq!(answers[3]["errorReason"], "invalid_transaction_state");
    assert_eq!((successes(&answers), world.earned(), world.mined().await), (3, 16, 2));
}

#[tokio::test]
async fn a_payment_that_a_stranger_submits_first_answers_with_their_transaction_and_the_rest_with_ours() {
    let world = World::new().await;
    let (facilitator, payments) = (world.start(PATIENT).await, [5, 5, 5].map(|value| world.sign(value)));
    let batch = world.batch(&facilitator, &payments).await;
    let theirs = world.devnet.call_token(world.payer.address(), payments[0].calldata()).unwrap();

    let answers = batch.mine(&world).await;

    for (signed, answer) in payments.iter().zip(&answers) {
        world.assert_paid(signed, answer).await;
    }
    assert_eq!((hash(&answers[0]), transactions(&answers).len(), world.earned()), (theirs, 2, 16));
}

#[tokio::test]
async fn payments_that_another_starves_of_gas_are_sent_again_alone() {
    let world = World::new().await;
    let (facilitator, payments) = (world.start(PATIENT).await, world.sign_by_strangers(5));
    let before = world.devnet.ether(world.relayer.address());
    let batch = world.batch(&facilitator, &payments).await;
    // The batch's first payer takes on code after it was checked, as EIP-7702 allows.
    let burner = world.journal().await[4].payer;
    world.devnet.set_code(burner, BURNER);

    let answers = batch.mine(&world).await;

    for (signed, answer) in payments.iter().zip(&answers) {
        if signed.transfer.from == burner {
            assert_eq!(answer["errorReason"], "invalid_transaction_state");
        } else {
            world.assert_paid(signed, answer).await;
        }
    }
    assert_eq!((world.earned(), world.mined().await), (21, 6));
    assert_eq!(world.recorded_gas_wei().await, before - world.devnet.ether(world.relayer.address()));
}

#[tokio::test]
async fn a_starved_payment_that_a_stranger_submits_during_the_inquiry_is_not_called_failed() {
    let world = World::new().await;
    let (facilitator, payments) = (world.start(PATIENT).await, world.sign_by_strangers(2));
    let batch = world.batch(&facilitator, &payments).await;
    let burner = world.journal().await[1].payer;
    world.devnet.set_code(burner, BURNER);
    let starved = payments.iter().position(|signed| signed.transfer.from != burner).unwrap();
    let (devnet, stranger) = (Devnet::clone(&world.devnet), world.payer.address());
    let (mark, mut calldata) = (payments[starved].transfer.nonce.to_string(), Some(payments[starved].calldata()));
    world.provider.intercept(move |call| {
        let is_its_simulation = call["method"] == "eth_estimateGas" && call["params"].to_string().contains(&mark[2..]);
        if let Some(calldata) = calldata.take_if(|_| is_its_simulation) {
            devnet.call_token(stranger, calldata).unwrap();
        }
        None
    });

    let answers = batch.mine(&world).await;

    assert_eq!(world.earned(), 6);
    world.assert_paid(&payments[starved], &answers[starved]).await;
}

#[tokio::test]
async fn a_payer_with_code_a_contract_wallet_and_permit2_each_get_a_transaction_of_their_own() {
    let (world, owner) = (World::new().await, Wallet::random());
    let (facilitator, mut payments) = (world.start(PATIENT).await, world.sign_by_strangers(3));
    world.devnet.set_code(payments[2].transfer.from, ACCEPTER);
    let wallet = world.devnet.deploy_wallet(owner.address());
    world.devnet.fund(wallet, 5);
    world.devnet.allow(world.payer.address(), 10);
    payments.push(owner.sign(Transfer { from: wallet, ..world.transfer(5) }));
    let permits = [5, 5].map(|units| charging(&permit(&world, Proxy::Exact, units), units));

    let mut batch = world.queue(&facilitator, &payments).await;
    batch.0.extend(permits.map(|body| facilitator.settle_later(body)));
    until(async || world.journal().await.len() == 4).await;
    let answers = batch.mine(&world).await;

    assert_eq!((successes(&answers), transactions(&answers).len(), world.earned()), (6, 5, 31));
    assert_eq!(hash(&answers[0]), hash(&answers[1]));
}

#[tokio::test]
async fn on_a_chain_without_multicall3_each_payment_is_settled_alone() {
    let world = World::new().await;
    world.devnet.set_code(MULTICALL, Bytes::new());
    let (facilitator, payments) = (world.start(PATIENT).await, world.sign_by_strangers(4));

    let answers = world.queue(&facilitator, &payments).await.mine(&world).await;

    assert_eq!((successes(&answers), transactions(&answers).len(), world.earned()), (4, 4, 21));
}

#[tokio::test]
async fn no_transaction_holds_more_than_max_batch() {
    for (max_batch, count) in [(1, 3), (3, 8)] {
        let world = World::new().await;
        let facilitator = world.start(&format!("{PATIENT}\nmaxBatch: {max_batch}")).await;

        let answers = world.queue(&facilitator, &world.sign_by_strangers(count)).await.mine(&world).await;

        let largest = world.journal().await.iter().map(|row| row.batch_size.unwrap_or(1)).max();
        assert_eq!((successes(&answers), largest), (count, Some(max_batch)));
    }
}

#[tokio::test]
async fn a_queued_payment_counts_as_made_and_a_payers_charges_add_up_within_a_batch() {
    let world = World::new().await;
    let (facilitator, payments) = (world.start(PATIENT).await, [FUNDS / 2, FUNDS / 4].map(|value| world.sign(value)));
    let mut batch = world.queue(&facilitator, &payments).await;
    let too_much = world.sign(FUNDS / 4);

    assert_eq!(facilitator.verify(&too_much).await["invalidReason"], "insufficient_funds");
    assert_eq!(facilitator.verify(&world.sign(FUNDS / 4 - 1)).await["isValid"], true);
    batch.0.extend([&too_much, &payments[0]].map(|signed| facilitator.settle_later(request(signed))));
    let answers = batch.mine(&world).await;

    assert_eq!((&answers[2]["errorReason"], &answers[3]), (&json!("insufficient_funds"), &answers[0]));
    assert_eq!((world.earned(), world.mined().await), (1 + FUNDS / 4 * 3, 2));
}

#[tokio::test]
async fn a_payment_behind_a_transaction_that_is_never_mined_is_still_answered_with_a_hash() {
    let world = World::new().await;
    let facilitator = world.start("settleTimeout: 200ms\nreplaceAfter: 1h").await;
    world.devnet.pause();
    let first = facilitator.submit(&world.sign(1)).await;

    let payments = [2, 4].map(|value| world.sign(value));
    let promised = join_all(payments.iter().map(|signed| facilitator.submit(signed))).await;
    world.devnet.resume();

    let mined: BTreeSet<_> = world.finished().await.iter().map(|row| row.transaction).collect();
    assert_eq!((mined, world.earned()), (promised.into_iter().chain([first]).collect(), 7));
}

#[tokio::test]
async fn another_instance_finishes_a_batch_through_a_crash_a_fee_spike_and_a_reorganisation() {
    let world = World::new().await;
    let (first, payments) = (world.start(PATIENT).await, world.sign_by_strangers(4));
    let before = world.devnet.ether(world.relayer.address());
    drop((world.batch(&first, &payments).await, first));
    let fork = world.devnet.chain().head().await.unwrap().number;
    world.devnet.drop_waiting();
    world.devnet.set_base_fee(30_000_000_000);
    world.devnet.resume();

    let second = world.start("replaceAfter: 100ms").await;
    assert!(world.finished().await[..4].iter().all(|row| row.attempts > 1 && row.batch_size == Some(4)));
    drop(second);
    world.devnet.reorg(world.devnet.chain().head().await.unwrap().number - fork);
    assert_eq!(world.earned(), 1);

    let third = world.start("replaceAfter: 100ms").await;
    until(async || world.earned() == 21).await;
    world.finished().await;
    for signed in &payments {
        world.assert_paid(signed, &third.settle(signed).await).await;
    }
    assert_eq!(world.mined().await, 2);
    assert_eq!(world.recorded_gas_wei().await, before - world.devnet.ether(world.relayer.address()));
}

#[tokio::test]
async fn when_no_node_takes_a_batch_the_payments_that_are_still_valid_go_alone() {
    let world = World::new().await;
    let facilitator = world.start(PATIENT).await;
    let lasting = |value| world.payer.sign(Transfer { valid_before: u64::MAX, ..world.transfer(value) });
    let payments = [world.sign(2), lasting(4), lasting(8)];
    let mark = payments[0].transfer.nonce.to_string();
    world.provider.intercept(move |call| {
        let is_rejected = call["method"] == "eth_sendRawTransaction" && call["params"].to_string().contains(&mark[2..]);
        is_rejected.then(|| Ok(json!({"id": call["id"], "error": {"code": -32000, "message": "rejected"}})))
    });
    let batch = world.queue(&facilitator, &payments).await;
    world.devnet.mine();
    until(async || world.journal().await.len() == 4).await;
    world.devnet.advance(Duration::from_secs(601));
    facilitator.role.reload(world.settings("replaceAfter: 100ms"));

    let answers = batch.mine(&world).await;

    assert_eq!(answers[0]["errorReason"], "invalid_exact_evm_payload_authorization_valid_before");
    assert_eq!((successes(&answers), world.earned()), (2, 13));
}

#[tokio::test]
async fn a_batchs_transaction_is_pruned_with_its_last_payment() {
    let world = World::new().await;
    let first = world.start(PATIENT).await;
    world.batch(&first, &world.sign_by_strangers(3)).await.mine(&world).await;
    drop(first);
    let keep_one = "UPDATE facilitator_settlements SET created_at = created_at + 600000 WHERE id = (SELECT MAX(id) FROM facilitator_settlements)";
    world.store.write(|tx| tx.execute(keep_one, params![])).await.unwrap();

    for (minutes, rows_left) in [(5, 1), (15, 0)] {
        let clock = Clock::new(move || jiff::Timestamp::now() + Duration::from_secs(minutes * 60));
        let _pruner = world.start_on("retain: 1m", world.store.clone(), Host { clock, ..Host::system() }).await;
        until(async || world.journal().await.len() == rows_left).await;
        for table in ["facilitator_transactions", "facilitator_placements"] {
            let sql = format!("SELECT COUNT(*) FROM {table}");
            assert_eq!(
                world.store.read(move |tx| tx.query_one(&sql, params![])?.get::<usize>(0)).await.unwrap(),
                rows_left
            );
        }
    }
}

fn transactions(answers: &[Value]) -> BTreeSet<B256> {
    answers.iter().map(hash).collect()
}

fn successes(answers: &[Value]) -> usize {
    answers.iter().filter(|answer| answer["success"] == true).count()
}

//! Restarts, outages, reorganisations and old age.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use alloy_primitives::Bytes;
use bursar_chain::ChainError;
use bursar_facilitator::report::{GasSpent, gas_spent};
use bursar_host::{Clock, Host};
use bursar_store::{Access, Fault, params};
use bursar_testkit::wallet::Wallet;
use serde_json::json;

use crate::world::{NO_WAIT, QUICK_REPLACE, World, hash, request, until};

#[tokio::test]
async fn a_crash_between_journal_and_broadcast_leaves_no_gap() {
    let world = World::new().await;
    world.provider.fake("eth_sendRawTransaction", json!(null));
    let (first, signed) = (world.start(NO_WAIT).await, world.sign(1));
    let promised = first.submit(&signed).await;
    first.submit(&world.sign(2)).await;
    drop(first);
    assert_eq!((world.earned(), world.devnet.waiting()), (0, 0));

    world.provider.stop_intercepting();
    let second = world.start("").await;
    until(async || world.earned() == 3).await;
    assert_eq!(hash(&second.settle(&signed).await), promised);
    assert_eq!(second.settle(&world.sign(4)).await["success"], true);
    assert_eq!((world.earned(), world.mined().await), (7, 3));
}

#[tokio::test]
async fn shutdown_waits_for_a_settlement_in_flight() {
    let world = World::new().await;
    let (facilitator, signed) = (world.start("").await, world.sign(5));
    world.devnet.pause();

    let (answer, ()) = tokio::join!(facilitator.settle(&signed), async {
        until(async || world.devnet.waiting() == 1).await;
        let (cut_off, ()) = tokio::join!(facilitator.host.tasks.shutdown(Duration::from_secs(120)), async {
            facilitator.host.tasks.draining().await;
            world.devnet.resume();
        });
        assert_eq!(cut_off, 0);
    });
    world.assert_paid(&signed, &answer).await;
}

#[tokio::test]
async fn nothing_is_sent_that_could_not_be_journalled() {
    let world = World::new().await;
    let is_full = Arc::new(AtomicBool::new(true));
    let disk = is_full.clone();
    let store = world
        .store
        .with_faults(move |access| (access == Access::Write && disk.load(Relaxed)).then_some(Fault::BeforeCommit));
    let (facilitator, signed) = (world.start_on("", store, Host::system()).await, world.sign(5));

    let (status, answer) = facilitator.post("/settle", request(&signed)).await;
    assert_eq!((status, &answer["errorReason"]), (503, &json!("unexpected_settle_error")));
    assert_eq!((world.earned(), world.devnet.waiting(), world.mined().await), (0, 0, 0));

    is_full.store(false, Relaxed);
    world.assert_paid(&signed, &facilitator.settle(&signed).await).await;
}

#[tokio::test]
async fn a_write_whose_acknowledgement_is_lost_is_not_called_a_failure() {
    let world = World::new().await;
    let store = world.store.with_faults(|access| (access == Access::Write).then_some(Fault::AfterCommit));
    let (facilitator, signed) = (world.start_on("", store, Host::system()).await, world.sign(5));
    world.assert_paid(&signed, &facilitator.settle(&signed).await).await;
}

#[tokio::test]
async fn with_the_node_down_there_is_no_verdict_and_service_resumes_by_itself() {
    let world = World::new().await;
    let (facilitator, signed) = (world.start("").await, world.sign(5));
    world.provider.intercept(|_| Some(Err(ChainError::Unreachable("refused".into()))));

    let (status, verdict) = facilitator.post("/verify", request(&signed)).await;
    assert_eq!((status, &verdict["invalidReason"]), (503, &json!("unexpected_verify_error")));
    assert_eq!((facilitator.post("/settle", request(&signed)).await.0, facilitator.get("/readyz").await.0), (503, 503));

    world.provider.stop_intercepting();
    world.assert_paid(&signed, &facilitator.settle(&signed).await).await;
}

#[tokio::test]
async fn a_relayer_with_no_ether_says_so_before_any_work_is_done() {
    let mut world = World::new().await;
    world.relayer = Wallet::random();
    let facilitator = world.start("").await;

    let verdict = facilitator.verify(&world.sign(5)).await;
    assert!(verdict["invalidMessage"].as_str().unwrap().contains("needs ether"), "{verdict}");
    assert_eq!(
        (facilitator.post("/settle", request(&world.sign(5))).await.0, facilitator.get("/readyz").await.0),
        (503, 503)
    );
    assert!(world.journal().await.is_empty());
}

#[tokio::test]
async fn payments_undone_by_a_reorganisation_are_made_again() {
    let world = World::new().await;
    let facilitator = world.start("replaceAfter: 100ms").await;
    let fork = world.devnet.chain().head().await.unwrap().number;
    // A transaction that the journal knows nothing of, whose loss leaves a gap.
    world.devnet.call_token(world.relayer.address(), Bytes::new());
    for value in [1, 2] {
        assert_eq!(facilitator.settle(&world.sign(value)).await["success"], true);
    }
    world.devnet.pause();
    world.devnet.reorg(world.devnet.chain().head().await.unwrap().number - fork);
    assert_eq!((world.earned(), world.mined().await), (0, 0));
    world.devnet.resume();

    until(async || world.earned() == 3).await;
    assert!(world.finished().await.iter().all(|row| row.state == "settled"));
    assert_eq!(world.mined().await, 3);
}

#[tokio::test]
async fn old_settlements_are_pruned_unless_they_are_pending() {
    let world = World::new().await;
    let (first, settled) = (world.start("").await, world.sign(1));
    first.settle(&settled).await;
    world.devnet.pause();
    first.role.reload(world.settings(NO_WAIT));
    first.submit(&world.sign(2)).await;
    drop(first);
    let paid = world.journal().await.pop().unwrap();
    let spent = async |period| gas_spent(&world.store, paid.network, paid.asset, paid.pay_to, period).await.unwrap();
    let expected =
        GasSpent { wei: paid.gas_wei.as_ref().unwrap().parse().unwrap(), settled: 1, pending: 1, is_cut: false };
    assert_eq!(spent(jiff::Timestamp::UNIX_EPOCH..jiff::Timestamp::MAX).await, expected);

    let clock = Clock::new(|| jiff::Timestamp::now() + Duration::from_secs(120));
    let second = world
        .start_on(&format!("{QUICK_REPLACE}\nretain: 1m"), world.store.clone(), Host { clock, ..Host::system() })
        .await;
    until(async || world.journal().await.len() == 1).await;

    assert_eq!(world.journal().await[0].amount, "2");
    assert_eq!(spent(jiff::Timestamp::UNIX_EPOCH..jiff::Timestamp::MAX).await, expected, "its gas is kept");
    assert!(spent(jiff::Timestamp::UNIX_EPOCH..paid.created_at + Duration::from_millis(1)).await.is_cut);
    let oldest = world
        .store
        .read(|tx| tx.query_one("SELECT MIN(nonce) FROM facilitator_transactions", params![])?.get::<u64>(0));
    assert_eq!(oldest.await.unwrap(), 1);
    assert_eq!(second.settle(&settled).await["errorReason"], "invalid_exact_evm_nonce_already_used");
    world.devnet.resume();
    until(async || world.earned() == 3).await;
}

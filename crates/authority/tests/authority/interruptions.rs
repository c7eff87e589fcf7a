//! Reconciliation through a provider that fails at the worst moment, or has pruned what is needed.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicUsize};

use alloy_primitives::{Address, B256};
use bursar_authority::Authority;
use bursar_authority::report::State;
use bursar_chain::{Chain, ChainError, Transport, Tuning};
use bursar_devnet::{Devnet, Limits, NETWORK};
use bursar_receipt::{Authorize, Code, Outcome, Report};
use serde_json::Value;

use crate::base::{POLL, ROOMY, no_logs, until, watched};
use crate::world::*;

/// One for what left the wallet, and one for what came in.
const QUERIES_IN_A_STEP: usize = 2;

/// The devnet, except that it times out on the requests that a function picks.
struct Faulty<F>(Devnet, F);

#[async_trait::async_trait]
impl<F: Fn(&str) -> bool + Send + Sync> Transport for Faulty<F> {
    async fn exchange(&self, request: Value) -> Result<Value, ChainError> {
        if self.1(&request.to_string()) { Err(ChainError::TimedOut) } else { self.0.exchange(request).await }
    }
}

async fn faulty(world: &World, fails: impl Fn(&str) -> bool + Send + Sync + 'static) -> Authority {
    let node = Arc::new(Faulty(Devnet::clone(&world.devnet), fails));
    let chain = Chain::new(NETWORK, node, Tuning { poll_interval: POLL, ..Tuning::default() });
    world.instance_on([chain].into_iter().collect()).await
}

/// Fails the first read that has this word, and both of its repeats.
fn once(word: &'static str) -> impl Fn(&str) -> bool + Send + Sync {
    let seen = AtomicUsize::new(0);
    move |request| request.contains(word) && seen.fetch_add(1, SeqCst) < 3
}

/// A payment that was made after the backup, `backlog_seconds` before the restore.
async fn restored(limits: Limits, backlog_seconds: u64) -> (World, Code) {
    let world = watched(FIVE_EACH, Limits { state_blocks: 128, ..limits }, FUNDS, 0).await;
    world.pass(backlog_seconds);
    let transfer = world.payer.transfer(&bursar_devnet::asset(), PAYEE, PRICE, world.devnet.time() + 200);
    world.submit(&world.payer.sign(transfer)).unwrap();
    world.pass(600);
    let restored = world.instance().await;
    assert!(restored.authorize(world.proposal("alice")).await.is_err());
    restored.reconcile().await.unwrap();
    let code = restored.authorize(world.proposal("alice")).await.unwrap_err().code;
    (world, code)
}

#[tokio::test]
async fn with_neither_logs_nor_old_state_a_loss_before_the_start_stops_the_ledger() {
    let (world, code) = restored(no_logs(), 60).await;
    assert_eq!((code, &*world.flows().await[3]), (Code::LedgerBehind, "-0.01"));
}

#[tokio::test]
async fn with_no_old_state_a_backlog_of_logs_is_read_however_long_it_is() {
    let (world, code) = restored(Limits { log_range: 300, ..Limits::default() }, 5 * 3600).await;
    assert_eq!((code, &*world.flows().await[2]), (Code::LedgerBehind, "0.01"));
}

#[tokio::test]
async fn logs_that_fail_part_way_through_the_check_after_a_start_hide_no_lost_payment() {
    let world = watched(FIVE_EACH, Limits { state_blocks: 128, ..Limits::default() }, FUNDS, 0).await;
    world.pass(2 * 3600);
    let transfer = world.payer.transfer(&bursar_devnet::asset(), PAYEE, PRICE, world.devnet.time() + 200);
    world.submit(&world.payer.sign(transfer)).unwrap();
    world.pass(600);
    let queries = AtomicUsize::new(0);
    let is_later_query =
        move |request: &str| request.contains("eth_getLogs") && queries.fetch_add(1, SeqCst) >= QUERIES_IN_A_STEP;
    let restored = faulty(&world, is_later_query).await;
    assert_eq!(restored.authorize(world.proposal("alice")).await.unwrap_err().code, Code::Unavailable);
    assert!(world.payments().await.is_empty());
}

#[tokio::test]
async fn a_withdrawal_that_is_not_final_limits_what_is_permitted() {
    let world = watched(ROOMY, Limits::default(), 20 * PRICE, 600).await;
    world.withdraw(19 * PRICE);
    world.reconcile().await;
    let mut permitted = 0;
    while let Ok(permit) = world.authority.authorize(world.proposal("alice")).await {
        world.report_outcome(&permit, Outcome::Delivered).await;
        permitted += 1;
    }
    assert_eq!(permitted, 1);
}

#[tokio::test]
async fn one_timeout_does_not_make_named_payments_costly() {
    let world = watched(ROOMY, no_logs(), FUNDS, 600).await;
    for _ in 0..40 {
        world.purchase(&world.authority, Some).await;
    }
    world.pass(960);
    let authority = faulty(&world, once("eth_getTransactionReceipt")).await;
    world.devnet.take_calls();
    assert!(authority.reconcile().await.is_err());
    authority.reconcile().await.unwrap();
    let calls = world.devnet.take_calls().len();
    assert!(calls <= 160, "{calls} calls for 40 purchases");
}

#[tokio::test]
async fn a_restart_buys_at_once_however_many_steps_it_takes_to_find_the_payments_that_are_not_final() {
    let world = watched(ROOMY, no_logs(), FUNDS, 600).await;
    for _ in 0..40 {
        world.purchase(&world.authority, |_| None).await;
        world.pass(1);
    }
    let restarted = world.instance().await;
    restarted.authorize(world.proposal("alice")).await.unwrap();
    assert_eq!((world.payments().await.len(), world.alerts().await.len()), (41, 0));
}

#[tokio::test]
async fn one_timeout_of_logs_does_not_lose_transfers_for_good() {
    let world = watched(ROOMY, Limits { state_blocks: 128, ..Limits::default() }, FUNDS, 0).await;
    let is_failing = Arc::new(AtomicBool::new(false));
    let fails = is_failing.clone();
    let authority = faulty(&world, move |request| request.contains("eth_getLogs") && fails.load(SeqCst)).await;
    authority.reconcile().await.unwrap();
    world.withdraw(70_000);
    world.devnet.fund(world.payer.address(), 250_000);
    world.pass(600);
    is_failing.store(true, SeqCst);
    authority.reconcile().await.unwrap_err();
    world.reconcile().await;
    let expected = (["0.25", "0.00", "0.07", "0.00"].map(String::from), 1);
    assert_eq!((world.flows().await, world.alerts().await.len()), expected);
}

#[tokio::test]
async fn a_reorganisation_of_one_block_keeps_older_transfers_that_cannot_be_read_again() {
    let world = watched(ROOMY, Limits { state_blocks: 128, ..no_logs() }, FUNDS, 0).await;
    world.withdraw(70_000);
    world.reconcile().await;
    world.pass(120);
    world.reconcile().await;
    world.devnet.reorg(1);
    world.reconcile().await;
    let expected = (["0.00", "0.00", "0.07", "0.00"].map(String::from), 1);
    assert_eq!((world.flows().await, world.alerts().await.len()), expected);
}

#[tokio::test]
async fn a_capture_on_the_new_fork_does_not_keep_one_on_the_old() {
    let world = watched(ROOMY, Limits::default(), FUNDS, 0).await;
    let later = world.buy("bob").await;
    let (undone, _) = world.purchase(&world.authority, Some).await;
    world.reconcile().await;
    world.devnet.reorg(1);
    world.settle(&later);
    world.pass(240);
    // The first read of the balance fails, so only the nonces are read in this look.
    assert!(faulty(&world, once("0x70a08231")).await.reconcile().await.is_err());
    world.reconcile().await;
    assert_eq!(world.payment(&undone).await.state, State::Released, "{:?}", world.flows().await);
}

#[tokio::test]
async fn a_wallet_that_keeps_failing_is_trouble_though_another_can_be_read() {
    let world = watched(ROOMY, Limits::default(), FUNDS, 600).await;
    world.authority.watch(Address::repeat_byte(0x77)).await.unwrap();
    world.reconcile().await;
    faulty(&world, |request| request.contains(&"77".repeat(20))).await.start();
    until(async || !world.host.troubles.all().is_empty()).await;
    assert_eq!(world.host.troubles.all().last().unwrap().kind, bursar_host::TroubleKind::BalanceStale);
}

#[tokio::test]
async fn a_head_that_stands_still_costs_no_more_than_idling() {
    let world = watched(ROOMY, no_logs(), FUNDS, 1200).await;
    for byte in 1..=10 {
        let permit = world.permit(world.proposal("alice")).await;
        let report = Report { transaction: Some(B256::repeat_byte(byte)), ..Report::of(&permit, Outcome::Delivered) };
        world.authority.report(report).await.unwrap();
    }
    world.pass(1260);
    faulty(&world, |_| false).await.start();
    world.devnet.take_calls();
    let mut calls = Vec::<String>::new();
    let is_head = |method: &String| method == "eth_getBlockByNumber";
    while calls.iter().filter(|it| is_head(it)).count() < 9 {
        tokio::time::sleep(POLL).await;
        calls.extend(world.devnet.take_calls());
    }
    let look = calls.rsplit(is_head).nth(1).unwrap();
    assert!(look.len() < 4, "the head and {look:?}");
}

#[tokio::test]
async fn with_neither_logs_nor_old_state_the_oldest_state_is_searched_for_once() {
    let world = watched(ROOMY, Limits { state_blocks: 128, ..no_logs() }, FUNDS, 0).await;
    for _ in 0..10 {
        world.settle(&world.buy("alice").await);
    }
    world.pass(3600);
    world.devnet.take_calls();
    world.reconcile().await;
    let calls = world.devnet.take_calls().len();
    assert!(world.count(State::Settled).await == 10 && calls < 100, "{calls} calls for 10 payments");
}

#[tokio::test]
async fn a_node_that_lags_does_not_take_back_a_top_up() {
    let world = watched(ROOMY, Limits::default(), 0, 600).await;
    world.devnet.fund(world.payer.address(), PRICE);
    world.reconcile().await;
    // Every second request reaches the node that lags, and an odd one between the looks changes which.
    world.devnet.set_limits(Limits { lag_blocks: 1, ..Limits::default() });
    for extra_requests in 0..4 {
        for _ in 0..extra_requests {
            world.devnet.chain().head().await.unwrap();
        }
        world.reconcile().await;
        assert_eq!(world.wallet().await.spendable, Some(PRICE.to_string()));
    }
}

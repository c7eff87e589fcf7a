//! Every paid sale is looked for on chain afterwards, and a facilitator that was wrong is not believed again at once.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use bursar_chain::{B256, Chain, ChainError, Chains, HttpTransport, Transport, Tuning};
use bursar_paywall::report::{RevenueFilter, State, revenue};
use bursar_testkit::facilitator::{MockFacilitator, Settle};
use parking_lot::Mutex;
use serde_json::{Value, json};

use crate::reply::{call, identified};
use crate::world::{Instance, PRICE, SECRET, World, eventually, report};

pub const LIE: Settle = Settle::Pretend(B256::repeat_byte(7));

/// The devnet's provider, which remembers the methods that it was asked.
struct Metered(HttpTransport, Arc<Mutex<Vec<String>>>);

#[async_trait]
impl Transport for Metered {
    async fn exchange(&self, body: Value) -> Result<Value, ChainError> {
        let calls = body.as_array().cloned().unwrap_or_else(|| vec![body.clone()]);
        self.1.lock().extend(calls.iter().map(|call| call["method"].as_str().unwrap().to_owned()));
        self.0.exchange(body).await
    }
}

async fn until_confirmed(world: &World) {
    eventually(async || (world.claims_where("confirm_due_ms IS NOT NULL").await == 0).then_some(())).await;
}

/// Has a result delivered for a false success, and waits until the books are corrected.
async fn be_cheated(world: &World, paywall: &Instance) {
    world.facilitator.settles(LIE);
    assert_eq!(world.buy(paywall, &report()).await.bought(), SECRET);
    world.skip(70);
    world.reaches(State::Unpaid).await;
}

/// Asserts that a false success delivers nothing, and waits until its payment has expired.
async fn assert_waits_for_the_chain(world: &World, paywall: &Instance) {
    world.facilitator.settles(LIE);
    let call = paywall.begin(&report().paying(&world.payment(paywall, &report()).await));
    world.reaches(State::Unknown).await;
    world.skip(70);
    assert!(!call.await.unwrap().text.contains(SECRET));
    world.reaches(State::Failed).await;
}

async fn sell_honestly(world: &World, paywall: &Instance, count: usize) {
    world.facilitator.settles(Settle::Honestly);
    for _ in 0..count {
        assert_eq!(world.buy(paywall, &report()).await.bought(), SECRET);
    }
    until_confirmed(world).await;
}

#[tokio::test]
async fn a_false_success_is_taken_out_of_revenue_and_reported() {
    let world = World::new().await;
    let paywall = world.start().await;
    world.buy(&paywall, &report()).await.bought();
    // It names a real transaction, which paid for another sale.
    world.facilitator.settles(Settle::Pretend(world.sales().await[0].transaction.unwrap()));
    let paid = report().paying(&identified(world.payment(&paywall, &report()).await, "a"));
    paywall.send(&paid).await.bought();
    assert_eq!(world.revenue().await, (2, 2 * PRICE));
    paywall.host.tasks.kill();

    let restarted = world.start().await;
    world.skip(70);
    let sale = world.reaches(State::Unpaid).await;

    assert!(sale.delivered && sale.reason.unwrap().contains("never arrived"));
    assert_eq!((world.runs_and_takings(), world.revenue().await), ((2, PRICE), (1, PRICE)));
    assert_eq!(world.unresolved().await, [State::Unpaid]);
    eventually(async || restarted.host.metrics.encode().contains("unpaid").then_some(())).await;
    assert_eq!(restarted.send(&paid).await.refusal(), (402, "SETTLEMENT_FAILED"));

    world.skip(25 * 3600);
    eventually(async || world.unresolved().await.is_empty().then_some(())).await;
    assert_eq!(world.sales().await[0].state, State::Unpaid);
}

#[tokio::test]
async fn a_false_success_that_was_refunded_leaves_revenue_and_its_refund_stays() {
    let world = World::new().await;
    let (paywall, stream) = (world.start().await, call("stream", json!({})));
    world.buy(&paywall, &stream).await.bought();
    world.facilitator.settles(LIE);
    world.buy(&paywall, &stream).await.bought();
    world.mark_refunded(world.sales().await[0].id).await.unwrap();

    world.skip(70);
    world.reaches(State::Unpaid).await;

    let rows = revenue(&world.store, RevenueFilter::default()).await.unwrap();
    assert_eq!(rows.iter().map(|row| row.refunded_micros).sum::<i64>(), PRICE as i64);
    assert_eq!((world.runs_and_takings(), world.revenue().await), ((2, PRICE), (1, PRICE)));
}

#[tokio::test]
async fn the_distrust_is_shared_survives_a_restart_and_does_not_extend_to_another_facilitator() {
    let mut world = World::new().await;
    let (first, second) = (world.start().await, world.start().await);
    be_cheated(&world, &first).await;

    assert_waits_for_the_chain(&world, &second).await;
    [first, second].iter().for_each(|instance| instance.host.tasks.kill());
    assert_waits_for_the_chain(&world, &world.start().await).await;
    assert_eq!((world.runs_and_takings(), world.revenue().await), ((3, 0), (0, 0)));

    // With no chain to ask, only a facilitator that is trusted can get a result delivered.
    world.config["facilitator"]["url"] = json!(MockFacilitator::new(&world.devnet).start().await);
    let blind = world.start_with(world.store.clone(), Chains::default());
    assert_eq!(world.buy(&blind, &report()).await.bought(), SECRET);
    assert_eq!(world.runs_and_takings(), (4, PRICE));
}

#[tokio::test]
async fn ten_confirmed_sales_in_a_row_restore_trust_and_another_lie_starts_the_count_again() {
    let world = World::new().await;
    let paywall = world.start().await;
    be_cheated(&world, &paywall).await;

    sell_honestly(&world, &paywall, 9).await;
    assert_waits_for_the_chain(&world, &paywall).await;
    sell_honestly(&world, &paywall, 9).await;
    assert!(!paywall.host.metrics.encode().contains("facilitator_trusted"));
    sell_honestly(&world, &paywall, 1).await;

    let blind = world.start_with(world.store.clone(), Chains::default());
    assert_eq!(world.buy(&blind, &report()).await.bought(), SECRET);
    assert_eq!((world.runs_and_takings(), world.revenue().await), ((22, 20 * PRICE), (20, 20 * PRICE)));
}

#[tokio::test]
async fn distrust_begins_before_finality_and_holds_back_a_result_that_was_waiting() {
    let world = World::new().await;
    world.devnet.set_finality_lag(1000);
    world.facilitator.settles(LIE);
    let paywall = world.start().await;
    let paid = report().paying(&world.payment(&paywall, &report()).await);
    world.pay_and_hang_up(&paywall, &paid).await;

    world.skip(70);
    eventually(async || paywall.host.metrics.encode().contains("facilitator_distrusted").then_some(())).await;

    paywall.send(&paid).await.assert_waits("SETTLEMENT_PENDING");
    world.buy(&paywall, &report()).await.assert_waits("SETTLEMENT_PENDING");
    assert_eq!((world.sales().await[0].state, world.revenue().await), (State::Settled, (1, PRICE)));

    world.devnet.set_finality_lag(0);
    world.skip(700);
    world.reaches(State::Unpaid).await;
    assert_eq!((world.runs_and_takings(), world.revenue().await), ((1, 0), (0, 0)));
}

#[tokio::test]
async fn a_transfer_that_a_reorganisation_undoes_for_good_is_corrected_too() {
    let world = World::new().await;
    world.devnet.set_finality_lag(1000);
    world.devnet.pause();
    let paywall = world.start().await;
    world.buy(&paywall, &report()).await.bought();

    world.devnet.reorg(1);
    world.devnet.drop_waiting();
    world.devnet.set_finality_lag(0);
    world.skip(700);
    world.devnet.mine();

    world.reaches(State::Unpaid).await;
    assert_eq!((world.runs_and_takings(), world.revenue().await), ((1, 0), (0, 0)));
}

#[tokio::test]
async fn a_transfer_that_came_by_another_transaction_than_was_named_is_a_sale() {
    let world = World::new().await;
    world.facilitator.settles(LIE);
    let paywall = world.start().await;
    let terms = paywall.terms(&report()).await;
    let signed = world.payer.sign(world.transfer(&terms));
    paywall.send(&report().paying(&signed.payment(&terms))).await.bought();

    let transaction = world.devnet.call_token(world.payer.address(), signed.calldata());

    eventually(async || (world.sales().await[0].transaction == transaction).then_some(())).await;
    assert_eq!((world.runs_and_takings(), world.revenue().await), ((1, PRICE), (1, PRICE)));
}

#[tokio::test]
async fn honest_sales_cost_one_receipt_each_and_no_logs_and_an_idle_paywall_reads_nothing() {
    let (world, asked) = (World::new().await, Arc::<Mutex<Vec<String>>>::default());
    let provider = Metered(HttpTransport::new(world.devnet.url().parse().unwrap()), asked.clone());
    let chain = Chain::new(bursar_devnet::NETWORK, Arc::new(provider), Tuning::default());
    let paywall = world.start_with(world.store.clone(), Chains::from_iter([chain]));

    sell_honestly(&world, &paywall, 5).await;

    let methods = std::mem::take(&mut *asked.lock());
    let count = |method| methods.iter().filter(|asked| *asked == method).count();
    assert_eq!([count("eth_getTransactionReceipt"), count("eth_getLogs"), count("eth_call")], [5, 0, 0]);
    world.skip(3600);
    tokio::time::sleep(Duration::from_millis(2500)).await;
    assert_eq!((asked.lock().len(), world.runs_and_takings()), (0, (5, 5 * PRICE)));
}

#[tokio::test]
async fn ten_true_successes_restore_trust_only_once_an_earlier_one_is_decided_and_true() {
    for lands in [false, true] {
        let world = World::new().await;
        let paywall = world.start().await;
        be_cheated(&world, &paywall).await;
        let (other, terms) = (call("report", json!({ "topic": "hills" })), paywall.terms(&report()).await);
        let signed = world.payer.sign(world.transfer(&terms));
        world.leave_in_doubt(&paywall, &other.paying(&signed.payment(&terms))).await;

        sell_honestly(&world, &paywall, 10).await;

        let is_trusted = || paywall.host.metrics.encode().contains("facilitator_trusted");
        if lands {
            assert!(!is_trusted());
            world.devnet.call_token(world.payer.address(), signed.calldata()).unwrap();
            eventually(async || is_trusted().then_some(())).await;
        } else {
            assert_waits_for_the_chain(&world, &paywall).await;
        }
        assert_eq!(world.runs_and_takings(), if lands { (12, 11 * PRICE) } else { (13, 10 * PRICE) });
    }
}

#[tokio::test]
async fn distrust_is_counted_when_the_false_success_delivered_nothing() {
    let mut world = World::new().await;
    world.config["confirmOnChain"] = json!(true);
    let paywall = world.start().await;
    assert_waits_for_the_chain(&world, &paywall).await;
    eventually(async || paywall.host.metrics.encode().contains("facilitator_distrusted").then_some(())).await;
    assert_eq!(world.runs_and_takings(), (1, 0));
}

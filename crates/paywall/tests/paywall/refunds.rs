//! Refunds that the paywall sends from its refund wallet.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use async_trait::async_trait;
use axum::body::Body;
use bursar_chain::{B256, Chain, ChainError, Chains, Transport, Tuning};
use bursar_devnet::{Devnet, NETWORK};
use bursar_host::TroubleKind::RefundsBlocked;
use bursar_money::Address;
use bursar_paywall::SCHEMA;
use bursar_paywall::refund::{Action, RefundError, Request};
use bursar_paywall::report::{self, Refund, RefundState, State};
use bursar_store::{Access, Fault, params};
use bursar_testkit::backup::{back_up, restore};
use bursar_testkit::facilitator::Settle;
use bursar_testkit::mcp::Script;
use bursar_testkit::wallet::Wallet;
use futures_util::StreamExt;
use serde_json::{Value, json};

use crate::api::{Shop, ask};
use crate::cancelling::{give_up, in_session};
use crate::reply::{call, identified};
use crate::world::{FUNDS, Instance, PAYEE, PRICE, SECRET, World, eventually, hang_up, report};

const DAY: u32 = 86_400;

impl World {
    /// Configures a funded wallet that refunds unserved sales with no grace, and returns its address.
    pub fn with_refund_wallet(&mut self) -> Address {
        let wallet = Wallet::random();
        self.devnet.fund(wallet.address(), FUNDS);
        self.config["refunds"] =
            json!({ "key": wallet.key_hex(), "maxPerDay": "$1", "automatic": true, "grace": "0s" });
        wallet.address()
    }

    /// Waits until the sale's newest refund meets a condition.
    pub async fn until_refund(&self, sale: i64, holds: impl Fn(&Refund) -> bool) -> Refund {
        eventually(async || {
            let mut sale = report::sale(&self.store, sale).await.unwrap()?;
            sale.refund.or(sale.past_refunds.pop()).filter(&holds)
        })
        .await
    }

    pub async fn refund_reaches(&self, sale: i64, state: RefundState) -> Refund {
        self.until_refund(sale, |refund| refund.state == state).await
    }

    pub async fn refunded_micros(&self) -> u128 {
        let rows = report::revenue(&self.store, report::RevenueFilter::default()).await.unwrap();
        rows.iter().map(|row| row.refunded_micros).sum::<i64>().try_into().unwrap()
    }

    /// What the payer has paid and not got back.
    pub fn out_of_pocket(&self) -> u128 {
        FUNDS - self.devnet.balance(self.payer.address())
    }

    /// Buys a call that is served, and returns the sale's id.
    pub async fn sell(&self, paywall: &Instance) -> i64 {
        self.buy(paywall, &report()).await.bought();
        eventually(async || Some(self.sales().await.remove(0)).filter(|sale| sale.delivered)).await.id
    }

    /// Pays for a call whose tool then fails, and returns the sale's id.
    pub async fn fail_to_serve(&self, paywall: &Instance) -> i64 {
        self.mcp.tool("stream", Script::tool_error("out of paper"));
        assert_eq!(self.buy(paywall, &call("stream", json!({}))).await.refusal().1, "PAID_UNSERVED");
        self.sales().await[0].id
    }

    async fn send_back(&self, sale: i64, units: Option<u128>) {
        self.ask_refund(sale, Request { units, ..Request::new(Action::Send, "dana") }).await.unwrap();
    }

    async fn until_blocked(&self, sale: i64, words: &str) {
        self.until_refund(sale, |it| it.blocked && it.reason.as_ref().is_some_and(|why| why.contains(words))).await;
    }

    fn change_payer(&mut self) {
        self.payer = Wallet::random();
        self.devnet.fund(self.payer.address(), FUNDS);
    }

    /// Has one more sale refunded automatically. Any earlier one that is owed a refund is ordered no later.
    async fn refund_another(&mut self, paywall: &Instance) {
        self.until_sales_are_confirmed().await;
        self.change_payer();
        self.mcp.tool("stream", Script::tool_error("out of paper").progress(2));
        self.buy(paywall, &call("stream", json!({}))).await;
        self.refund_reaches(self.sales().await[0].id, RefundState::Confirmed).await;
    }

    /// So that no midnight falls within a test.
    fn begin_a_day(&self) {
        self.skip(DAY - u32::try_from(self.now() % u64::from(DAY)).unwrap() + 60);
    }

    async fn until_sales_are_confirmed(&self) {
        eventually(async || (self.claims_where("confirm_due_ms IS NOT NULL").await == 0).then_some(())).await;
    }

    /// Waits until a transaction is at the node.
    async fn until_broadcast(&self) {
        eventually(async || (self.devnet.waiting() > 0).then_some(())).await;
    }
}

async fn until_trouble(paywall: &Instance, words: &str) {
    eventually(async || paywall.trouble(RefundsBlocked).filter(|message| message.contains(words))).await;
}

async fn world() -> (World, Address) {
    let mut world = World::new().await;
    let wallet = world.with_refund_wallet();
    (world, wallet)
}

/// Orders the refund of a confirmed sale, on a chain that makes no blocks and is slow to finalize.
async fn refund_on_a_paused_chain(world: &World, sale: i64) {
    world.until_sales_are_confirmed().await;
    world.devnet.set_finality_lag(1000);
    world.devnet.pause();
    world.send_back(sale, None).await;
}

#[tokio::test]
async fn part_of_a_sale_goes_back_to_its_payer_once_however_many_ask_and_however_many_instances_send() {
    let (world, wallet) = world().await;
    let (paywall, _second, _third) = (world.start().await, world.start().await, world.start().await);
    let (sale, ether) = (world.sell(&paywall).await, world.devnet.ether(wallet));
    let ask = |units| world.ask_refund(sale, Request { units: Some(units), ..Request::new(Action::Send, "dana") });
    for units in [0, PRICE + 1] {
        assert!(matches!(ask(units).await, Err(RefundError::Amount(PRICE))));
    }

    let answers = futures_util::future::join_all((0..5).map(|_| ask(5000))).await;

    assert_eq!(answers.iter().filter(|answer| answer.is_ok()).count(), 1);
    let refund = world.refund_reaches(sale, RefundState::Confirmed).await;
    assert_eq!((world.out_of_pocket(), world.devnet.balance(wallet)), (PRICE - 5000, FUNDS - 5000));
    assert_eq!((world.refunded_micros().await, world.devnet.balance(PAYEE)), (5000, PRICE));
    assert_eq!((refund.wallet, refund.gas_wei), (Some(wallet), Some((ether - world.devnet.ether(wallet)).to_string())));
    assert!(matches!(ask(5000).await, Err(RefundError::AlreadyRefunded(_))));
    let withdrawn = world.ask_refund(sale, Request::new(Action::Withdraw, "dana")).await;
    assert!(matches!(withdrawn, Err(RefundError::Signed(_))));
}

#[tokio::test]
async fn unserved_sales_are_refunded_only_once_that_is_turned_on_and_no_other_sale_is() {
    let (mut world, wallet) = world().await;
    world.config["refunds"]["automatic"] = json!(false);
    let paywall = world.start().await;
    let (unserved, marked) = (world.fail_to_serve(&paywall).await, world.fail_to_serve(&paywall).await);
    let (asked_for, _served) = (world.sell(&paywall).await, world.sell(&paywall).await);
    world.mark_refunded(marked).await.unwrap();
    world.send_back(asked_for, None).await;
    world.refund_reaches(asked_for, RefundState::Confirmed).await;
    assert_eq!((world.unresolved().await, world.out_of_pocket()), (vec![State::Unserved], 3 * PRICE));

    world.config["refunds"]["automatic"] = json!(true);
    paywall.paywall.reload(world.settings().unwrap());

    assert!(world.refund_reaches(unserved, RefundState::Confirmed).await.automatic);
    assert_eq!((world.out_of_pocket(), world.devnet.balance(wallet)), (2 * PRICE, FUNDS - 2 * PRICE));
    assert_eq!(world.unresolved().await, []);
}

#[tokio::test]
async fn nothing_is_sent_back_for_a_false_success() {
    let (world, wallet) = world().await;
    world.facilitator.settles(Settle::Pretend(B256::repeat_byte(7)));
    let paywall = world.start().await;
    let (unserved, served) = (world.fail_to_serve(&paywall).await, world.sell(&paywall).await);
    world.send_back(served, None).await;
    world.until_refund(served, |it| it.reason.as_ref().is_some_and(|why| why.contains("not yet confirmed"))).await;

    world.skip(70);

    world.refund_reaches(served, RefundState::Failed).await;
    world.until_sales_are_confirmed().await;
    let unserved = report::sale(&world.store, unserved).await.unwrap().unwrap();
    assert_eq!((unserved.state, unserved.refund, unserved.past_refunds), (State::Unpaid, None, vec![]));
    assert_eq!((world.devnet.balance(wallet), world.refunded_micros().await), (FUNDS, 0));
}

#[tokio::test]
async fn no_more_goes_back_than_the_chain_shows_was_paid() {
    let (mut world, wallet) = world().await;
    world.config["prices"]["report"] = json!({ "upTo": "$0.05", "charge": "20000" });
    world.devnet.allow(world.payer.address(), FUNDS);
    world.facilitator.settles(Settle::Taking(700));
    // The sale stays unconfirmed, and so booked at its charge.
    world.devnet.set_finality_lag(1000);
    let paywall = world.start().await;
    eventually(async || (paywall.get("/readyz").await == 200).then_some(())).await;
    let sale = world.sell(&paywall).await;
    world.send_back(sale, Some(PRICE)).await;

    world.devnet.set_finality_lag(0);
    world.skip(3600);

    assert_eq!(world.refund_reaches(sale, RefundState::Confirmed).await.amount, "700");
    assert_eq!(
        (world.out_of_pocket(), world.devnet.balance(wallet), world.refunded_micros().await),
        (0, FUNDS - 700, 700)
    );
}

#[tokio::test]
async fn the_daily_cap_holds_over_all_instances_and_the_rest_goes_on_the_next_day() {
    let (mut world, wallet) = world().await;
    world.config["refunds"]["maxPerDay"] = json!("$0.05");
    world.begin_a_day();
    let (paywall, second) = (world.start().await, world.start().await);
    let mut sales = Vec::new();
    for _ in 0..3 {
        world.change_payer();
        sales.push(world.fail_to_serve(&paywall).await);
    }
    let states = async || Vec::from_iter(world.sales().await.into_iter().filter_map(|it| Some(it.refund?.state)));
    let confirmed = async || states().await.iter().filter(|state| **state == RefundState::Confirmed).count();

    for instance in [&paywall, &second] {
        assert!(eventually(async || instance.trouble(RefundsBlocked)).await.contains("refunds.maxPerDay"));
    }
    eventually(async || (confirmed().await == 2).then_some(())).await;
    assert_eq!((world.devnet.balance(wallet), world.refunded_micros().await), (FUNDS - 2 * PRICE, 2 * PRICE));
    assert_eq!(world.unresolved().await, [State::Unserved]);

    world.skip(DAY);
    eventually(async || (confirmed().await == 3 && paywall.trouble(RefundsBlocked).is_none()).then_some(())).await;
    assert_eq!((world.out_of_pocket(), world.devnet.balance(wallet)), (0, FUNDS - 3 * PRICE));
}

#[tokio::test]
async fn a_payer_who_makes_the_tool_fail_gets_a_bounded_number_of_refunds_and_holds_up_nobody_else() {
    let (mut world, wallet) = world().await;
    world.config["refunds"]["maxAutomaticPerDay"] = json!(2);
    world.begin_a_day();
    let paywall = world.start().await;
    world.refund_reaches(world.fail_to_serve(&paywall).await, RefundState::Confirmed).await;
    let held = world.fail_to_serve(&paywall).await;
    until_trouble(&paywall, "its payer has had a tenth").await;
    world.refund_another(&paywall).await;
    world.mark_refunded(held).await.unwrap();

    world.change_payer();
    world.fail_to_serve(&paywall).await;
    until_trouble(&paywall, "have reached `refunds.maxAutomaticPerDay`").await;

    // A person's order is not counted.
    let sale = world.sell(&paywall).await;
    world.send_back(sale, None).await;
    world.refund_reaches(sale, RefundState::Confirmed).await;
    assert_eq!(world.devnet.balance(wallet), FUNDS - 3 * PRICE);
}

#[tokio::test]
async fn one_payer_gets_a_tenth_of_the_days_value_and_the_rest_is_ordered_when_there_is_room() {
    let (mut world, wallet) = world().await;
    world.config["refunds"]["maxPerDay"] = json!("$0.40");
    world.begin_a_day();
    let (paywall, payer) = (world.start().await, world.payer.address());
    let mut sales = Vec::new();
    for _ in 0..4 {
        sales.push(world.fail_to_serve(&paywall).await);
    }

    until_trouble(&paywall, "more than a tenth of `refunds.maxPerDay`").await;
    world.refund_another(&paywall).await;
    assert_eq!((world.devnet.balance(payer), world.refunded_micros().await), (FUNDS - 2 * PRICE, 3 * PRICE));
    assert_eq!(world.unresolved().await, [State::Unserved; 2]);

    world.skip(DAY);
    for sale in sales {
        world.refund_reaches(sale, RefundState::Confirmed).await;
    }
    assert_eq!((world.devnet.balance(payer), world.devnet.balance(wallet)), (FUNDS, FUNDS - 5 * PRICE));
}

#[tokio::test]
async fn an_empty_wallet_has_few_orders_waiting_and_the_other_sales_stay_unresolved_until_it_is_funded() {
    let ((mut world, _), wallet) = (world().await, Wallet::random());
    world.config["refunds"]["key"] = json!(wallet.key_hex());
    let (paywall, payer) = (world.start().await, world.payer.address());
    for _ in 0..4 {
        world.fail_to_serve(&paywall).await;
    }
    world.until_sales_are_confirmed().await;
    world.change_payer();
    world.until_blocked(world.fail_to_serve(&paywall).await, "needs ether").await;
    assert_eq!(world.unresolved().await, [State::Unserved; 2]);

    world.devnet.fund(wallet.address(), FUNDS);
    world.skip(20);

    eventually(async || (world.devnet.balance(wallet.address()) == FUNDS - 5 * PRICE).then_some(())).await;
    assert_eq!(world.devnet.balance(payer), FUNDS);
}

#[tokio::test]
async fn an_underpayment_is_not_refunded_automatically() {
    let (mut world, wallet) = world().await;
    world.config["prices"]["report"] = json!({ "upTo": "$0.05", "charge": "20000" });
    world.config["confirmOnChain"] = json!(true);
    world.devnet.allow(world.payer.address(), FUNDS);
    world.facilitator.settles(Settle::Taking(1));
    let paywall = world.start().await;
    eventually(async || (paywall.get("/readyz").await == 200).then_some(())).await;
    assert_eq!(world.buy(&paywall, &report()).await.refusal().1, "PAID_UNSERVED");

    world.facilitator.settles(Settle::Honestly);
    world.refund_another(&paywall).await;

    assert_eq!((world.unresolved().await, world.devnet.balance(wallet)), (vec![State::Unserved], FUNDS - PRICE));
}

#[tokio::test]
async fn a_call_that_its_buyer_stops_through_another_instance_is_cancelled_and_not_refunded() {
    let stop = async |(ends_session, has_id, hangs_up): (bool, bool, bool)| {
        let (mut world, wallet) = world().await;
        world.mcp.tool("stream", Script::crash()).hold();
        let (paywall, other, ask) = (world.start().await, world.start().await, in_session(&call("stream", json!({}))));
        let payment = world.payment(&paywall, &ask).await;
        let running = paywall.begin(&ask.paying(&if has_id { identified(payment, "a") } else { payment }));
        world.mcp.wait_for_runs(1).await;
        if hangs_up {
            hang_up(running).await;
        }

        give_up(&other, ends_session).await;
        world.mcp.release();

        world.reaches(State::Cancelled).await;
        assert_eq!(world.out_of_pocket(), PRICE);
        world.refund_another(&paywall).await;
        assert_eq!((world.refunded_micros().await, world.devnet.balance(wallet)), (PRICE, FUNDS - PRICE));
    };
    let cases = [(true, false, false), (true, true, false), (true, false, true), (false, true, false)];
    futures_util::future::join_all(cases.map(stop)).await;
}

#[tokio::test]
async fn a_call_that_is_cut_off_is_refunded_unless_its_effect_is_what_is_sold() {
    let cut_off = async |(is_cancellable, lapses): (bool, bool)| {
        let (mut world, wallet) = world().await;
        world.config["lease"] = json!("1h");
        world.config["prices"]["report"] =
            json!({ "amount": "$0.02", "settle": "first", "cancellable": is_cancellable });
        world.mcp.tool("report", Script::crash()).hold();
        let paywall = world.start().await;
        let running = paywall.begin(&report().paying(&world.payment(&paywall, &report()).await));
        world.mcp.wait_for_runs(1).await;
        if lapses {
            world.skip(3601);
            world.reaches(State::Unserved).await;
        }
        world.mcp.release();
        assert_eq!(running.await.unwrap().refusal().1, "PAID_UNSERVED");

        world.refund_another(&paywall).await;

        let refunded = if is_cancellable { 2 * PRICE } else { PRICE };
        eventually(async || (world.devnet.balance(wallet) == FUNDS - refunded).then_some(())).await;
        assert_eq!(world.refunded_micros().await, refunded);
    };
    futures_util::future::join_all([(true, false), (false, false), (false, true)].map(cut_off)).await;
}

#[tokio::test]
async fn an_apis_write_that_may_have_happened_is_left_to_a_person_if_its_price_is_not_cancellable() {
    let mut shop =
        Shop::new(json!({ "POST /send": { "amount": "$0.02", "settle": "first", "cancellable": false } })).await;
    let wallet = shop.world.with_refund_wallet();
    shop.paywall.paywall.reload(shop.world.settings().unwrap());
    for status in [http::StatusCode::GATEWAY_TIMEOUT, http::StatusCode::BAD_REQUEST] {
        shop.world.until_sales_are_confirmed().await;
        shop.api.answers(move |_| status);
        shop.buy(&ask("POST /send")).await;
    }

    shop.world.refund_reaches(2, RefundState::Confirmed).await;
    assert_eq!(
        (shop.world.unresolved().await, shop.world.devnet.balance(wallet)),
        (vec![State::Unserved], FUNDS - PRICE)
    );
}

#[tokio::test]
async fn a_call_can_be_bought_again_after_a_refund_that_deleted_its_result_was_withdrawn() {
    let world = World::new().await;
    let paywall = world.start().await;
    world.pay_and_hang_up(&paywall, &report().paying(&world.payment(&paywall, &report()).await)).await;
    world.mark_refunded(1).await.unwrap();
    world.ask_refund(1, Request::new(Action::Withdraw, "dana")).await.unwrap();

    assert_eq!(world.buy(&paywall, &report()).await.bought(), SECRET);
    assert_eq!((world.runs_and_takings(), world.unresolved().await), ((2, 2 * PRICE), vec![State::Settled]));
}

#[tokio::test]
async fn an_order_whose_sale_stays_unconfirmed_becomes_a_trouble() {
    let (world, wallet) = world().await;
    world.devnet.set_finality_lag(1_000_000);
    let paywall = world.start().await;
    let sale = world.sell(&paywall).await;
    world.send_back(sale, None).await;

    world.skip(3601);

    until_trouble(&paywall, "still not confirmed").await;
    assert_eq!(world.devnet.balance(wallet), FUNDS);
}

#[tokio::test]
async fn a_backlog_on_one_network_holds_up_no_other() {
    let (world, wallet) = world().await;
    let paywall = world.start().await;
    let sale = world.sell(&paywall).await;
    world.until_sales_are_confirmed().await;
    // They have no sale, so no round can put them off.
    let backlog =
        "INSERT INTO paywall_refunds (sale, method, state, network, asset, payer, tool, currency, amount_units,
                       value_micros, ordered_at_ms, ordered_by, note, changed_at_ms, due_ms)
                   VALUES ($1, 'hand', 'sent', 'eip155:1', $2, $2, 'report', 'USD', '1', 1, 0, 'dana', '', 0, 0)";
    let rows = (1000..1150_i64).map(|sale| params![sale, PAYEE]);
    world.store.write(move |tx| tx.execute_many(backlog, rows)).await.unwrap();

    world.send_back(sale, None).await;

    world.refund_reaches(sale, RefundState::Confirmed).await;
    assert_eq!((world.out_of_pocket(), world.devnet.balance(wallet)), (0, FUNDS - PRICE));
}

/// A provider that shows the chain's newest state, and cannot search its past.
struct Forgetful(Devnet);

#[async_trait]
impl Transport for Forgetful {
    async fn exchange(&self, request: Value) -> Result<Value, ChainError> {
        let searches = ["eth_getLogs", "eth_getTransactionReceipt"].iter().any(|it| request.to_string().contains(it));
        if searches { Err(ChainError::TimedOut) } else { self.0.exchange(request).await }
    }
}

#[tokio::test]
async fn a_refund_that_was_paid_and_cannot_be_traced_is_ended_only_by_its_own_transaction() {
    let (world, wallet) = world().await;
    let paywall = world.start().await;
    let (sale, other) = (world.sell(&paywall).await, world.sell(&paywall).await);
    world.send_back(other, None).await;
    let wrong = world.refund_reaches(other, RefundState::Confirmed).await.transaction.unwrap();
    world.until_sales_are_confirmed().await;
    back_up(&world.store, &SCHEMA).await;
    world.send_back(sale, Some(5000)).await;
    let right = world.refund_reaches(sale, RefundState::Confirmed).await.transaction.unwrap();
    paywall.host.tasks.shutdown(Duration::from_secs(60)).await;
    restore(&world.store, &SCHEMA).await;
    let chain = Chain::new(NETWORK, Arc::new(Forgetful(Devnet::clone(&world.devnet))), Tuning::default());
    let forgetful = world.start_with(world.store.clone(), Chains::from_iter([chain]));
    world.send_back(sale, None).await;
    world.refund_reaches(sale, RefundState::Sending).await;
    forgetful.host.tasks.shutdown(Duration::from_secs(60)).await;

    let naming = |transaction| Request { replaces: true, ..Request::new(Action::Transaction(transaction), "dana") };
    for request in [Request::new(Action::Withdraw, "dana"), naming(wrong)] {
        assert!(matches!(world.ask_refund(sale, request).await, Err(RefundError::Signed(_))));
    }
    world.ask_refund(sale, naming(right)).await.unwrap();

    let _paywall = world.start().await;
    assert_eq!(world.refund_reaches(sale, RefundState::Confirmed).await.amount, "5000");
    assert_eq!((world.devnet.balance(wallet), world.refunded_micros().await), (FUNDS - PRICE - 5000, PRICE + 5000));
}

#[tokio::test]
async fn a_blocked_refund_whose_authorization_has_expired_says_that_it_waits_for_finality() {
    let (world, wallet) = world().await;
    let paywall = world.start().await;
    let sale = world.sell(&paywall).await;
    refund_on_a_paused_chain(&world, sale).await;
    world.until_broadcast().await;
    world.devnet.set_ether(wallet, 0);
    world.devnet.drop_waiting();
    world.skip(130);
    world.until_refund(sale, |it| it.blocked).await;

    world.skip(700);

    world.until_blocked(sale, "its authorization has expired").await;
    assert_eq!(world.devnet.balance(wallet), FUNDS);
}

#[tokio::test]
async fn a_wallet_with_no_gas_or_no_tokens_is_a_trouble_and_the_refund_goes_on_once_it_has_them() {
    let ((mut world, _), wallet) = (world().await, Wallet::random());
    world.config["refunds"]["key"] = json!(wallet.key_hex());
    let paywall = world.start().await;
    let shortages = async || world.settings().unwrap().refund_wallet.unwrap().shortages(&world.devnet.chains()).await;
    assert_eq!(shortages().await.len(), 2);
    let (sale, given_up) = (world.fail_to_serve(&paywall).await, world.fail_to_serve(&paywall).await);

    world.until_blocked(given_up, "needs ether for gas").await;
    assert!(eventually(async || paywall.trouble(RefundsBlocked)).await.contains(&wallet.address().to_string()));
    world.ask_refund(given_up, Request::new(Action::Withdraw, "dana")).await.unwrap();
    world.devnet.fund(wallet.address(), PRICE - 1);
    world.until_blocked(sale, "has only 0.019999 USDC").await;
    world.devnet.fund(wallet.address(), PRICE + 1);

    world.refund_reaches(sale, RefundState::Confirmed).await;
    eventually(async || paywall.trouble(RefundsBlocked).is_none().then_some(())).await;
    assert_eq!((world.devnet.balance(wallet.address()), world.out_of_pocket()), (PRICE, PRICE));
    assert_eq!((world.unresolved().await, shortages().await), (vec![State::Unserved], vec![]));
}

#[tokio::test]
async fn a_transaction_that_is_dropped_outbid_and_then_undone_pays_once() {
    let (world, wallet) = world().await;
    let paywall = world.start().await;
    let sale = world.sell(&paywall).await;
    refund_on_a_paused_chain(&world, sale).await;

    world.until_broadcast().await;
    world.devnet.drop_waiting();
    world.until_broadcast().await;
    let first = world.refund_reaches(sale, RefundState::Sending).await.transaction;
    let (chains, height) = (world.devnet.chains(), async |chain: &Chain| chain.head().await.unwrap().number);
    let newest = chains.get(NETWORK).unwrap().with_finality(bursar_chain::Finality::Latest);
    world.devnet.set_base_fee(u64::try_from(newest.base_fee_wei().await.unwrap()).unwrap() * 50);
    let before = height(&newest).await;
    world.skip(20);
    world.devnet.resume();
    assert_ne!(world.refund_reaches(sale, RefundState::Sent).await.transaction, first);

    world.devnet.pause();
    world.devnet.reorg(height(&newest).await - before);
    assert_eq!(world.out_of_pocket(), PRICE);
    world.devnet.resume();
    world.devnet.set_finality_lag(0);
    // Past the authorization's end, so that it is signed afresh.
    world.skip(3600);

    world.refund_reaches(sale, RefundState::Confirmed).await;
    assert_eq!((world.out_of_pocket(), world.devnet.balance(wallet)), (0, FUNDS - PRICE));
}

#[tokio::test]
async fn a_reverted_transaction_is_sent_again_and_its_gas_is_booked() {
    let (world, wallet) = world().await;
    let paywall = world.start().await;
    let (sale, ether) = (world.sell(&paywall).await, world.devnet.ether(wallet));
    world.until_sales_are_confirmed().await;
    world.devnet.pause();
    world.send_back(sale, None).await;
    world.until_broadcast().await;

    // The block that takes it is past its authorization's end.
    world.skip(700);
    assert!(world.devnet.ether(wallet) < ether && world.out_of_pocket() == PRICE);
    world.devnet.resume();

    let refund = world.refund_reaches(sale, RefundState::Confirmed).await;
    assert_eq!((world.out_of_pocket(), refund.gas_wei), (0, Some((ether - world.devnet.ether(wallet)).to_string())));
}

/// A provider whose token answers true to any call that has this data.
struct Forbidding(Devnet, Arc<parking_lot::Mutex<String>>);

#[async_trait]
impl Transport for Forbidding {
    async fn exchange(&self, request: Value) -> Result<Value, ChainError> {
        if request.is_object() && request.to_string().contains(&*self.1.lock()) {
            return Ok(json!({ "jsonrpc": "2.0", "id": request["id"], "result": B256::with_last_byte(1) }));
        }
        self.0.exchange(request).await
    }
}

#[tokio::test]
async fn a_paused_token_or_a_blacklisted_payer_is_named_and_holds_up_no_other_payers_refund() {
    let (mut world, _) = world().await;
    let (paused, blacklisted) = ("0x5c975abb".to_owned(), format!("0xfe575a87{:x}", world.payer.address().into_word()));
    let forbidden = Arc::new(parking_lot::Mutex::new(paused));
    let provider = Forbidding(Devnet::clone(&world.devnet), forbidden.clone());
    let chains = Chains::from_iter([Chain::new(NETWORK, Arc::new(provider), Tuning::default())]);
    let paywall = world.start_with(world.store.clone(), chains);
    let (sale, payer) = (world.fail_to_serve(&paywall).await, world.payer.address());
    world.until_blocked(sale, "the token is paused").await;

    *forbidden.lock() = blacklisted;
    world.until_blocked(sale, &format!("has blacklisted {payer}")).await;
    world.refund_another(&paywall).await;
    assert_eq!((world.devnet.balance(payer), world.out_of_pocket()), (FUNDS - PRICE, 0));

    *forbidden.lock() = "nothing".into();
    world.refund_reaches(sale, RefundState::Confirmed).await;
    assert_eq!(world.devnet.balance(payer), FUNDS);
}

/// A provider that takes each transaction, and then says that it has failed.
struct Denying(Devnet);

#[async_trait]
impl Transport for Denying {
    async fn exchange(&self, request: Value) -> Result<Value, ChainError> {
        let is_broadcast = request.to_string().contains("eth_sendRawTransaction");
        let answer = self.0.exchange(request).await;
        if is_broadcast { Err(ChainError::TimedOut) } else { answer }
    }
}

#[tokio::test]
async fn any_one_write_may_fail_or_lose_its_acknowledgement_while_the_provider_denies_what_it_took() {
    let (world, wallet) = world().await;
    let (paywall, mut sales) = (world.start().await, Vec::new());
    for fault in [Fault::BeforeCommit, Fault::AfterCommit] {
        for failing in 0..4 {
            sales.push((world.sell(&paywall).await, fault, failing));
        }
    }
    world.until_sales_are_confirmed().await;
    paywall.host.tasks.kill();

    for (done, (sale, fault, failing)) in (1..).zip(sales) {
        // The write is tried four times, and all of them fail.
        let writes = AtomicUsize::new(0);
        let fails = move |access| {
            matches!(access, Access::Write) && (failing..failing + 4).contains(&writes.fetch_add(1, SeqCst))
        };
        let chain = Chain::new(NETWORK, Arc::new(Denying(Devnet::clone(&world.devnet))), Tuning::default());
        let store = world.store.with_faults(move |access| fails(access).then_some(fault));
        world.send_back(sale, None).await;
        let paywall = world.start_with(store, Chains::from_iter([chain]));
        world.refund_reaches(sale, RefundState::Confirmed).await;
        paywall.host.tasks.kill();
        assert_eq!((world.devnet.balance(wallet), world.refunded_micros().await), (FUNDS - done * PRICE, done * PRICE));
    }
}

#[tokio::test]
async fn a_restored_database_learns_of_its_refunds_from_the_chain_and_pays_none_again() {
    let (mut world, wallet) = world().await;
    world.config["refunds"]["automatic"] = json!(false);
    let paywall = world.start().await;
    let (whole, part) = (world.fail_to_serve(&paywall).await, world.fail_to_serve(&paywall).await);
    world.until_sales_are_confirmed().await;
    back_up(&world.store, &SCHEMA).await;
    world.send_back(whole, None).await;
    world.send_back(part, Some(5000)).await;
    let mut sent = Vec::new();
    for sale in [whole, part] {
        sent.push((sale, world.refund_reaches(sale, RefundState::Confirmed).await));
    }
    paywall.host.tasks.shutdown(Duration::from_secs(60)).await;
    let ether = world.devnet.ether(wallet);

    restore(&world.store, &SCHEMA).await;
    assert_eq!(world.unresolved().await, [State::Unserved; 2]);
    world.config["refunds"]["automatic"] = json!(true);
    world.skip(DAY);
    let _paywall = world.start().await;

    for (sale, sent) in sent {
        let found = world.refund_reaches(sale, RefundState::Confirmed).await;
        assert_eq!((found.transaction, found.amount, found.gas_wei), (sent.transaction, sent.amount, sent.gas_wei));
    }
    assert_eq!((world.devnet.balance(wallet), world.devnet.ether(wallet)), (FUNDS - PRICE - 5000, ether));
    assert_eq!(world.refunded_micros().await, PRICE + 5000);
}

#[tokio::test]
async fn a_new_key_signs_nothing_while_the_old_keys_authorization_can_be_redeemed() {
    let (mut world, old) = world().await;
    let paywall = world.start().await;
    let sale = world.sell(&paywall).await;
    world.until_sales_are_confirmed().await;
    world.devnet.pause();
    world.send_back(sale, None).await;
    world.until_broadcast().await;
    paywall.host.tasks.shutdown(Duration::from_secs(60)).await;
    world.devnet.drop_waiting();
    world.devnet.resume();

    let new = world.with_refund_wallet();
    let _paywall = world.start().await;
    world.until_refund(sale, |it| it.reason.as_ref().is_some_and(|why| why.contains("another key"))).await;
    assert_eq!(world.out_of_pocket(), PRICE);
    world.skip(700);

    assert_eq!(world.refund_reaches(sale, RefundState::Confirmed).await.wallet, Some(new));
    assert_eq!([old, new].map(|wallet| world.devnet.balance(wallet)), [FUNDS, FUNDS - PRICE]);
}

#[tokio::test]
async fn an_answer_that_was_partly_streamed_is_not_refunded_automatically_whether_it_breaks_or_its_lease_lapses() {
    let mut shop = Shop::new(json!({ "GET /live": { "amount": "$0.02", "settle": "first" } })).await;
    let wallet = shop.world.with_refund_wallet();
    shop.world.config["lease"] = json!("1h");
    shop.paywall.paywall.reload(shop.world.settings().unwrap());
    let mut streams = Vec::new();
    for breaks in [true, false] {
        let (sender, events) = tokio::sync::mpsc::unbounded_channel::<Result<&str, std::io::Error>>();
        let events = parking_lot::Mutex::new(Some(events));
        shop.api.answers(move |_| {
            let mut events = events.lock().take().unwrap();
            Body::from_stream(futures_util::stream::poll_fn(move |context| events.poll_recv(context)))
        });
        sender.send(Ok(SECRET)).unwrap();
        let mut body = shop.open(&shop.paid(&ask("GET /live")).await).await.into_body().into_data_stream();
        assert_eq!(body.next().await.unwrap().unwrap(), SECRET);
        if breaks {
            sender.send(Err(std::io::Error::other("broken"))).unwrap();
        } else {
            shop.world.skip(3601);
        }
        shop.world.reaches(State::Unserved).await;
        streams.push((sender, body));
    }

    // One that gives nothing is refunded, and the earlier ones would have been before it.
    shop.api.answers(|_| http::StatusCode::INTERNAL_SERVER_ERROR);
    shop.buy(&ask("GET /live")).await;
    shop.world.refund_reaches(3, RefundState::Confirmed).await;
    assert_eq!(
        (shop.world.unresolved().await, shop.world.devnet.balance(wallet)),
        (vec![State::Unserved; 2], FUNDS - PRICE)
    );
}

#[tokio::test]
async fn retention_keeps_a_sale_whose_refund_waits_and_deletes_a_finished_refund_with_its_sale() {
    let (mut world, _) = world().await;
    world.config["refunds"]["maxPerDay"] = json!("$0.01");
    let paywall = world.start().await;
    let (sent, waiting) = (world.sell(&paywall).await, world.sell(&paywall).await);
    world.send_back(sent, Some(1)).await;
    world.send_back(waiting, None).await;
    world.refund_reaches(sent, RefundState::Confirmed).await;
    world.until_blocked(waiting, "it is more than `refunds.maxPerDay`").await;
    world.skip(70 * DAY);
    eventually(async || (world.claims_where("due_ms IS NOT NULL").await == 0).then_some(())).await;

    world.config["retention"] = json!("35d");
    let _pruning = world.start().await;

    let kept = eventually(async || Some(world.sales().await).filter(|sales| sales.len() < 2)).await;
    let rows = world.store.read(|tx| tx.query("SELECT id FROM paywall_refunds", params![])).await.unwrap();
    assert_eq!((kept[0].id, rows.len()), (waiting, 1));
}

#[tokio::test]
async fn a_refund_wallet_needs_a_key_and_a_cap_in_the_sales_currency() {
    let (mut world, _) = world().await;
    world.config["refunds"] = json!({ "key": "0x12", "maxPerDay": "5 EUR" });
    let problems = world.settings().err().unwrap();
    assert_eq!(Vec::from_iter(problems.iter().map(|it| &it.path)), ["refunds.key", "refunds.maxPerDay"], "{problems}");
    world.config["refunds"] = json!({ "key": Wallet::random().key_hex() });
    assert!(world.settings().err().unwrap().to_string().contains("maxPerDay"));
}

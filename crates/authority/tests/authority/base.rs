//! A chain like Base, whose final block is thousands behind, through each kind of provider that people use for it.

use std::sync::Arc;
use std::time::{Duration, Instant};

use alloy_primitives::{B256, U256};
use alloy_sol_types::{SolCall, sol};
use bursar_authority::Authority;
use bursar_authority::report::{self, AlertKind, Grouping, Month, State};
use bursar_chain::{Chain, Transport, Tuning};
use bursar_devnet::{Devnet, Limits, NETWORK};
use bursar_host::TroubleKind;
use bursar_money::Assets;
use bursar_receipt::{Authorize, Code, Outcome, Permit, Report};
use jiff::Timestamp;

use crate::world::*;

sol! { function transfer(address to, uint256 value); }

pub const ROOMY: &str = "[{name: all, limit: $100, window: total}]";
const FINALITY_SECONDS: u64 = 600;
pub const POLL: Duration = Duration::from_millis(10);

/// A world whose wallet has been watched since its funds became final.
pub async fn base(limits: Limits, units: u128) -> World {
    watched(ROOMY, limits, units, FINALITY_SECONDS).await
}

pub fn no_logs() -> Limits {
    Limits { refuses_logs: true, ..Limits::default() }
}

pub async fn watched(budgets: &str, limits: Limits, units: u128, finality_seconds: u64) -> World {
    let world = World::with_funds(budgets, units).await;
    // The day's outage must not cross into another month.
    world.advance_chain(
        Month::of(world.host.clock.now()).next().start().as_second() - world.host.clock.now().as_second(),
    );
    world.devnet.set_finality_lag(finality_seconds * 5);
    world.pass(finality_seconds + 2);
    world.authority.watch(world.payer.address()).await.unwrap();
    world.devnet.set_limits(limits);
    world.reconcile().await;
    world.pass(1);
    world
}

impl World {
    /// Moves both clocks on, with a block for every 200 ms.
    pub fn pass(&self, seconds: u64) {
        self.devnet.pass(Duration::from_secs(seconds));
        self.set_time(&Timestamp::from_second(self.devnet.time().try_into().unwrap()).unwrap().to_string());
    }

    async fn finalize(&self) {
        self.pass(FINALITY_SECONDS + 2);
        self.reconcile().await;
    }

    /// A purchase that settles, and whose vendor names `claim` of its transaction.
    pub async fn purchase(&self, authority: &Authority, claim: fn(B256) -> Option<B256>) -> (Permit, B256) {
        let permit = authority.authorize(self.proposal("alice")).await.unwrap();
        let transaction = self.settle(&permit);
        let report = Report { transaction: claim(transaction), ..Report::of(&permit, Outcome::Delivered) };
        authority.report(report).await.unwrap();
        (permit, transaction)
    }

    pub fn withdraw(&self, units: u128) -> B256 {
        let call = transferCall { to: STRANGER, value: U256::from(units) };
        self.devnet.call_token(self.payer.address(), call.abi_encode()).unwrap()
    }

    /// Money in, settled, other out and unaccounted. The closing balance must be the chain's.
    pub async fn flows(&self) -> [String; 4] {
        let month = Month::of(self.host.clock.now());
        let it = report::statement(&self.store, &Assets::built_in(), month, &Grouping::Agent).await.unwrap().remove(0);
        let on_chain = bursar_devnet::asset().show(self.devnet.balance(self.payer.address()));
        assert_eq!(format!("{} USDC", it.closing), on_chain);
        [it.money_in, it.settled, it.other_out, it.unaccounted]
    }

    /// An instance at work in the background, whose idle looks are 600 ms apart.
    async fn start(&self) -> Authority {
        let node: Arc<dyn Transport> = Arc::new(Devnet::clone(&self.devnet));
        let chain = Chain::new(NETWORK, node, Tuning { poll_interval: POLL, ..Tuning::default() });
        let authority = self.instance_on([chain].into_iter().collect()).await;
        authority.start();
        authority
    }
}

pub async fn until(mut holds: impl AsyncFnMut() -> bool) {
    let wait = async {
        while !holds().await {
            tokio::time::sleep(POLL).await;
        }
    };
    tokio::time::timeout(Duration::from_secs(120), wait).await.unwrap();
}

async fn the_books_match_the_chain(limits: Limits) {
    let world = base(limits, FUNDS).await;
    let mut paid = Vec::new();
    for claim in [Some, |_| None, |_| Some(B256::repeat_byte(9))] {
        paid.push(world.purchase(&world.authority, claim).await);
        world.pass(3);
    }
    let unused = world.buy("alice").await;
    world.devnet.fund(world.payer.address(), 250_000);
    world.pass(3);
    let mut withdrawals = vec![world.withdraw(70_000)];
    world.reconcile().await;
    assert_eq!((world.count(State::Held).await, world.alerts().await.len()), (4, 0), "nothing is final yet");
    world.pass(TIMEOUT.unsigned_abs());
    world.finalize().await;
    assert_eq!(world.payment(&unused).await.state, State::Released);
    assert_eq!(world.flows().await, ["0.25", "0.03", "0.07", "0.00"]);

    world.devnet.set_limits(Limits { is_down: true, ..limits });
    paid.push(world.purchase(&world.authority, Some).await);
    paid.push(world.purchase(&world.authority, |_| None).await);
    let unused = world.buy("alice").await;
    world.pass(43_200);
    withdrawals.insert(0, world.withdraw(30_000));
    world.devnet.fund(world.payer.address(), 100_000);
    world.pass(43_200);
    assert!(world.authority.reconcile().await.is_err());
    world.devnet.set_limits(limits);
    world.devnet.take_calls();
    world.reconcile().await;

    let calls = world.devnet.take_calls().len();
    assert!(calls < 400, "{calls} calls for a day's 432,000 blocks");
    assert_eq!(world.payment(&unused).await.state, State::Released);
    assert_eq!(world.flows().await, ["0.35", "0.05", "0.10", "0.00"]);
    for (permit, transaction) in paid {
        assert_eq!(world.payment(&permit).await.transaction, Some(transaction));
    }
    let alerts: Vec<_> = world.alerts().await.into_iter().map(|it| (it.kind, it.transaction, it.pay_to)).collect();
    let expected = withdrawals.into_iter().map(|it| (AlertKind::UnexplainedTransfer, it, Some(STRANGER)));
    assert_eq!(alerts, Vec::from_iter(expected));
}

#[tokio::test]
async fn the_books_match_the_chain_when_logs_are_refused() {
    the_books_match_the_chain(no_logs()).await;
}

#[tokio::test]
async fn the_books_match_the_chain_when_logs_cover_ten_blocks() {
    the_books_match_the_chain(Limits { log_range: 10, ..Limits::default() }).await;
}

#[tokio::test]
async fn the_books_match_the_chain_when_rates_are_limited_and_a_node_lags() {
    the_books_match_the_chain(Limits { calls_per_second: 25, lag_blocks: 5, ..Limits::default() }).await;
}

#[tokio::test]
async fn with_neither_logs_nor_old_state_a_spent_nonce_settles_and_the_balance_shows_a_withdrawal() {
    let limits = Limits { refuses_logs: true, state_blocks: FINALITY_SECONDS * 5 + 100, ..Limits::default() };
    let world = base(limits, FUNDS).await;
    let (named, transaction) = world.purchase(&world.authority, Some).await;
    let (unnamed, _) = world.purchase(&world.authority, |_| None).await;
    world.withdraw(70_000);
    world.pass(3600);
    world.reconcile().await;

    let (named, unnamed) = (world.payment(&named).await, world.payment(&unnamed).await);
    assert_eq!((named.transaction, unnamed.state, unnamed.transaction), (Some(transaction), State::Settled, None));
    assert_eq!(world.flows().await, ["0.00", "0.02", "0.00", "-0.07"]);
    let alerts: Vec<_> = world.alerts().await.into_iter().map(|it| (it.kind, it.pay_to, it.amount)).collect();
    assert_eq!(alerts, [(AlertKind::UnexplainedTransfer, None, Some("70000".into()))]);
}

#[tokio::test]
async fn without_logs_a_deposit_does_not_hide_a_payment_of_the_same_size_nor_the_payment_the_deposit() {
    let world = base(no_logs(), FUNDS).await;
    world.purchase(&world.authority, |_| None).await;
    world.devnet.fund(world.payer.address(), PRICE);
    world.finalize().await;
    assert_eq!(world.flows().await, ["0.01", "0.01", "0.00", "0.00"]);
}

#[tokio::test]
async fn without_logs_a_vendor_cannot_settle_one_purchase_by_naming_the_transaction_of_another() {
    let world = base(no_logs(), FUNDS).await;
    let (_, transaction) = world.purchase(&world.authority, |_| None).await;
    let unpaid = world.permit(world.proposal("bob")).await;
    let claim = Report { transaction: Some(transaction), ..Report::of(&unpaid, Outcome::Delivered) };
    world.authority.report(claim).await.unwrap();
    world.finalize().await;
    assert_eq!((world.payment(&unpaid).await.state, world.count(State::Settled).await), (State::Held, 1));
}

#[tokio::test]
async fn without_logs_more_unnamed_payments_than_one_search_reads_are_all_found() {
    let world = base(no_logs(), FUNDS).await;
    for _ in 0..40 {
        world.purchase(&world.authority, |_| None).await;
    }
    world.finalize().await;
    assert_eq!(
        (world.flows().await, world.alerts().await.len()),
        (["0.00", "0.40", "0.00", "0.00"].map(Into::into), 0)
    );
}

#[tokio::test]
async fn a_deposit_that_is_not_final_can_all_be_spent_and_a_top_up_shows_when_it_is_needed() {
    let world = base(no_logs(), 0).await;
    for calls in [4, 1, 1] {
        assert_eq!(world.refusal(world.proposal("alice")).await, Code::WalletEmpty);
        world.devnet.fund(world.payer.address(), calls * PRICE);
        for _ in 0..calls {
            world.purchase(&world.authority, Some).await;
        }
    }
    assert_eq!(world.refusal(world.proposal("alice")).await, Code::WalletEmpty);
    assert_eq!(world.devnet.balance(PAYEE), 6 * PRICE);

    // A payment that has not landed yet still counts against the deposit.
    world.devnet.fund(world.payer.address(), PRICE);
    world.buy("alice").await;
    assert_eq!(world.refusal(world.proposal("alice")).await, Code::WalletEmpty);
}

#[tokio::test]
async fn an_idle_authority_makes_four_calls_a_look_and_stores_nothing_until_money_moves() {
    for limits in [Limits::default(), no_logs(), Limits { log_range: 10, ..Limits::default() }] {
        let world = base(limits, FUNDS).await;
        let stored = world.wallet().await;
        world.devnet.take_calls();
        let (began, mut calls) = (Instant::now(), Vec::new());
        world.start().await;
        until(async || {
            let new = world.devnet.take_calls();
            if new.iter().any(|method| method == "eth_getBlockByNumber") {
                world.pass(60);
            }
            calls.extend(new);
            calls.iter().filter(|method| *method == "eth_getBlockByNumber").count() > 3
        })
        .await;
        // The first call asks for the chain's id.
        let looks = 1 + began.elapsed().div_duration_f64(POLL * 60) as usize;
        assert!(calls.len() <= 1 + 4 * looks, "{calls:?}");
        assert_eq!(world.wallet().await, stored);

        let transaction = world.withdraw(5);
        world.pass(FINALITY_SECONDS + 2);
        until(async || world.alerts().await.first().is_some_and(|alert| alert.transaction == transaction)).await;
    }
}

#[tokio::test]
async fn where_logs_are_served_an_idle_authority_sees_a_withdrawal_that_a_deposit_hides() {
    let world = base(Limits::default(), FUNDS).await;
    world.start().await;
    world.devnet.fund(world.payer.address(), 500_000);
    world.withdraw(500_000);
    world.pass(FINALITY_SECONDS + 2);
    until(async || !world.alerts().await.is_empty()).await;
    assert_eq!(world.flows().await, ["0.50", "0.00", "0.50", "0.00"]);
}

#[tokio::test]
async fn a_hundred_purchases_cost_at_most_two_calls_each() {
    for limits in [Limits::default(), no_logs(), Limits { log_range: 10, ..Limits::default() }] {
        let world = base(limits, FUNDS).await;
        world.devnet.take_calls();
        for _ in 0..100 {
            world.purchase(&world.authority, Some).await;
        }
        world.reconcile().await;
        world.finalize().await;
        let calls = world.devnet.take_calls().len();
        assert!(world.count(State::Settled).await == 100 && calls <= 140, "{calls} calls with {limits:?}");
    }
}

#[tokio::test]
async fn an_outage_is_raised_as_trouble_until_it_ends() {
    let world = base(Limits::default(), FUNDS).await;
    let kinds = || Vec::from_iter(world.host.troubles.all().into_iter().map(|trouble| trouble.kind));
    world.devnet.set_limits(Limits { is_down: true, ..Limits::default() });
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    tokio::spawn(axum::serve(listener, world.start().await.router()).into_future());
    let readiness = async || {
        let request = http::Request::get(format!("{url}/readyz")).body(Default::default()).unwrap();
        world.host.client.send(request, Duration::from_secs(60)).await.unwrap().status()
    };
    until(async || kinds() == [TroubleKind::ReconcilerStalled, TroubleKind::BalanceStale]).await;
    assert_eq!(readiness().await, 503, "it has not read the chain since it started, so it permits nothing");

    world.devnet.set_limits(Limits::default());
    until(async || kinds().is_empty()).await;
    assert_eq!(readiness().await, 200);
}

//! Selling on a chain like Base, through providers that fall short, and what that costs in RPC calls.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use bursar_chain::{Chain, Chains, HttpTransport, Tuning};
use bursar_devnet::{Limits, NETWORK};
use bursar_paywall::report::State;
use bursar_store::Access;
use bursar_testkit::facilitator::Settle;
use futures_util::future::join_all;
use serde_json::json;
use tokio::task::JoinHandle;
use tokio::time::sleep;

use crate::reply::{McpRequest, Reply, call};
use crate::world::{FUNDS, Instance, PRICE, SECRET, World, eventually, hang_up, report};

/// Twenty minutes.
const FINALITY_BLOCKS: u64 = 6_000;
const UNCONFIRMED: &str = "confirm_due_ms IS NOT NULL";

/// The mock facilitator does not read the chain here, so that every call is the paywall's.
async fn on_base() -> World {
    let world = World::new().await;
    world.pass(1_210);
    world.devnet.set_finality_lag(FINALITY_BLOCKS);
    world.facilitator.verifies(Some((http::StatusCode::OK, json!({ "isValid": true }))));
    world
}

async fn start(world: &World) -> Instance {
    let transport = HttpTransport::new(world.devnet.url().parse().unwrap());
    let chain = Chain::new(NETWORK, Arc::new(transport), Tuning::default());
    chain.check_id().await.unwrap();
    world.devnet.take_calls();
    let paywall = world.start_with(world.store.clone(), Chains::from_iter([chain]));
    eventually(async || (paywall.get("/readyz").await == 200).then_some(())).await;
    paywall
}

fn about(topic: usize) -> McpRequest {
    call("report", json!({ "topic": topic }))
}

async fn until_none(world: &World, condition: &str) {
    eventually(async || (world.claims_where(condition).await == 0).then_some(())).await;
}

/// Lets time pass in jumps of `seconds`, with a round of the paywall's after each, until no claim meets `condition`.
async fn pass_until_none(world: &World, seconds: u32, condition: &str) {
    for _ in 0..40 {
        if world.claims_where(condition).await == 0 {
            return;
        }
        world.pass(seconds);
        sleep(Duration::from_millis(1_500)).await;
    }
    panic!("some claim is still such that {condition}: {:?}", world.sales().await);
}

fn count_calls(world: &World, label: &str) -> usize {
    let calls = world.devnet.take_calls().len();
    println!("{label}: {calls} calls");
    calls
}

#[tokio::test]
async fn a_lone_sale_costs_a_few_calls_and_then_the_paywall_neither_reads_the_chain_nor_writes() {
    let mut world = on_base().await;
    let writes = Arc::<AtomicUsize>::default();
    let counted = writes.clone();
    world.store = world.store.with_faults(move |access| {
        counted.fetch_add(matches!(access, Access::Write).into(), SeqCst);
        None
    });
    world.config["bazaar"] = json!({});
    let paywall = start(&world).await;

    world.buy(&paywall, &report()).await.bought();
    until_none(&world, "sighted_at IS NULL").await;
    pass_until_none(&world, 120, UNCONFIRMED).await;
    assert!(count_calls(&world, "a lone sale") <= 8);

    writes.store(0, SeqCst);
    for _ in 0..3 {
        world.skip(3_600);
        assert_eq!(paywall.get("/readyz").await, 200);
        sleep(Duration::from_millis(1_200)).await;
    }
    assert_eq!((count_calls(&world, "idle"), writes.load(SeqCst)), (0, 0));
    assert_eq!((world.runs_and_takings(), world.revenue().await), ((1, PRICE), (1, PRICE)));
}

#[tokio::test]
async fn under_load_a_sale_costs_about_two_calls_and_a_metered_one_three() {
    const SALES: usize = 90;
    let metered = json!({ "upTo": "$0.05", "charge": "1000" });
    let sell = async |(price, calls_each)| {
        let mut world = on_base().await;
        world.config["prices"] = json!({ "report": price });
        world.devnet.allow(world.payer.address(), FUNDS);
        let paywall = start(&world).await;
        for topic in 0..SALES {
            world.buy(&paywall, &about(topic)).await.bought();
            world.pass(1);
        }
        world.until_archived().await;
        pass_until_none(&world, 30, &format!("{UNCONFIRMED} AND sighted_at IS NULL")).await;
        pass_until_none(&world, 360, UNCONFIRMED).await;

        assert!(count_calls(&world, &format!("{SALES} sales at {price}")) <= SALES * calls_each + SALES / 2);
        assert_eq!(world.revenue().await, (SALES as u64, world.runs_and_takings().1));
    };
    join_all([(json!("1000 units"), 2), (metered, 3)].map(sell)).await;
}

#[tokio::test]
async fn sales_that_wait_for_finality_are_not_read_again_until_it_can_have_come() {
    let mut world = on_base().await;
    world.config["prices"] = json!({ "report": { "upTo": "$0.05", "charge": "1000" } });
    world.config["confirmOnChain"] = json!(true);
    world.devnet.allow(world.payer.address(), FUNDS);
    world.facilitator.settles(Settle::AndReportFailure);
    let paywall = start(&world).await;
    for topic in 0..3 {
        let call = paywall.begin(&about(topic).paying(&world.payment(&paywall, &about(topic)).await));
        eventually(async || (world.claims_where("sighted_at IS NOT NULL").await > topic as i64).then_some(())).await;
        hang_up(call).await;
    }
    paywall.host.tasks.kill();
    let _restarted = start(&world).await;

    for _ in 0..3 {
        world.pass(300);
        sleep(Duration::from_millis(1_200)).await;
    }
    assert_eq!(count_calls(&world, "waiting for finality"), 0);

    pass_until_none(&world, 360, "state = 'unknown'").await;
    assert_eq!((world.runs_and_takings(), world.revenue().await), ((3, 3_000), (3, 3_000)));
}

#[tokio::test]
async fn a_payment_that_has_expired_is_left_alone_until_that_can_be_final() {
    let world = on_base().await;
    world.facilitator.settles(Settle::Refuse);
    let paywall = start(&world).await;
    let call = paywall.begin(&report().paying(&world.payment(&paywall, &report()).await));
    world.reaches(State::Unknown).await;
    world.pass(70);
    call.await.unwrap().assert_waits("SETTLEMENT_PENDING");
    until_none(&world, "sighted_at IS NULL").await;
    count_calls(&world, "held");

    pass_until_none(&world, 120, "state = 'unknown'").await;

    assert!(count_calls(&world, "from expiry to finality") <= 8);
    assert_eq!((world.sales().await[0].state, world.runs_and_takings()), (State::Failed, (1, 0)));
}

#[tokio::test]
async fn a_sale_that_a_reorganisation_undoes_after_it_was_seen_is_not_confirmed() {
    let world = on_base().await;
    world.devnet.pause();
    let paywall = start(&world).await;
    world.buy(&paywall, &report()).await.bought();
    until_none(&world, "anchor_hash IS NULL").await;

    world.devnet.reorg(1);

    pass_until_none(&world, 360, UNCONFIRMED).await;
    assert_eq!(world.sales().await[0].state, State::Unpaid);
    assert_eq!((world.runs_and_takings(), world.revenue().await), ((1, 0), (0, 0)));
}

#[tokio::test]
async fn a_transfer_that_was_found_without_logs_is_still_known_when_it_is_final_and_its_state_is_pruned() {
    let mut world = on_base().await;
    world.config["confirmOnChain"] = json!(true);
    world.devnet.set_limits(Limits { refuses_logs: true, state_blocks: FINALITY_BLOCKS + 100, ..Limits::default() });
    world.facilitator.settles(Settle::Say(502, ""));
    let paywall = start(&world).await;
    let _held = begin_sale(&world, &paywall).await;
    world.reaches(State::Unknown).await;
    assert_eq!(world.facilitator.land().len(), 1);
    world.pass(3);
    until_none(&world, "sighted_at IS NULL").await;

    world.pass(1_500);

    until_none(&world, "state = 'unknown'").await;
    assert_eq!((world.runs_and_takings(), world.revenue().await), ((1, PRICE), (1, PRICE)));
}

/// Pays for a call unlike any before it, and waits until its tool has run.
async fn begin_sale(world: &World, paywall: &Instance) -> JoinHandle<Reply> {
    let runs = world.mcp.runs();
    let call = paywall.begin(&about(runs).paying(&world.payment(paywall, &about(runs)).await));
    world.mcp.wait_for_runs(runs + 1).await;
    call
}

/// A sale, one that lands with no hash known and one that expires. Then the same during a day's outage.
async fn the_books_match_the_chain(limits: Limits) {
    let world = on_base().await;
    let paywall = start(&world).await;
    let is_open = format!("state = 'unknown' OR {UNCONFIRMED}");
    for (round, is_down) in [(1, false), (2, true)] {
        world.devnet.set_limits(Limits { is_down, ..limits });
        world.facilitator.settles(Settle::Honestly);
        assert_eq!(begin_sale(&world, &paywall).await.await.unwrap().bought(), SECRET);

        world.facilitator.settles(Settle::Say(502, ""));
        let lands = begin_sale(&world, &paywall).await;
        world.reaches(State::Unknown).await;
        assert_eq!(world.facilitator.land().len(), 1);
        world.pass(3);
        if !is_down {
            assert_eq!(lands.await.unwrap().bought(), SECRET);
        }

        let expires = begin_sale(&world, &paywall).await;
        world.reaches(State::Unknown).await;
        world.pass(70);
        expires.await.unwrap().assert_waits("SETTLEMENT_PENDING");

        if is_down {
            world.skip(24 * 3_600);
            sleep(Duration::from_millis(1_500)).await;
            assert_eq!(world.claims_where(&is_open).await, 3, "nothing is concluded without the chain");
            world.devnet.set_limits(limits);
            world.pass(1_300);
        }
        pass_until_none(&world, 360, &is_open).await;

        let states: Vec<_> = world.sales().await.iter().take(3).map(|sale| sale.state).collect();
        assert_eq!(states, [State::Failed, State::Settled, State::Settled]);
        let takings = 2 * round as u128 * PRICE;
        assert_eq!(
            (world.runs_and_takings(), world.revenue().await),
            ((3 * round, takings), (2 * round as u64, takings))
        );
    }
}

#[tokio::test]
async fn the_books_match_the_chain_where_logs_are_refused() {
    the_books_match_the_chain(Limits { refuses_logs: true, ..Limits::default() }).await;
}

#[tokio::test]
async fn the_books_match_the_chain_where_logs_cover_ten_blocks() {
    the_books_match_the_chain(Limits { log_range: 10, ..Limits::default() }).await;
}

#[tokio::test]
async fn the_books_match_the_chain_under_a_rate_limit() {
    the_books_match_the_chain(Limits { calls_per_second: 10, ..Limits::default() }).await;
}

#[tokio::test]
async fn the_books_match_the_chain_where_a_node_lags() {
    the_books_match_the_chain(Limits { lag_blocks: 10, ..Limits::default() }).await;
}

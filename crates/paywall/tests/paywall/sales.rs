//! The reports of sales and revenue, and refunds.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;

use bursar_config::{Step, Zone};
use bursar_host::Host;
use bursar_paywall::Paywall;
use bursar_paywall::refund::RefundError;
use bursar_paywall::report::{Filter, RefundState, RevenueFilter, State, revenue, sale, sales};
use bursar_store::{Access, Fault};
use bursar_testkit::facilitator::Settle;
use bursar_testkit::mcp::Script;
use bursar_testkit::wallet::Wallet;
use jiff::Timestamp;
use serde_json::json;

use crate::reply::{call, identified};
use crate::world::{Instance, PAYEE, PRICE, World, eventually, report};

/// Each row's tool, count, and paid and refunded millionths.
async fn takings(world: &World, since: Timestamp, step: Step) -> Vec<(String, u64, u64, i64)> {
    let filter =
        RevenueFilter { since: Some(since), steps: Some((step, Zone::UTC)), by_tool: true, ..Default::default() };
    let rows = revenue(&world.store, filter).await.unwrap();
    rows.into_iter().map(|row| (row.tool.unwrap(), row.count, row.micros, row.refunded_micros)).collect()
}

#[tokio::test]
async fn sales_are_listed_newest_first_and_each_filter_narrows_them() {
    let world = World::new().await;
    let (paywall, poor) = (world.start().await, Wallet::random());
    world.buy(&paywall, &report()).await.bought();
    paywall.send(&report().paying(&poor.pay(&paywall.terms(&report()).await))).await;
    world.skip(5);
    world.buy(&paywall, &call("text.wordfreq", json!({ "text": "hello" }))).await.bought();

    let [newest, refused, oldest] = &world.sales().await[..] else { panic!("three sales") };
    assert_eq!((newest.amount.as_str(), newest.value.to_string()), ("1100", "$0.0011".into()));
    assert_eq!((newest.payer, newest.pay_to), (world.payer.address(), PAYEE));
    assert!(refused.reason.as_ref().unwrap().contains("exceeds balance"));

    let any = Filter::default;
    for (filter, expected) in [
        (Filter { state: Some(State::Settled), ..any() }, vec![newest.id, oldest.id]),
        (Filter { state: Some(State::Failed), ..any() }, vec![refused.id]),
        (Filter { since: Some(Timestamp::MAX), ..any() }, vec![]),
        (Filter { since: Some(oldest.at), before: Some(refused.id), ..any() }, vec![oldest.id]),
        (Filter { payer: Some(poor.address()), ..any() }, vec![refused.id]),
        (Filter { tool: Some("report".into()), ..any() }, vec![refused.id, oldest.id]),
        (Filter { transaction: oldest.transaction, ..any() }, vec![oldest.id]),
        (Filter { since: Some(newest.at), ..any() }, vec![newest.id]),
        (Filter { until: Some(newest.at), ..any() }, vec![refused.id, oldest.id]),
        (Filter { before: Some(newest.id), limit: Some(1), ..any() }, vec![refused.id]),
    ] {
        let listed: Vec<_> = sales(&world.store, &filter).await.unwrap().iter().map(|sale| sale.id).collect();
        assert_eq!(listed, expected, "{filter:?}");
    }
}

#[tokio::test]
async fn revenue_is_what_the_chain_shows_by_hour_and_by_day() {
    let world = World::new().await;
    let paywall = world.start().await;
    // To half past midnight, so that no hour or day ends by itself during the test.
    world.skip(86_400 - (world.now() % 86_400) as u32 + 1800);
    world.buy(&paywall, &report()).await.bought();
    world.buy(&paywall, &call("stream", json!({}))).await.bought();
    world.skip(3600);
    world.facilitator.settles(Settle::Refuse);
    world.leave_in_doubt(&paywall, &report().paying(&world.payment(&paywall, &report()).await)).await;
    assert_eq!(takings(&world, Timestamp::MIN, Step::Hour).await.len(), 2);
    world.facilitator.land();
    let late = world.reaches(State::Settled).await;
    world.mcp.tool("report", Script::tool_error("no"));
    world.buy(&paywall, &report()).await;

    let row = |tool: &str, count: u64| (tool.to_owned(), count, count * PRICE as u64, 0);
    let hours = [row("report", 1), row("stream", 1), row("report", 1)];
    assert_eq!(takings(&world, Timestamp::MIN, Step::Hour).await, hours);
    assert_eq!(takings(&world, Timestamp::MIN, Step::Day).await, [row("report", 2), row("stream", 1)]);
    assert_eq!(takings(&world, late.at, Step::Day).await, [row("report", 1)]);
    assert_eq!(world.runs_and_takings().1, 3 * PRICE);
}

#[tokio::test]
async fn a_write_that_is_repeated_counts_its_sale_once() {
    let world = World::new().await;
    let writes = Arc::new(AtomicUsize::new(0));
    let every_other = move |access| access == Access::Write && writes.fetch_add(1, SeqCst).is_multiple_of(2);
    let paywall =
        world.start_on(world.store.with_faults(move |access| every_other(access).then_some(Fault::AfterCommit)));
    world.buy(&paywall, &report()).await.bought();
    assert_eq!(takings(&world, Timestamp::MIN, Step::Day).await, [("report".into(), 1, PRICE as u64, 0)]);
}

#[tokio::test]
async fn a_refund_is_recorded_once_resolves_the_sale_and_outlives_its_result() {
    let world = World::new().await;
    world.mcp.tool("stream", Script::tool_error("out of paper"));
    let paywall = world.start().await;
    world.buy(&paywall, &call("stream", json!({}))).await;
    let owed = world.reaches(State::Unserved).await;

    let marked = world.mark_refunded(owed.id).await.unwrap();
    let again = world.mark_refunded(owed.id).await;

    assert!(matches!(again, Err(RefundError::AlreadyRefunded(RefundState::Unchecked))));
    assert_eq!((&*marked.refund.as_ref().unwrap().by, world.unresolved().await), ("dana", vec![]));
    let sums = revenue(&world.store, RevenueFilter::default()).await.unwrap().remove(0);
    assert_eq!((sums.count, sums.micros, sums.refunded_micros), (1, PRICE as u64, PRICE as i64));
    // The failed claim is pruned in the same round as the refunded one.
    paywall.send(&report().paying(&Wallet::random().pay(&paywall.terms(&report()).await))).await;
    world.skip(25 * 3600);
    world.reaches(State::Unserved).await;
    assert_eq!(sale(&world.store, owed.id).await.unwrap(), Some(marked));
}

#[tokio::test]
async fn a_refunded_payment_neither_fetches_its_result_nor_starts_its_tool() {
    let world = World::new().await;
    world.facilitator.settles(Settle::Refuse);
    let paywall = world.start().await;
    for (tool, state, refusal) in
        [("report", State::Settled, (409, "REPLAY")), ("stream", State::Paid, (502, "PAID_UNSERVED"))]
    {
        let ask = call(tool, json!({}));
        let paid = ask.paying(&identified(world.payment(&paywall, &ask).await, tool));
        world.leave_in_doubt(&paywall, &paid).await;
        let open = world.mark_refunded(world.sales().await[0].id).await;
        assert!(matches!(open, Err(RefundError::NotPaid)), "{open:?}");
        world.facilitator.land();
        world.mark_refunded(world.reaches(state).await.id).await.unwrap();
        assert_eq!(paywall.send(&paid).await.refusal(), refusal);
    }
    assert_eq!((world.runs_and_takings(), world.unresolved().await), ((1, 2 * PRICE), vec![]));
}

#[tokio::test]
async fn a_sale_that_is_missing_or_still_running_cannot_be_refunded() {
    let world = World::new().await;
    let (paywall, ask) = (world.start().await, call("stream", json!({})));
    assert!(matches!(world.mark_refunded(1).await, Err(RefundError::NotFound)));
    world.mcp.hold();
    let running = paywall.begin(&ask.paying(&world.payment(&paywall, &ask).await));
    let sale = world.reaches(State::Serving).await;
    assert!(matches!(world.mark_refunded(sale.id).await, Err(RefundError::InProgress)));
    world.mcp.release();
    running.await.unwrap().bought();
}

#[tokio::test]
async fn reports_and_retries_are_the_same_before_and_after_a_claim_is_archived() {
    let world = World::new().await;
    // Its background rounds are not started yet, so nothing is archived.
    let host = Host::system();
    let paywall = Paywall::new(world.settings().unwrap(), world.store.clone(), world.devnet.chains(), host.clone());
    let paywall = Instance { paywall, host };
    let paid = report().paying(&identified(world.payment(&paywall, &report()).await, "a"));
    paywall.send(&paid).await.bought();
    paywall.send(&report().paying(&Wallet::random().pay(&paywall.terms(&report()).await))).await;
    world.buy(&paywall, &call("stream", json!({}))).await.bought();
    let listed = eventually(async || Some(world.sales().await).filter(|sales| sales[0].delivered)).await;
    let refunded = world.mark_refunded(listed[0].id).await.unwrap();
    let reports = async || {
        let newest_two = sales(&world.store, &Filter { limit: Some(2), ..Filter::default() }).await.unwrap();
        let oldest = sale(&world.store, listed[2].id).await.unwrap();
        (world.sales().await, newest_two, oldest, takings(&world, listed[2].at, Step::Day).await)
    };
    let before = reports().await;
    assert_eq!((&before.1[..], before.2.as_ref()), (&[refunded, listed[1].clone()][..], Some(&listed[2])));
    assert_eq!(before.3.len(), 2);

    paywall.paywall.start();
    world.until_archived().await;

    assert_eq!(reports().await, before);
    paywall.send(&paid).await.bought();
    assert_eq!(world.runs_and_takings(), (2, 2 * PRICE));
}

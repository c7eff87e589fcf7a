//! Prices that are settled before the tool runs.

use bursar_paywall::report::State;
use bursar_testkit::facilitator::Settle;
use bursar_testkit::mcp::Script;
use bursar_testkit::wallet::Wallet;
use serde_json::json;

use crate::reply::{Ask, call, identified};
use crate::selling::log_message;
use crate::world::{PRICE, SECRET, World};

fn stream() -> Ask {
    call("stream", json!({}))
}

#[tokio::test]
async fn the_tool_starts_once_paid_streams_everything_and_may_outlast_the_payment() {
    let mut world = World::new().await;
    world.config["lease"] = json!("1h");
    world.mcp.tool("stream", Script::text(SECRET).interim(log_message("chapter one"))).hold();
    let paywall = world.start().await;
    assert_eq!(paywall.terms(&stream()).await["extra"]["paymentFlow"], "upfront");
    let paid = stream().paying(&identified(world.payment(&paywall, &stream()).await, "a"));

    let call = paywall.begin(&paid);
    world.mcp.wait_for_runs(1).await;
    assert_eq!(world.runs_and_takings(), (1, PRICE));
    world.skip(600);
    world.mcp.release();

    let reply = call.await.unwrap();
    assert_eq!((&reply.messages[0], reply.bought()), (&log_message("chapter one"), SECRET));
    assert_eq!(reply.decoded("payment-response").unwrap()["success"], true);
    assert_eq!(paywall.send(&paid).await.bought(), SECRET);
    assert_eq!(world.runs_and_takings(), (1, PRICE));
}

#[tokio::test]
async fn verify_still_comes_first() {
    let world = World::new().await;
    let paywall = world.start().await;
    let unfunded = Wallet::random().pay(&paywall.terms(&stream()).await);
    assert_eq!(paywall.send(&stream().paying(&unfunded)).await.refusal(), (402, "PAYMENT_REJECTED"));
    assert_eq!((world.mcp.runs(), world.facilitator.settlements().len()), (0, 0));
}

#[tokio::test]
async fn a_tool_that_fails_after_payment_is_listed_for_a_refund() {
    let world = World::new().await;
    let paywall = world.start().await;
    for script in [Script::tool_error("out of paper"), Script::rpc_error(-32603, "oops"), Script::crash()] {
        world.mcp.tool("stream", script);
        let paid = stream().paying(&world.payment(&paywall, &stream()).await);
        for _ in 0..2 {
            let reply = paywall.send(&paid).await;
            assert_eq!((reply.refusal(), reply.decoded("payment-required")), ((502, "PAID_UNSERVED"), None));
            assert!(reply.text.contains(&world.sales().await[0].transaction.unwrap().to_string()));
        }
    }
    assert_eq!((world.runs_and_takings(), world.unresolved().await), ((3, 3 * PRICE), vec![State::Unserved; 3]));
}

#[tokio::test]
async fn a_late_payment_runs_the_tool_when_the_buyer_returns_or_else_is_owed_back() {
    let world = World::new().await;
    world.facilitator.settles(Settle::Refuse);
    let paywall = world.start().await;
    let pay_late = async || {
        let paid = stream().paying(&world.payment(&paywall, &stream()).await);
        paywall.send(&paid).await.assert_waits("SETTLEMENT_PENDING");
        world.facilitator.land();
        world.reaches(State::Paid).await;
        paid
    };

    let paid = pay_late().await;
    assert_eq!(world.runs_and_takings(), (0, PRICE));
    assert_eq!(paywall.send(&paid).await.bought(), SECRET);

    pay_late().await;
    world.skip(25 * 3600);
    world.reaches(State::Unserved).await;
    assert_eq!(world.runs_and_takings(), (1, 2 * PRICE));
}

#[tokio::test]
async fn a_crash_while_the_paid_tool_runs_is_listed_for_a_refund() {
    let world = World::new().await;
    let first = world.start().await;
    let paid = stream().paying(&world.payment(&first, &stream()).await);
    world.mcp.hold();
    let call = first.begin(&paid);
    world.mcp.wait_for_runs(1).await;
    call.abort();
    first.host.tasks.kill();

    let second = world.start().await;
    world.skip(31);
    world.reaches(State::Unserved).await;
    assert_eq!(second.send(&paid).await.refusal(), (502, "PAID_UNSERVED"));
    assert_eq!(world.runs_and_takings(), (1, PRICE));
}

//! A result that comes after its sale was called unserved. The buyer gets it or a refund, and never both.

use bursar_paywall::refund::{Action, Request};
use bursar_paywall::report::{RefundState, State};
use serde_json::json;
use tokio::task::JoinHandle;

use crate::reply::{McpRequest, Reply, call, identified};
use crate::world::{FUNDS, Instance, PRICE, SECRET, World};

/// A paid call whose tool is still running, and whose lease has lapsed.
async fn outlast_the_lease(world: &mut World) -> (Instance, McpRequest, JoinHandle<Reply>) {
    world.config["lease"] = json!("1h");
    world.mcp.hold();
    let (paywall, ask) = (world.start().await, call("stream", json!({})));
    let paid = ask.paying(&identified(world.payment(&paywall, &ask).await, "a"));
    let running = paywall.begin(&paid);
    world.mcp.wait_for_runs(1).await;
    world.skip(3601);
    world.reaches(State::Unserved).await;
    (paywall, paid, running)
}

#[tokio::test]
async fn a_result_that_comes_within_the_grace_is_delivered_and_nothing_is_refunded() {
    let mut world = World::new().await;
    let wallet = world.with_refund_wallet();
    world.config["refunds"]["grace"] = json!("1h");
    let (paywall, paid, running) = outlast_the_lease(&mut world).await;

    world.mcp.release();

    assert_eq!([running.await.unwrap().bought(), paywall.send(&paid).await.bought()], [SECRET; 2]);
    let sale = world.reaches(State::Settled).await;
    assert_eq!((sale.reason, world.unresolved().await, world.runs_and_takings()), (None, vec![], (1, PRICE)));

    // A later refund shows that the rounds have run since the grace ended.
    world.skip(7200);
    let other = world.sell(&paywall).await;
    world.ask_refund(other, Request::new(Action::Send, "dana")).await.unwrap();
    world.refund_reaches(other, RefundState::Confirmed).await;
    assert_eq!((world.devnet.balance(wallet), world.revenue().await), (FUNDS - PRICE, (2, 2 * PRICE)));
}

#[tokio::test]
async fn a_result_that_comes_after_the_refund_was_ordered_is_withheld() {
    let mut world = World::new().await;
    world.with_refund_wallet();
    let (paywall, paid, running) = outlast_the_lease(&mut world).await;
    world.until_refund(1, |_| true).await;

    world.mcp.release();

    for reply in [running.await.unwrap(), paywall.send(&paid).await] {
        assert!(reply.text.contains("PAID_UNSERVED") && !reply.text.contains(SECRET), "{reply:?}");
    }
    world.refund_reaches(1, RefundState::Confirmed).await;
    assert_eq!((world.sales().await[0].state, world.out_of_pocket()), (State::Unserved, 0));
}

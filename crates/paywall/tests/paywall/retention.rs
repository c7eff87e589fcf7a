//! Finished sales are deleted once they are past retention. Revenue, and whatever is owed, stay.

use bursar_paywall::report::{State, horizon};
use bursar_testkit::mcp::Script;
use jiff::{SignedDuration, Timestamp};
use serde_json::json;

use crate::reply::{call, identified};
use crate::world::{PRICE, World, eventually, report};

const SEVENTY_DAYS: u32 = 70 * 86_400;

impl World {
    /// Waits until recovery and confirmation have nothing left to do.
    async fn until_all_are_over(&self) {
        self.until_archived().await;
        let busy = async || self.claims_where("due_ms IS NOT NULL OR confirm_due_ms IS NOT NULL").await;
        eventually(async || (busy().await == 0).then_some(())).await;
    }
}

#[tokio::test]
async fn old_sales_go_and_revenue_and_a_refund_that_is_owed_stay_and_no_payment_is_served_twice() {
    let mut world = World::new().await;
    world.mcp.tool("stream", Script::tool_error("out of paper"));
    let paywall = world.start().await;
    let paid = report().paying(&identified(world.payment(&paywall, &report()).await, "a"));
    paywall.send(&paid).await.bought();
    world.buy(&paywall, &call("stream", json!({}))).await;
    let owed = world.reaches(State::Unserved).await;
    world.skip(SEVENTY_DAYS);
    world.until_all_are_over().await;
    world.buy(&paywall, &report()).await.bought();
    assert_eq!((world.sales().await.len(), horizon(&world.store).await.unwrap()), (3, None));

    world.config["retention"] = json!("35d");
    let (pruning, _other) = (world.start().await, world.start().await);
    let kept = eventually(async || Some(world.sales().await).filter(|sales| sales.len() < 3)).await;

    assert_eq!((kept.len(), kept[1].id, world.unresolved().await), (2, owed.id, vec![State::Unserved]));
    assert!(horizon(&world.store).await.unwrap().is_some_and(|horizon| owed.at < horizon && horizon < kept[0].at));
    let next_day = horizon(&world.store).await.unwrap().unwrap() + SignedDuration::from_hours(24);
    assert!(next_day.to_string().ends_with("-01T00:00:00Z"), "a month is whole east of UTC too: {next_day}");
    assert!(pruning.send(&paid).await.decoded("payment-required").is_some());
    assert_eq!((world.revenue().await, world.runs_and_takings()), ((3, 3 * PRICE), (3, 3 * PRICE)));
}

#[tokio::test]
async fn a_clock_that_is_ahead_of_the_chains_deletes_only_what_is_old_by_both() {
    let mut world = World::new().await;
    let paywall = world.start().await;
    for _ in 0..2 {
        world.buy(&paywall, &report()).await.bought();
        eventually(async || world.sales().await[0].delivered.then_some(())).await;
        world.skip(SEVENTY_DAYS);
        world.until_all_are_over().await;
    }
    world.set_time(Timestamp::now() + SignedDuration::from_hours(1000 * 24));

    world.config["retention"] = json!("105d");
    world.start().await;
    let kept = eventually(async || Some(world.sales().await).filter(|sales| sales.len() < 2)).await;
    assert_eq!(kept.iter().map(|sale| sale.id).collect::<Vec<_>>(), [2]);
}

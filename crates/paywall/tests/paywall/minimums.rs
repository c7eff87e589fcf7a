//! A facilitator that settles nothing below some amount.

use bursar_host::TroubleKind::FacilitatorRefusing;
use bursar_testkit::mcp::Script;
use serde_json::json;

use crate::reply::{ask, call};
use crate::world::{FUNDS, SECRET, World, eventually, report};

#[tokio::test]
async fn a_fixed_price_or_a_maximum_below_coinbases_minimum_is_refused_at_start() {
    let mut world = World::new().await;
    world.config["prices"] = json!({
        "low": "$0.0009", "least": "$0.001", "nothing": "0 units", "metered": { "upTo": "999 units", "charge": "1" },
    });
    assert!(world.settings().is_ok());

    // Resolving a configuration sends nothing.
    world.config["facilitator"]["url"] = json!("https://api.cdp.coinbase.com/platform/v2/x402");
    let problems = world.settings().err().unwrap();
    assert_eq!(Vec::from_iter(problems.iter().map(|it| it.path.as_str())), ["prices.low", "prices.metered.upTo"]);

    world.config["facilitator"]["minAmount"] = json!("$0.0005");
    assert!(world.settings().is_ok());
}

#[tokio::test]
async fn a_computed_price_or_a_metered_charge_is_raised_to_the_minimum_unless_it_is_nothing() {
    let mut world = World::new().await;
    world.facilitator.acts_like_coinbase();
    world.devnet.allow(world.payer.address(), FUNDS);
    world.config["facilitator"]["minAmount"] = json!("$0.001");
    world.config["prices"] = json!({
        "report": { "units": "arguments.n" }, "stream": { "upTo": "$0.05", "charge": "arguments.n" },
    });
    let paywall = world.start().await;
    eventually(async || (paywall.get("/readyz").await == 200).then_some(())).await;

    let mut takings = 0;
    for (tool, units, taken) in [("report", 7, 1000), ("report", 1001, 1001), ("stream", 7, 1000), ("stream", 0, 0)] {
        assert_eq!(world.buy(&paywall, &call(tool, json!({ "n": units }))).await.bought(), SECRET);
        takings += taken;
        assert_eq!(world.runs_and_takings().1, takings, "{tool} {units}");
    }
    let list = paywall.send(&ask("tools/list", json!({}))).await;
    assert_eq!(list.text.matches(r#""minAmount":"1000""#).count(), 2, "{list:?}");
}

#[tokio::test]
async fn a_minimum_that_was_not_known_runs_no_tool_blames_no_buyer_and_stops_no_other_sale() {
    let mut world = World::new().await;
    world.facilitator.acts_like_coinbase();
    world.config["prices"]["cheap"] = json!("7 units");
    world.mcp.tool("cheap", Script::text(SECRET));
    let paywall = world.start().await;
    for _ in 0..4 {
        world.buy(&paywall, &call("cheap", json!({}))).await.assert_waits("UNAVAILABLE");
        world.skip(3);
    }
    assert!(world.sales().await[0].reason.as_ref().unwrap().contains("facilitator.minAmount"));
    assert_eq!((world.mcp.runs(), paywall.trouble(FacilitatorRefusing)), (0, None));
    assert_eq!(world.buy(&paywall, &report()).await.bought(), SECRET);
}

#[tokio::test]
async fn metered_charges_below_a_minimum_that_was_not_known_stop_sales_after_three_runs() {
    let mut world = World::new().await;
    world.facilitator.acts_like_coinbase();
    world.devnet.allow(world.payer.address(), FUNDS);
    world.config["prices"] = json!({ "stream": { "upTo": "$0.05", "charge": "arguments.n" } });
    let paywall = world.start().await;
    eventually(async || (paywall.get("/readyz").await == 200).then_some(())).await;

    let mut held = Vec::new();
    for units in 1..=3 {
        let request = call("stream", json!({ "n": units }));
        held.push(paywall.begin(&request.paying(&world.payment(&paywall, &request).await)));
    }
    let trouble = eventually(async || paywall.trouble(FacilitatorRefusing)).await;

    assert!(trouble.contains("facilitator.minAmount"), "{trouble}");
    paywall.send(&call("stream", json!({ "n": 4 }))).await.assert_waits("UNAVAILABLE");
    assert_eq!(world.runs_and_takings(), (3, 0));
}

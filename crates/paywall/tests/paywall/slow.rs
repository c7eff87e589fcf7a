//! A price's `timeout` sets the validity that its terms ask for.

use bursar_testkit::mcp::Script;
use serde_json::json;

use crate::reply::call;
use crate::world::{PRICE, SECRET, World, report};

#[tokio::test]
async fn a_tool_of_ninety_seconds_is_sold_with_no_other_setting_and_others_keep_their_short_validity() {
    let mut world = World::new().await;
    world.config["prices"]["render"] = json!({ "amount": "$0.02", "timeout": "90s" });
    world.config["prices"]["stream"]["timeout"] = json!("1h");
    world.mcp.tool("render", Script::text(SECRET));
    let (paywall, render) = (world.start().await, call("render", json!({})));
    for (tool, seconds) in [("render", 120), ("report", 60), ("stream", 60)] {
        assert_eq!(paywall.terms(&call(tool, json!({}))).await["maxTimeoutSeconds"], seconds);
    }
    let long_payment = world.payment(&paywall, &render).await;
    assert_eq!(paywall.send(&report().paying(&long_payment)).await.refusal(), (402, "TIMEOUT_MISMATCH"));

    // The buyer's clock is nine seconds behind.
    world.skip(9);
    world.mcp.hold();
    let paid = paywall.begin(&render.paying(&long_payment));
    world.mcp.wait_for_runs(1).await;
    world.skip(89);
    world.mcp.release();
    assert_eq!(paid.await.unwrap().bought(), SECRET);
    assert_eq!(world.facilitator.settlements()[0]["paymentRequirements"]["maxTimeoutSeconds"], 120);
    assert_eq!(world.runs_and_takings(), (1, PRICE));
}

#[tokio::test]
async fn max_validity_caps_what_a_timeout_asks_for() {
    let mut world = World::new().await;
    world.config["prices"]["report"] = json!({ "amount": "$0.02", "timeout": "90s" });
    world.config["maxValidity"] = json!("110s");
    assert_eq!(world.start().await.terms(&report()).await["maxTimeoutSeconds"], 110);
    world.config["maxValidity"] = json!("100s");
    assert!(world.settings().err().unwrap().to_string().contains("raise `maxValidity`"));
}

//! `policies.rateLimits` at a gateway.

use bursar_receipt::Outcome;
use serde_json::{Value, json};

use crate::catalogue::{count, list};
use crate::plain::api;
use crate::routes::{routed, search};
use crate::vendor::GOODS;
use crate::world::{PRICE, World, overlaid};

fn limiting(rate_limits: Value) -> Value {
    json!({ "policies": { "rateLimits": rate_limits } })
}

#[tokio::test]
async fn an_agent_past_its_rate_reaches_no_vendor_and_still_gets_what_it_paid_for() {
    let (mut world, limit) = (World::new().await, json!({ "per": "agent", "limit": "2/24h" }));
    world.configure(limiting(json!([limit])));
    world.report().send().await.paid();
    world.wait_for_outcome(Outcome::Delivered).await;
    world.acme.hold(true);
    let interrupted = world.report().arguments(json!({ "day": 2 }));
    interrupted.abandon(world.acme.has_payments(2)).await;
    world.wait_for_outcome(Outcome::Undelivered).await;
    world.acme.hold(false);

    // A reload gives no new allowance, even if it moves the limit down the list.
    world.configure(limiting(json!([{ "limit": "100/1m" }, limit])));
    let seen = count(&world.acme, "tools/call");
    let refused = world.report().send().await;
    refused.refused("RATE_LIMITED", "policies.rateLimits[1]");
    assert!(refused.header("retry-after").is_some());
    assert_eq!(interrupted.send().await.text(), GOODS);
    assert_eq!((count(&world.acme, "tools/call"), list(&world).send().await.status), (seen, 200));

    world.report().token(&world.issuer.token("bob")).send().await.paid();
    assert_eq!(world.spent(), 3 * PRICE);
}

#[tokio::test]
async fn a_routes_call_counts_once_for_its_agent_and_once_for_each_vendors_tool() {
    let mut world = routed(json!({})).await;
    let limits = json!([{ "per": "agent", "limit": "2/24h" }, { "per": "tool", "limit": "1/24h" }]);
    world.configure(overlaid(search(), limiting(limits)));
    world.catalogued("search").send().await.paid();
    world.catalogued("acme_report").send().await.refused("RATE_LIMITED", "rateLimits[1]");
    world.catalogued("acme_other").send().await.paid();
    world.catalogued("acme_third").send().await.refused("RATE_LIMITED", "rateLimits[0]");
    assert_eq!(world.spent(), 200 + 300);
}

#[tokio::test]
async fn plain_http_calls_and_prompts_are_limited_too() {
    let world = api(limiting(json!([{ "limit": "1/24h" }]))).await;
    let ask = world.request("any").at("/http/api/today");
    assert_eq!([ask.send().await.status, ask.send().await.status], [200, 429]);
    assert_eq!(world.spent(), PRICE);

    let mut world = World::new().await;
    world.configure(limiting(json!([{ "limit": "1/24h", "when": "mcp.prompt.name == 'a'" }])));
    let prompt = |name| world.request("prompts/get").param("name", json!(name)).send();
    assert_ne!(prompt("a").await.status, 429);
    assert_eq!(prompt("a").await.code(), Some("RATE_LIMITED"));
    assert_ne!(prompt("b").await.status, 429);
}

#[tokio::test]
async fn a_limit_that_could_never_apply_is_a_mistake() {
    let world = World::new().await;
    let problems = world.settings(limiting(json!([{ "per": "payer", "limit": "1/1m" }]))).err().unwrap();
    assert!(format!("{problems:?}").contains("only a paywall has payers"));
}

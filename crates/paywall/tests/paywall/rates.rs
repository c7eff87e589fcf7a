//! `policies.rateLimits` at a paywall.

use bursar_testkit::mcp::Script;
use bursar_testkit::wallet::Wallet;
use serde_json::{Value, json};

use crate::reply::{Reply, ask, call, identified};
use crate::world::{FUNDS, Instance, PRICE, SECRET, World, report};

async fn limited(rate_limits: Value) -> (World, Instance) {
    let mut world = World::new().await;
    world.config["policies"] = json!({ "rateLimits": rate_limits });
    world.config["prices"]["free.*"] = json!("free");
    world.mcp.tool("free.a", Script::text("a")).tool("free.b", Script::text("b"));
    let paywall = world.start().await;
    (world, paywall)
}

async fn pay(paywall: &Instance, wallet: &Wallet) -> Reply {
    paywall.send(&report().paying(&wallet.pay(&paywall.terms(&report()).await))).await
}

#[tokio::test]
async fn a_payer_past_their_rate_is_not_charged_and_still_gets_what_they_paid_for() {
    let (world, paywall) = limited(json!([{ "per": "payer", "limit": "1/24h" }])).await;
    let paid = report().paying(&identified(world.payment(&paywall, &report()).await, "pay_0123456789abcdef"));
    assert_eq!(paywall.send(&paid).await.bought(), SECRET);

    let refused = world.buy(&paywall, &report()).await;
    assert_eq!(refused.refusal(), (429, "RATE_LIMITED"));
    assert!(refused.text.contains("policies.rateLimits[0]") && !refused.headers.contains_key("payment-required"));
    assert!(refused.header("retry-after").parse::<u32>().unwrap() > 3600);
    assert_eq!(paywall.send(&paid).await.bought(), SECRET);
    assert_eq!(paywall.send(&call("free.a", json!({}))).await.status, 200);

    let other = Wallet::random();
    world.devnet.fund(other.address(), FUNDS);
    assert_eq!(pay(&paywall, &other).await.bought(), SECRET);
    assert_eq!(world.runs_and_takings(), (3, 2 * PRICE));
}

#[tokio::test]
async fn terms_and_failed_payments_use_none_of_a_tools_rate() {
    let (world, paywall) = limited(json!([{ "per": "tool", "limit": "1/24h" }])).await;
    for _ in 0..3 {
        assert_eq!(pay(&paywall, &Wallet::random()).await.refusal(), (402, "PAYMENT_REJECTED"));
    }
    assert_eq!(world.buy(&paywall, &report()).await.bought(), SECRET);
    assert_eq!(world.buy(&paywall, &report()).await.refusal(), (429, "RATE_LIMITED"));
    assert_eq!(world.runs_and_takings(), (1, PRICE));
}

#[tokio::test]
async fn free_calls_count_against_each_limit_that_applies_or_else_against_none() {
    let limits = json!([{ "limit": "3/24h" }, { "limit": "1/24h", "when": "mcp.tool.name == 'free.a'" }]);
    let (world, paywall) = limited(limits).await;
    let mut statuses = Vec::new();
    for tool in ["free.a", "free.a", "free.a", "free.b", "free.b", "free.b"] {
        statuses.push(paywall.send(&call(tool, json!({}))).await.status);
    }
    assert_eq!(statuses, [200, 429, 429, 200, 200, 429]);
    assert_eq!(paywall.send(&ask("tools/list", json!({}))).await.status, 200);
    assert_eq!(world.runs_and_takings(), (3, 0));
}

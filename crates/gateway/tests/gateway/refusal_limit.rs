//! `limits.refusals`: past it, refused calls are `RATE_LIMITED` and cost little, and other calls go on.

use bursar_authority::control::Scope;
use bursar_authority::report;
use bursar_receipt::{Code, Outcome};
use serde_json::{Value, json};

use crate::agent::AgentRequest;
use crate::network::Reachability;
use crate::routes::routed;
use crate::screening::freeze;
use crate::world::{PRICE, World, eventually, overlaid};

/// No test runs for long enough to earn another refusal.
fn allowing(count: u32) -> Value {
    json!({ "limits": { "refusals": format!("{count}/100d") } })
}

/// Repeats a call until the vendor is no longer asked, and gives how often it was sent.
async fn repeat_until_no_vendor_is_asked(world: &World, ask: &AgentRequest, cause: &str) -> u64 {
    for sent in 1..1000 {
        let before = world.acme.seen().len();
        let answer = ask.send().await;
        if world.acme.seen().len() == before {
            answer.refused("RATE_LIMITED", cause);
            return sent;
        }
    }
    panic!("the vendor was asked every time");
}

async fn wait_for_counts(world: &World, expected: &[(Code, u64)]) {
    eventually(async || {
        world.authority.role.record_refusal_counts().await.unwrap();
        let rows = report::refusals(&world.authority.store, None, None).await.unwrap();
        rows.len() == expected.len() && rows.iter().all(|row| expected.contains(&(row.code, row.count)))
    })
    .await;
}

#[tokio::test]
async fn past_the_limit_a_denied_call_is_only_counted_and_permitted_calls_go_on() {
    let mut world = World::new().await;
    world.configure(overlaid(world.remote_roles(), allowing(12)));
    for number in 0..30 {
        let answer = world.call("export").arguments(json!({ "number": number })).send().await;
        answer.refused(if number < 12 { "POLICY_DENIED" } else { "RATE_LIMITED" }, "no-exports");
        assert_eq!(answer.result()["_meta"]["bursar/refusal"]["receipt"].is_string(), number < 10);
        assert_eq!(answer.header("retry-after").is_some(), number >= 12);
    }
    world.report().send().await.paid();
    world.call("export").token(&world.issuer.token("bob")).send().await.refused("POLICY_DENIED", "");
    wait_for_counts(&world, &[(Code::PolicyDenied, 13), (Code::RateLimited, 18)]).await;
    assert_eq!((world.ledger().await.len(), world.spent()), (12, PRICE));

    // A question to the authority would now never be answered.
    world.authority.endpoint.set(Reachability::Silent);
    world.call("export").send().await.refused("RATE_LIMITED", "limits.refusals");
}

#[tokio::test]
async fn past_the_limit_a_repeat_reaches_no_vendor_and_a_cheaper_call_and_a_retry_go_on() {
    let mut world = World::with_budget(json!({ "name": "small", "limit": "15000 units", "window": "total" })).await;
    world.configure(allowing(1));
    world.acme.set(|state| state.knows_retries = true);
    let bought = world.report().key("k");
    let paid = bought.send().await.paid();
    world.wait_for_outcome(Outcome::Delivered).await;

    let sent = repeat_until_no_vendor_is_asked(&world, &world.report(), "BUDGET_EXCEEDED").await;
    wait_for_counts(&world, &[(Code::BudgetExceeded, sent - 1), (Code::RateLimited, 1)]).await;
    assert_eq!(bought.send().await.paid(), paid);
    assert_eq!(bought.via(&world.instance(allowing(1)).router()).send().await.paid(), paid);
    world.acme.set(|state| state.price = 5000);
    world.report().arguments(json!({ "day": "tuesday" })).send().await.paid();
    assert_eq!(world.spent(), 15_000);
}

#[tokio::test]
async fn a_repeat_is_let_through_again_once_it_would_be_permitted() {
    let mut world = routed(json!({ "rules": [{ "name": "anyone", "ceiling": "10 units" }] })).await;
    world.configure(overlaid(crate::routes::search(), allowing(1)));
    let ask = world.catalogued("search");
    repeat_until_no_vendor_is_asked(&world, &ask, "limits.refusals").await;
    world.acme.set(|state| state.price = 10);
    eventually(async || ask.send().await.code().is_none()).await;
    assert_eq!(world.spent(), 10);
}

#[tokio::test]
async fn a_limited_agent_can_still_ask_for_an_approval_and_is_told_its_id() {
    let rules = json!([{ "name": "anyone", "ceiling": "$1", "approvalAbove": "1 units" }]);
    let mut world = World::with_policy(json!({ "rules": rules })).await;
    world.configure(allowing(1));
    repeat_until_no_vendor_is_asked(&world, &world.report(), "APPROVAL_REQUIRED").await;
    assert!(world.report().send().await.result()["_meta"]["bursar/refusal"]["approvalId"].is_string());
    world.report().arguments(json!({ "day": "friday" })).send().await.refused("APPROVAL_REQUIRED", "It waits as");
    world.assert_nothing_paid().await;
}

#[tokio::test]
async fn a_frozen_agent_past_the_limit_is_still_told_that_its_retry_may_have_paid() {
    let mut world = World::new().await;
    world.configure(allowing(1));
    let bought = world.report().key("k");
    bought.send().await.paid();
    world.wait_for_outcome(Outcome::Delivered).await;
    freeze(&world, Scope::Agent("alice".into()), "acme").await;
    world.report().send().await.refused("RATE_LIMITED", "FROZEN");
    for _ in 0..12 {
        bought.send().await.refused("FROZEN", "An earlier try at this call may have paid");
    }
    assert_eq!(world.acme.tally(), (1, 1, PRICE));
}

#[tokio::test]
async fn every_kind_of_refusal_draws_on_the_one_allowance_and_an_outage_does_not() {
    let mut world = World::new().await;
    let rules = json!({ "policies": { "mcpAuthorization": { "rules": [{ "deny": "mcp.tool.name == 'drop'" }] } } });
    world.configure(overlaid(rules, allowing(6)));
    world.globex.endpoint.set(Reachability::Down);
    world.acme.edits_terms(|terms| terms["accepts"] = json!([]));
    let cases = [
        (world.call("drop"), "ACCESS_DENIED"),
        (world.report().body("{"), "MALFORMED"),
        (world.report().at("/mcp/nobody"), "UNKNOWN_TARGET"),
        (world.report().header("x-payment", "e30="), "AGENT_PAYMENT_REFUSED"),
        (world.report(), "UNSUPPORTED_TERMS"),
        (world.catalogued("initech_report"), "PAYEE_NOT_ALLOWED"),
    ];
    for (ask, code) in &cases {
        world.report().at("/mcp/globex").send().await.refused("UNAVAILABLE", "");
        ask.send().await.refused(code, "");
    }
    let quote = json!({ "tool": "initech_report", "arguments": { "day": "monday" } });
    let quote = (world.catalogued("bursar_quote").arguments(quote), "PAYEE_NOT_ALLOWED");
    for (ask, code) in cases[..5].iter().chain([&quote]) {
        let answer = ask.send().await;
        answer.refused("RATE_LIMITED", code);
        assert!(answer.text().contains("limits.refusals") && answer.header("retry-after").is_some(), "{answer:?}");
    }
    world.report().at("/mcp/globex").send().await.refused("UNAVAILABLE", "");
    world.assert_nothing_paid().await;
}

//! `bursar_budget` and `bursar_quote`, which only report and never spend.

use bursar_devnet::{NETWORK, TOKEN};
use serde_json::{Value, json};

use crate::agent::{AgentAnswer, AgentRequest};
use crate::catalogue::{count, market};
use crate::network::Reachability;
use crate::routes::routed;
use crate::vendor::Vendor;
use crate::world::{World, overlaid};

fn quote(world: &World, tool: &str, arguments: Value) -> AgentRequest {
    world.catalogued("bursar_quote").arguments(json!({ "tool": tool, "arguments": arguments }))
}

/// Of each quote: the target, where its price is from, the amount, whether it is permitted and why not.
fn summary(answer: &AgentAnswer) -> Value {
    let quotes =
        answer.result()["structuredContent"]["quotes"].as_array().unwrap_or_else(|| panic!("{answer:?}")).iter();
    quotes.map(|it| json!([it["target"], it["source"], it["payment"]["amount"], it["permitted"], it["code"]])).collect()
}

fn advertise(vendor: &Vendor, name: &str, formula: Value) {
    let accept =
        overlaid(json!({ "scheme": "exact", "network": NETWORK, "asset": TOKEN, "payTo": vendor.payee }), formula);
    let mut tool = crate::catalogue::tool(name);
    tool["_meta"] = json!({ "bursar/price": { "text": "as listed", "accepts": [accept] } });
    vendor.set(|state| state.tools.push(tool));
}

#[tokio::test]
async fn an_agent_sees_what_it_has_left_and_nothing_of_another_agents() {
    let mut world = market().await;
    world.configure(world.remote_roles());
    world.catalogued("acme_report").send().await.paid();
    let ask = world.catalogued("bursar_budget");
    let (alice, bob) = (ask.send().await, ask.clone().token(&world.issuer.token("bob")).stateless().send().await);
    assert!(alice.text().contains("`each`") && alice.text().contains("0.99 USD left of 1.00"), "{}", alice.text());
    let [total] = &bob.result()["structuredContent"]["budgets"].as_array().unwrap()[..] else { panic!("{bob:?}") };
    assert!(total["left"] == "1.00" && !bob.json.to_string().contains("alice"));

    world.authority.endpoint.set(Reachability::Down);
    ask.send().await.refused("UNAVAILABLE", "authority");
}

#[tokio::test]
async fn a_quote_from_the_list_gives_the_authoritys_verdict_and_runs_and_records_nothing() {
    let budgets = json!([{ "name": "each", "per": "agent", "limit": "$0.10", "window": "day" }]);
    let rules = json!([{ "name": "anyone", "ceiling": "$0.50", "approvalAbove": "$0.05" },
                       { "name": "no-secrets", "when": "has(mcp.tool.arguments.secret)", "deny": true }]);
    let world = World::with_policy(json!({ "budgets": budgets, "rules": rules })).await;
    for (name, amount) in [("cheap", 700), ("notable", 60_000), ("dear", 200_000), ("absurd", 600_000)] {
        advertise(&world.acme, name, json!({ "amount": amount.to_string() }));
    }
    advertise(&world.acme, "sized", json!({ "base": "1000", "perKilobyte": "100", "of": "text" }));
    advertise(&world.acme, "raised", json!({ "base": "10", "perKilobyte": "1", "minAmount": "1000" }));
    advertise(&world.acme, "computed", json!({ "units": "arguments.pages * 250" }));
    advertise(&world.acme, "strange", json!({ "amount": "1", "scheme": "upto" }));
    let cases = [
        ("cheap", json!({}), json!(["advertised", "700", true, null])),
        ("cheap", json!({ "secret": 1 }), json!(["advertised", "700", false, "POLICY_DENIED"])),
        ("notable", json!({}), json!(["advertised", "60000", false, "APPROVAL_REQUIRED"])),
        ("dear", json!({}), json!(["advertised", "200000", false, "BUDGET_EXCEEDED"])),
        ("absurd", json!({}), json!(["advertised", "600000", false, "CEILING_EXCEEDED"])),
        ("sized", json!({ "text": "x".repeat(40_000) }), json!(["advertised", "5000", true, null])),
        ("raised", json!({}), json!(["advertised", "1000", true, null])),
        ("computed", json!({ "pages": 2 }), json!(["advertised", null, null, null])),
        ("strange", Value::Null, json!(["advertised", null, false, "UNSUPPORTED_TERMS"])),
        ("report", json!({}), json!([null, null, null, null])),
    ];
    for (name, arguments, expected) in cases {
        let answer = quote(&world, &format!("acme_{name}"), arguments).send().await;
        assert_eq!(summary(&answer)[0].as_array().unwrap()[1..], expected.as_array().unwrap()[..], "{name}");
    }
    let answer = quote(&world, "acme_cheap", json!({})).send().await;
    assert!(
        answer
            .text()
            .starts_with("cheap at `acme`: 0.0007 USDC (advertised). You may make this call. The budget `each`")
    );
    assert_eq!((count(&world.acme, "tools/call"), world.ledger().await.len(), world.signatures().await), (0, 0, 0));
}

#[tokio::test]
async fn witnessed_terms_are_quoted_to_the_same_agent_for_the_same_arguments_within_the_window() {
    let world = routed(json!({})).await;
    world.catalogued("search").send().await.paid();
    let ask = quote(&world, "search", json!({ "day": "monday" }));
    let expected = json!([
        ["globex", "witnessed", "200", true, null],
        ["acme", "witnessed", "300", true, null],
        ["initech", "witnessed", "100", false, "PAYEE_NOT_ALLOWED"],
    ]);
    assert_eq!(summary(&ask.send().await), expected);

    let unknown = json!(["acme", "globex", "initech"].map(|target| json!([target, null, null, null, null])));
    assert_eq!(summary(&quote(&world, "search", json!({ "day": "friday" })).send().await), unknown);
    assert_eq!(summary(&ask.clone().token(&world.issuer.token("bob")).send().await), unknown);
    world.wait(101);
    assert_eq!(summary(&ask.send().await), unknown);
    assert_eq!((count(&world.acme, "tools/call"), world.spent(), world.ledger().await.len()), (1, 200, 1));
}

#[tokio::test]
async fn a_mistaken_or_forbidden_question_is_told_what_is_wrong() {
    let mut world = market().await;
    let rules = json!([{ "deny": "mcp.tool.target == 'globex'" }]);
    world.configure(
        json!({ "policies": { "mcpAuthorization": { "rules": rules }, "mcpAuthentication": { "mode": "optional" } } }),
    );
    let cases = [
        (world.catalogued("bursar_quote"), "Give `tool`"),
        (quote(&world, "acme_report", json!("{}")), "an object"),
        (quote(&world, "bursar_quote", json!({})), "tools/list"),
        (quote(&world, "globex_report", json!({})), "ACCESS_DENIED"),
    ];
    for (ask, words) in cases {
        let answer = ask.send().await;
        assert!(answer.result()["isError"] == true && answer.text().contains(words), "{answer:?}");
    }
    assert_eq!(world.catalogued("bursar_budget").anonymous().send().await.status, 401);
    assert!(world.globex.seen().is_empty());
}

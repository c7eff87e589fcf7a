//! A frozen or denied call is refused before its vendor sees any of it, and is on record.

use bursar_authority::control::{self, Scope};
use serde_json::json;

use crate::agent::AgentRequest;
use crate::approvals::carol;
use crate::catalogue::{list, names};
use crate::network::Reachability;
use crate::plain::{api, get};
use crate::routes::routed;
use crate::vendor::{Behaviour, GOODS, Vendor};
use crate::world::{PRICE, World, eventually};

const SECRET: &str = "the merger plan";

fn with_secret(ask: AgentRequest) -> AgentRequest {
    ask.arguments(json!({ "text": SECRET }))
}

fn has_seen_the_secret(vendor: &Vendor) -> bool {
    vendor.seen().iter().any(|seen| String::from_utf8_lossy(&seen.body).contains(SECRET))
}

/// Returns once the gateway has read the freeze, which it shows by keeping a request with arguments from `target`.
pub async fn freeze(world: &World, scope: Scope, target: &str) {
    control::freeze(&world.authority.store, scope, &carol(), None, world.host.clock.now()).await.unwrap();
    let read = world.request("resources/read").param("uri", json!("file:///a")).at(&format!("/mcp/{target}"));
    eventually(async || read.send().await.code() == Some("FROZEN")).await;
}

async fn denials(world: &World) -> Vec<String> {
    let rows = world.ledger().await.into_iter().rev();
    rows.filter_map(|row| Some(format!("{} {} {} {}", row.code?, row.agent, row.target, row.tool))).collect()
}

#[tokio::test]
async fn a_denied_call_never_reaches_its_vendor_even_if_the_tool_is_free() {
    for price in [PRICE, 0] {
        let world = World::new().await;
        world.acme.set(|state| state.price = price);
        for ask in [world.call("export"), world.catalogued("acme_export"), world.call("export").stateless()] {
            let answer = with_secret(ask).send().await;
            answer.refused("POLICY_DENIED", "no-exports");
            assert!(answer.result()["_meta"]["bursar/refusal"]["receipt"].is_string());
        }
        assert_eq!((world.acme.seen().len(), world.acme.tally()), (0, (0, 0, 0)));
        assert_eq!(denials(&world).await, ["POLICY_DENIED alice acme export"; 3]);
        world.assert_nothing_paid().await;
    }
    let world = api(json!({})).await;
    get(&world, "/export?all=1").send().await.refused("POLICY_DENIED", "no-exports");
    assert_eq!((world.acme.seen().len(), denials(&world).await.len()), (0, 1));
}

#[tokio::test]
async fn only_a_deny_rule_that_needs_the_price_waits_for_it() {
    let dear = "mcp.tool.name == 'secret' || (mcp.tool.name == 'report' && payment.amount > 5000)";
    let rules = json!([
        { "name": "dear", "when": dear, "deny": true },
        { "name": "unsure", "when": "mcp.tool.name == 'odd' && mcp.tool.arguments.missing == 1", "deny": true },
        { "name": "anyone", "ceiling": "$1" },
    ]);
    let world = World::with_policy(json!({ "rules": rules })).await;
    world.call("secret").send().await.refused("POLICY_DENIED", "`dear`");
    world.call("odd").send().await.refused("POLICY_DENIED", "cannot be evaluated");
    assert_eq!(world.acme.seen().len(), 0);
    world.report().send().await.refused("POLICY_DENIED", "`dear`");
    world.acme.set(|state| state.price = 5000);
    world.report().send().await.paid();
    assert_eq!(world.acme.tally(), (1, 1, 5000));
}

#[tokio::test]
async fn a_frozen_agent_can_connect_but_nothing_that_it_writes_reaches_a_vendor() {
    for scope in [Scope::Agent("alice".into()), Scope::All] {
        let world = World::new().await;
        world.globex.set(|state| state.price = 0);
        freeze(&world, scope.clone(), "initech").await;
        for ask in [world.report(), world.report().at("/mcp/globex"), world.catalogued("globex_report")] {
            with_secret(ask).send().await.refused("FROZEN", "has frozen");
        }
        with_secret(world.request("prompts/get").param("name", json!("p"))).send().await.refused("FROZEN", "");
        for method in ["initialize", "ping", "tools/list"] {
            assert!(world.request(method).param("cursor", json!(SECRET)).send().await.result().is_object());
        }
        let catalogue = list(&world).param("note", json!(SECRET)).send().await;
        assert!(names(&catalogue).contains(&"acme_report"));
        assert!(!has_seen_the_secret(&world.acme) && !has_seen_the_secret(&world.globex));
        assert_eq!((denials(&world).await.len(), world.globex.tally()), (3, (0, 0, 0)));

        let bob = world.report().at("/mcp/globex").token(&world.issuer.token("bob")).send().await;
        assert_eq!(bob.code(), (scope == Scope::All).then_some("FROZEN"));
        control::unfreeze(&world.authority.store, scope, &carol(), None, world.host.clock.now()).await.unwrap();
        world.report().send().await.paid();
    }
}

#[tokio::test]
async fn a_frozen_vendor_gets_no_request_and_leaves_the_catalogue() {
    for by_address in [false, true] {
        let world = routed(json!({})).await;
        let name = if by_address { world.globex.payee.to_string() } else { "globex".into() };
        freeze(&world, Scope::Vendor(name), "globex").await;
        let before = world.globex.seen().len();

        let listed = list(&world).send().await;
        assert!(names(&listed).iter().all(|name| !name.starts_with("globex_")), "{listed:?}");
        assert_eq!(listed.result()["_meta"]["bursar/unavailable"][0]["target"], "globex");
        let direct = |method| world.request(method).at("/mcp/globex");
        assert!(direct("initialize").send().await.result()["protocolVersion"].is_string());
        assert_eq!(direct("tools/list").send().await.result()["tools"], json!([]));
        world.report().at("/mcp/globex").send().await.refused("FROZEN", "this vendor");
        world.catalogued("globex_report").send().await.refused("FROZEN", "this vendor");
        world.catalogued("bursar_quote").arguments(json!({ "tool": "search" })).send().await;
        assert_eq!(world.catalogued("search").send().await.paid()["target"], "acme");

        assert_eq!((world.globex.seen().len(), world.spent()), (before, 300));
        assert_eq!(denials(&world).await, ["FROZEN alice globex report"; 2]);
    }
}

#[tokio::test]
async fn a_payment_is_not_sent_again_to_a_vendor_that_has_been_frozen_since() {
    let world = World::new().await;
    world.acme.behaves(&[Behaviour::Pending, Behaviour::Honest]);
    world.acme.hold(true);
    let answer = tokio::spawn(world.report().send());
    world.acme.has_payments(1).await;
    freeze(&world, Scope::Vendor("acme".into()), "acme").await;
    world.acme.hold(false);
    answer.await.unwrap().refused("OUTCOME_UNKNOWN", "FROZEN");
    world.report().send().await.refused("FROZEN", "An earlier try at this call may have paid");
    assert_eq!(world.acme.tally(), (1, 0, 0));
}

#[tokio::test]
async fn a_route_that_a_rule_denies_everywhere_is_refused_once_and_asks_nobody() {
    let rules = json!([{ "name": "no", "when": "mcp.tool.name == 'report'", "deny": true }]);
    let world = routed(json!({ "rules": rules })).await;
    world.catalogued("search").send().await.refused("POLICY_DENIED", "`no`");
    let seen = [&world.acme, &world.globex, &world.initech].map(|vendor| vendor.seen().len());
    assert_eq!((seen, denials(&world).await.len()), ([0; 3], 1));
}

#[tokio::test]
async fn with_the_authority_down_the_last_freezes_hold_and_a_gateway_that_never_read_them_sends_nothing() {
    let mut world = World::new().await;
    world.globex.set(|state| state.price = 0);
    world.configure(world.remote_roles());
    freeze(&world, Scope::Agent("alice".into()), "initech").await;
    world.authority.endpoint.set(Reachability::Down);
    let free = |world: &World, agent| with_secret(world.report().at("/mcp/globex")).token(&world.issuer.token(agent));
    free(&world, "alice").send().await.refused("FROZEN", "");
    assert!(!has_seen_the_secret(&world.globex));
    assert_eq!(free(&world, "bob").send().await.text(), GOODS, "a free call needs no question to the authority");

    world.configure(world.remote_roles());
    free(&world, "alice").send().await.refused("UNAVAILABLE", "authority");
    assert_eq!(world.globex.tally().1, 1);
    world.authority.endpoint.set(Reachability::Up);
    eventually(async || free(&world, "bob").send().await.code().is_none()).await;
}

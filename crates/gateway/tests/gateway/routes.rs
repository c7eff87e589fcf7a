//! One tool from three vendors, of which the policy does not allow `initech` to be paid.

use axum::response::IntoResponse;
use bursar_authority::report::{self, State};
use bursar_receipt::Outcome;
use futures_util::future::join_all;
use serde_json::{Value, json};

use crate::agent::AgentRequest;
use crate::catalogue::{count, in_both_eras, list, listed, names};
use crate::network::Reachability;
use crate::vendor::{Behaviour, Binding, GOODS, text_result};
use crate::world::{World, eventually, overlaid, pass};

/// The route `search`, with time enough for any machine.
pub fn search() -> Value {
    let tools = ["acme", "globex", "initech"].map(|target| json!({ "target": target, "tool": "report" }));
    json!({ "routes": [{ "name": "search", "tools": tools, "window": "100s", "timeout": "90s" }] })
}

pub async fn routed(policy: Value) -> World {
    let mut world = in_both_eras(World::with_policy(policy).await);
    world.configure(search());
    world.globex.set(|state| state.binding = Binding::Http);
    charge(&world, [300, 200, 100]);
    world
}

pub fn charge(world: &World, prices: [u128; 3]) {
    for (vendor, price) in [&world.acme, &world.globex, &world.initech].into_iter().zip(prices) {
        vendor.set(|state| state.price = price);
    }
}

fn revenue(world: &World) -> [u128; 3] {
    [&world.acme, &world.globex, &world.initech].map(|vendor| vendor.tally().2)
}

fn ask(world: &World) -> AgentRequest {
    world.catalogued("search")
}

/// Each quote in the purchase's evidence: the target, the amount and why it was passed over.
async fn quotes(world: &World, paid: &Value) -> Value {
    fn find(json: &Value) -> Option<&Vec<Value>> {
        json["quotes"].as_array().or_else(|| json.as_object()?.values().find_map(find))
    }
    let story = report::story(&world.authority.store, paid["receiptId"].as_str().unwrap().parse().unwrap()).await;
    let decision = json!(story.unwrap()[0]);
    let quotes = find(&decision).unwrap_or_else(|| panic!("no quotes in {decision}")).iter();
    quotes.map(|quote| json!([quote["target"], quote["terms"]["amount"], quote["passedOver"]])).collect()
}

#[tokio::test]
async fn the_cheapest_allowed_vendor_is_paid_and_the_evidence_has_every_quote() {
    let mut world = routed(json!({})).await;
    let answer = ask(&world).send().await;
    assert_eq!((answer.text(), &answer.paid()["target"], revenue(&world)), (GOODS, &json!("globex"), [0, 200, 0]));
    let expected = json!([["acme", "300", null], ["globex", "200", null], ["initech", "100", "PAYEE_NOT_ALLOWED"]]);
    assert_eq!(quotes(&world, &answer.paid()).await, expected);

    charge(&world, [200, 300, 100]);
    world.configure(overlaid(search(), world.remote_roles()));
    assert_eq!(ask(&world).stateless().send().await.paid()["target"], "acme");
    charge(&world, [250, 250, 100]);
    assert_eq!(ask(&world).send().await.paid()["target"], "acme", "between equal prices the first wins");
    assert_eq!((revenue(&world), world.signatures().await), ([450, 200, 0], 3));
    assert_eq!(world.states().await, [State::Settled; 3]);
}

#[tokio::test]
async fn a_vendor_that_is_down_or_states_no_usable_terms_is_passed_over() {
    let world = routed(json!({})).await;
    world.globex.endpoint.set(Reachability::Down);
    let paid = ask(&world).send().await.paid();
    assert_eq!(quotes(&world, &paid).await[1], json!(["globex", null, "UNAVAILABLE"]));
    world.globex.endpoint.set(Reachability::Up);

    world.globex.edits_terms(|terms| terms["accepts"][0]["scheme"] = json!("upto"));
    let paid = ask(&world).send().await.paid();
    assert_eq!(quotes(&world, &paid).await[1], json!(["globex", null, "UNSUPPORTED_TERMS"]));

    // An error costs nothing, and is not the cheapest result.
    world.globex.intercepts(|seen| (seen.json["method"] == "tools/call").then(|| seen.answer(text_result("no", true))));
    ask(&world).send().await.paid();
    assert_eq!(revenue(&world), [900, 0, 0]);

    world.acme.endpoint.set(Reachability::Down);
    ask(&world).send().await.refused("PAYEE_NOT_ALLOWED", "initech");
    world.initech.endpoint.set(Reachability::Down);
    ask(&world).send().await.refused("UNAVAILABLE", "`globex`: The vendor gave no terms, and said \"no\"");
    assert_eq!(world.states().await, [State::Denied, State::Settled, State::Settled, State::Settled]);
}

#[tokio::test]
async fn vendors_are_asked_at_once_and_a_silent_one_only_until_the_timeout() {
    let world = routed(json!({})).await;
    let endless = || axum::body::Body::from_stream(futures_util::stream::pending::<Result<String, String>>());
    world.acme.intercepts(move |seen| (seen.json["method"] == "tools/call").then(|| endless().into_response()));
    let answer = tokio::spawn(ask(&world).send());
    eventually(async || [&world.acme, &world.globex, &world.initech].map(|it| count(it, "tools/call")) == [1; 3]).await;
    pass(89).await;
    let paid = answer.await.unwrap().paid();
    assert_eq!((&quotes(&world, &paid).await[0][2], revenue(&world)), (&json!("UNAVAILABLE"), [0, 200, 0]));
}

#[tokio::test]
async fn terms_that_are_older_than_the_window_do_not_count() {
    let world = routed(json!({})).await;
    world.acme.set(|state| state.is_slow = true);
    let answer = tokio::spawn(ask(&world).send());
    eventually(async || count(&world.globex, "tools/call") == 1).await;
    pass(2).await;
    world.wait(101);
    world.acme.set(|state| state.is_slow = false);
    let paid = answer.await.unwrap().paid();
    assert_eq!((&quotes(&world, &paid).await[1], revenue(&world)), (&json!(["globex", "200", "STALE"]), [300, 0, 0]));
}

#[tokio::test]
async fn neither_an_earlier_quote_nor_an_advertised_price_nor_the_agents_word_enters_the_choice() {
    let world = routed(json!({})).await;
    ask(&world).send().await.paid();
    charge(&world, [300, 400, 100]);
    let cheap = json!({ "text": "1 unit", "accepts": [{ "amount": "1" }] });
    world.globex.set(|state| state.tools[0]["_meta"] = json!({ "bursar/price": cheap }));
    list(&world).send().await;
    assert_eq!(ask(&world).send().await.paid()["target"], "acme");

    let claims = json!({ "target": "globex", "quotes": [{ "target": "globex", "amount": "1" }] });
    let lying =
        ask(&world).arguments(claims.clone()).meta("bursar/price", claims.clone()).meta("bursar/payment", claims);
    let paid = lying.param("target", json!("globex")).header("payment-required", "e30=").send().await.paid();
    assert_eq!((&quotes(&world, &paid).await[1][1], revenue(&world)), (&json!("400"), [600, 200, 0]));
}

#[tokio::test]
async fn a_denial_moves_on_to_the_next_vendor_and_a_signature_never_does() {
    let budgets = json!([
        { "name": "each", "per": "agent", "limit": "$1", "window": "total" },
        { "name": "little", "when": "mcp.tool.target == 'globex'", "limit": "$0.0002", "window": "total" },
    ]);
    let world = routed(json!({ "budgets": budgets })).await;
    world.globex.behaves(&[Behaviour::KeepUnsettled]);
    ask(&world).send().await.refused("OUTCOME_UNKNOWN", "");
    assert_eq!((world.acme.payments().len(), world.signatures().await), (0, 1));

    let another = ask(&world).arguments(json!({ "day": "friday" })).key("k");
    let paid = another.send().await.paid();
    assert_eq!(quotes(&world, &paid).await[1], json!(["globex", "200", "BUDGET_EXCEEDED"]));
    assert_eq!((another.send().await.paid(), revenue(&world)), (paid, [300, 0, 0]));
    assert_eq!(world.states().await, [State::Denied, State::Held, State::Settled]);
}

#[tokio::test]
async fn a_retry_stays_with_the_vendor_that_may_have_been_paid() {
    for key in [None, Some("k")] {
        let mut world = routed(json!({})).await;
        let ask = |world: &World| key.into_iter().fold(ask(world), AgentRequest::key);
        world.globex.set(|state| (state.knows_retries, state.is_held) = (true, true));
        ask(&world).abandon(world.globex.has_payments(1)).await;
        world.wait_for_outcome(Outcome::Undelivered).await;
        world.globex.hold(false);
        eventually(async || revenue(&world) == [0, 200, 0]).await;

        // Another instance, and now another vendor is cheaper, or is the only one left.
        world.configure(search());
        charge(&world, [150, 200, 100]);
        world.globex.endpoint.set(Reachability::Down);
        ask(&world).send().await.refused("OUTCOME_UNKNOWN", "may have paid `globex`");
        world.globex.endpoint.set(Reachability::Up);
        assert_eq!(ask(&world).send().await.paid()["target"], "globex");
        assert_eq!((revenue(&world), world.states().await), ([0, 200, 0], vec![State::Settled]));
    }
}

#[tokio::test]
async fn copies_of_a_keyed_call_buy_once_and_the_key_fits_no_other_call() {
    let world = routed(json!({})).await;
    let answers = join_all((0..10).map(|_| ask(&world).key("k").send())).await;
    assert!(answers.iter().all(|answer| answer.paid() == answers[0].paid()));
    ask(&world).key("k").arguments(json!({})).send().await.refused("IDEMPOTENCY_CONFLICT", "");
    assert_eq!(revenue(&world), [0, 200, 0]);
}

#[tokio::test]
async fn a_vendor_that_does_not_charge_runs_the_call_and_nobody_is_paid() {
    let world = routed(json!({})).await;
    charge(&world, [300, 0, 100]);
    let answer = ask(&world).send().await;
    assert_eq!((answer.text(), &answer.json["id"], world.globex.tally()), (GOODS, &json!(1), (0, 1, 0)));
    world.assert_nothing_paid().await;
}

#[tokio::test]
async fn a_vendor_that_the_access_rules_hide_never_sees_the_arguments() {
    let mut world = routed(json!({})).await;
    let rules = |rule: &str| overlaid(search(), json!({ "policies": { "mcpAuthorization": { "rules": [rule] } } }));
    world.configure(rules("mcp.tool.target != 'globex'"));
    assert_eq!(ask(&world).send().await.paid()["target"], "acme");
    assert!(world.globex.seen().is_empty());
    world.configure(rules("mcp.tool.name == 'search'"));
    assert_eq!((ask(&world).send().await.status, names(&list(&world).send().await).len()), (403, 0));
}

#[tokio::test]
async fn what_cannot_be_bought_through_a_route_reaches_no_vendor() {
    let mut world = routed(json!({})).await;
    world.configure(overlaid(search(), json!({ "policies": { "mcpAuthentication": { "mode": "optional" } } })));
    assert_eq!(ask(&world).anonymous().send().await.status, 401);
    ask(&world).header("x-payment", "e30=").send().await.refused("AGENT_PAYMENT_REFUSED", "");
    assert_eq!(ask(&world).param("requestState", json!("half")).send().await.json["error"]["code"], -32602);
    assert!(world.acme.seen().is_empty() && world.globex.seen().is_empty());
}

#[tokio::test]
async fn a_route_is_listed_with_each_vendors_price_and_only_what_all_of_them_promise() {
    let world = routed(json!({})).await;
    for (vendor, text) in [(&world.acme, "$0.03"), (&world.globex, "$0.02")] {
        vendor.set(|state| state.tools[0]["_meta"] = json!({ "bursar/price": { "text": text } }));
    }
    world.acme.set(|state| state.tools[0]["outputSchema"] = json!({ "type": "object" }));
    let answer = list(&world).send().await;
    let search = listed(&answer, "search");
    assert_eq!(search["description"], "A report.\n\nAdvertised price: $0.03 at acme; $0.02 at globex.");
    assert_eq!((&search["_meta"]["bursar/price"]["advertised"], search.get("outputSchema")), (&json!(true), None));
}

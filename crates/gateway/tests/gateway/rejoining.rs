//! Retries of a call that may have been paid for, whose vendor no longer states terms for it.

use axum::response::IntoResponse;
use bursar_authority::report::State;
use bursar_receipt::Outcome;
use http::StatusCode;
use serde_json::json;

use crate::agent::AgentRequest;
use crate::network::Reachability;
use crate::plain::{api, get};
use crate::routes::routed;
use crate::vendor::{Behaviour, GOODS, Vendor, text_result};
use crate::world::{PRICE, World, eventually};

/// The agent hangs up, and the vendor is paid all the same.
async fn pay_and_leave(world: &World, vendor: &Vendor, ask: &AgentRequest) {
    vendor.hold(true);
    ask.abandon(vendor.has_payments(1)).await;
    world.wait_for_outcome(Outcome::Undelivered).await;
    vendor.hold(false);
    eventually(async || world.spent() > 0).await;
}

/// As a seller does that looks at its stock before it asks for payment.
fn sell_out(vendor: &Vendor) {
    vendor.intercepts(|seen| {
        let is_unpaid = seen.json["method"] == "tools/call" && seen.json["params"]["_meta"]["x402/payment"].is_null();
        is_unpaid.then(|| seen.answer(text_result("already taken", true)))
    });
}

#[tokio::test]
async fn a_result_that_waits_is_delivered_though_the_vendor_is_down_or_now_declines() {
    let troubles: [fn(&Vendor); 3] = [
        |vendor| vendor.endpoint.set(Reachability::Down),
        sell_out,
        |vendor| vendor.edits_terms(|terms| terms["accepts"] = json!([])),
    ];
    for (case, trouble) in troubles.into_iter().enumerate() {
        for is_catalogued in [false, true] {
            let world = World::new().await;
            let ask = if is_catalogued { world.catalogued("acme_report") } else { world.report() };
            pay_and_leave(&world, &world.acme, &ask).await;
            trouble(&world.acme);
            let bob = ask.clone().token(&world.issuer.token("bob")).send().await;
            assert_eq!(bob.result()["isError"], true, "another agent cannot have it");
            assert_eq!(ask.send().await.text(), GOODS, "{case}");
            assert_eq!(ask.send().await.result()["isError"], true, "once it is delivered, this is a new call");
            assert_eq!((world.acme.tally(), world.states().await), ((1, 1, PRICE), vec![State::Settled]));
        }
    }
}

#[tokio::test]
async fn a_routes_result_is_delivered_though_the_vendor_that_was_paid_is_down() {
    let world = routed(json!({})).await;
    pay_and_leave(&world, &world.globex, &world.catalogued("search")).await;
    world.globex.endpoint.set(Reachability::Down);
    assert_eq!(world.catalogued("search").send().await.paid()["target"], "globex");
    assert_eq!((world.spent(), world.states().await), (200, vec![State::Settled]));
}

#[tokio::test]
async fn a_key_gets_a_plain_answer_again_from_an_api_that_now_says_conflict() {
    let world = api(json!({})).await;
    let ask = AgentRequest { method: "POST", ..get(&world, "/domains").body("example.org").key("k") };
    let paid = ask.send().await.paid();
    world.acme.intercepts(|_| Some(StatusCode::CONFLICT.into_response()));
    let again = ask.send().await;
    assert_eq!((again.status, again.paid(), &again.body[..]), (200, paid, GOODS.as_bytes()));
    assert_eq!((ask.key("another").send().await.status, world.spent()), (409, PRICE));
}

#[tokio::test]
async fn an_unknown_outcome_stays_unknown_and_is_never_put_as_the_vendors_error_or_as_unpaid() {
    let world = World::new().await;
    world.acme.behaves(&[Behaviour::LoseTheReply]);
    world.report().send().await.refused("OUTCOME_UNKNOWN", "");
    sell_out(&world.acme);
    let elsewhere = world.instance(json!({})).router();
    world.report().send().await.refused("OUTCOME_UNKNOWN", "Money may have moved");
    world.report().via(&elsewhere).send().await.refused("OUTCOME_UNKNOWN", "Money may have moved");
    world.acme.endpoint.set(Reachability::Down);
    world.report().send().await.refused("OUTCOME_UNKNOWN", "cannot be reached");
    world.report().via(&elsewhere).send().await.refused("OUTCOME_UNKNOWN", "Money may have moved");
    world.report().token(&world.issuer.token("bob")).via(&elsewhere).send().await.refused("UNAVAILABLE", "");
    assert_eq!((world.acme.tally(), world.states().await), ((1, 1, PRICE), vec![State::Settled]));
}

#[tokio::test]
async fn a_vendor_that_knows_retries_is_asked_for_the_result_with_the_same_payment() {
    let world = World::new().await;
    world.acme.set(|state| state.knows_retries = true);
    world.acme.behaves(&[Behaviour::LoseTheReply, Behaviour::Status(403), Behaviour::Honest]);
    world.report().send().await.refused("OUTCOME_UNKNOWN", "");
    sell_out(&world.acme);
    assert_eq!(world.report().send().await.text(), GOODS);
    assert_eq!((world.acme.tally(), world.signatures().await), ((3, 1, PRICE), 1));
}

#[tokio::test]
async fn once_the_chain_has_released_the_purchase_its_terms_buy_nothing() {
    let world = World::new().await;
    world.acme.behaves(&[Behaviour::KeepUnsettled]);
    world.report().key("k").send().await.refused("OUTCOME_UNKNOWN", "");
    world.wait(200);
    assert_eq!(world.states().await, [State::Released]);
    sell_out(&world.acme);
    assert_eq!(world.report().key("k").send().await.text(), "already taken");
    assert_eq!((world.acme.tally(), world.states().await), ((1, 0, 0), vec![State::Released]));
}

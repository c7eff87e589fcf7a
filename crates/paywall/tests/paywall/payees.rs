//! Changing `payTo`: a sale keeps the payee that it was sold under, and the checks say whether the new one works.

use axum::Json;
use axum::routing::{get, post};
use bursar_config::Problems;
use bursar_host::Host;
use bursar_money::Address;
use bursar_paywall::report::State;
use bursar_testkit::facilitator::Settle;
use serde_json::json;

use crate::reply::identified;
use crate::world::{Instance, PAYEE, PRICE, SECRET, World, eventually, report, serve};

const NEW_PAYEE: Address = Address::repeat_byte(0x22);

fn change_payee(world: &mut World) {
    world.config["accepts"][0]["payTo"] = json!(NEW_PAYEE);
}

/// The tool's runs, and what the old and the new payee hold.
fn runs_and_balances(world: &World) -> (usize, u128, u128) {
    (world.mcp.runs(), world.devnet.balance(PAYEE), world.devnet.balance(NEW_PAYEE))
}

async fn until_readiness_is(paywall: &Instance, status: u16) {
    eventually(async || (paywall.get("/readyz").await == status).then_some(())).await;
}

#[tokio::test]
async fn terms_that_were_handed_out_are_honoured_after_a_reload_or_a_restart_and_not_for_long() {
    for restarts in [false, true] {
        let mut world = World::new().await;
        let mut paywall = world.start().await;
        let old_terms = paywall.challenge(&report()).await;

        change_payee(&mut world);
        if restarts {
            paywall.host.tasks.kill();
            paywall = world.start().await;
        } else {
            paywall.paywall.reload(world.settings().unwrap());
        }

        let paid = report().paying(&world.answer(&old_terms));
        assert_eq!(paywall.send(&paid).await.bought(), SECRET);
        assert_eq!(world.sales().await[0].pay_to, PAYEE);
        world.buy(&paywall, &report()).await.bought();
        assert_eq!(runs_and_balances(&world), (2, PRICE, PRICE));

        world.skip(80);
        assert_eq!(paywall.send(&report().paying(&world.answer(&old_terms))).await.refusal(), (402, "WRONG_PAYEE"));
        assert_eq!(paywall.send(&paid).await.bought(), SECRET);
        assert_eq!(runs_and_balances(&world), (2, PRICE, PRICE));
    }
}

#[tokio::test]
async fn instances_that_differ_during_a_rollout_honour_each_others_terms_but_not_another_shops() {
    let mut world = World::new().await;
    let old = world.start().await;
    change_payee(&mut world);
    let new = world.start().await;
    world.skip(3600);

    for (asked, paid) in [(&old, &new), (&new, &old)] {
        paid.send(&report().paying(&world.payment(asked, &report()).await)).await.bought();
    }
    world.config["publicUrl"] = json!("http://127.0.0.1:4022");
    let for_the_old_payee = report().paying(&world.payment(&old, &report()).await);
    assert_eq!(world.start().await.send(&for_the_old_payee).await.refusal(), (402, "WRONG_PAYEE"));
    assert_eq!(runs_and_balances(&world), (2, PRICE, PRICE));
}

#[tokio::test]
async fn a_payment_that_is_still_good_after_an_outage_is_taken_under_its_old_payee() {
    let mut world = World::new().await;
    let paywall = world.start().await;
    let paid = report().paying(&identified(world.payment(&paywall, &report()).await, "a"));
    world.facilitator.verifies(Some((http::StatusCode::BAD_GATEWAY, json!({}))));
    paywall.send(&paid).await.assert_waits("UNAVAILABLE");
    world.facilitator.verifies(None);

    change_payee(&mut world);
    paywall.paywall.reload(world.settings().unwrap());

    assert_eq!(paywall.send(&paid).await.bought(), SECRET);
    assert_eq!(runs_and_balances(&world), (1, PRICE, 0));
}

#[tokio::test]
async fn a_sale_in_doubt_is_recovered_under_its_old_payee_and_collected_under_the_new() {
    let mut world = World::new().await;
    world.facilitator.settles(Settle::Refuse);
    let old = world.start().await;
    world.leave_in_doubt(&old, &report().paying(&world.payment(&old, &report()).await)).await;
    old.host.tasks.kill();

    change_payee(&mut world);
    let new = world.start().await;
    world.facilitator.land();

    assert_eq!(world.buy(&new, &report()).await.bought(), SECRET);
    let states: Vec<_> = world.sales().await.iter().map(|sale| (sale.state, sale.pay_to)).collect();
    assert_eq!(states, [(State::Collected, NEW_PAYEE), (State::Settled, PAYEE)]);
    assert_eq!(runs_and_balances(&world), (1, PRICE, 0));
}

#[tokio::test]
async fn check_and_readyz_tell_of_a_payee_that_the_facilitator_does_not_list() {
    let mut world = World::new().await;
    let kind = json!({ "x402Version": 2, "scheme": "exact", "network": "eip155:84532" });
    let supported = get(Json(json!({ "kinds": [kind], "bursar/payees": [PAYEE] })));
    let empty_wallet = post(Json(json!({ "success": false, "errorReason": "insufficient_funds" })));
    let facilitator = axum::Router::new().route("/supported", supported).route("/settle", empty_wallet);
    world.config["facilitator"]["url"] = json!(serve(facilitator).await);
    world.config["prices"] = json!({ "report": "$0.02" });
    assert!(world.settings().unwrap().check_online(&Host::system()).await.is_empty());

    change_payee(&mut world);
    let paywall = world.start().await;

    let problems = world.settings().unwrap().check_online(&Host::system()).await.to_string();
    assert!(problems.contains(&NEW_PAYEE.to_string()) && problems.contains("`payees`"), "{problems}");
    until_readiness_is(&paywall, 503).await;
    paywall.send(&report()).await.assert_waits("UNAVAILABLE");
}

#[tokio::test]
async fn a_facilitator_that_keeps_its_payees_to_itself_is_probed_when_the_payee_changes() {
    for restarts in [false, true] {
        let mut world = World::new().await;
        world.config["prices"] = json!({ "report": "$0.02" });
        world.facilitator.serves_only(PAYEE);
        let mut paywall = world.start().await;
        world.buy(&paywall, &report()).await.bought();
        assert!(world.settings().unwrap().check_online(&Host::system()).await.is_empty());

        change_payee(&mut world);
        if restarts {
            paywall = world.start().await;
        } else {
            paywall.paywall.reload(world.settings().unwrap());
        }

        until_readiness_is(&paywall, 503).await;
        paywall.send(&report()).await.assert_waits("UNAVAILABLE");
        let problems = world.settings().unwrap().check_online(&Host::system()).await.to_string();
        assert!(problems.contains("recipient_not_registered"), "{problems}");

        world.facilitator.serves_only(NEW_PAYEE);
        paywall.paywall.reload(world.settings().unwrap());
        until_readiness_is(&paywall, 200).await;
        world.buy(&paywall, &report()).await.bought();
        assert_eq!(runs_and_balances(&world), (2, PRICE, PRICE));
    }
}

#[tokio::test]
async fn a_facilitator_that_drops_the_payee_is_not_blamed_on_the_buyer_and_turns_readyz() {
    let world = World::new().await;
    let paywall = world.start().await;
    world.facilitator.serves_only(NEW_PAYEE);

    world.buy(&paywall, &report()).await.assert_waits("UNAVAILABLE");

    until_readiness_is(&paywall, 503).await;
    assert_eq!(runs_and_balances(&world), (0, 0, 0));
}

#[tokio::test]
async fn old_terms_that_the_facilitator_no_longer_settles_are_answered_with_the_new() {
    let mut world = World::new().await;
    let paywall = world.start().await;
    let paid = report().paying(&world.payment(&paywall, &report()).await);
    change_payee(&mut world);
    world.facilitator.serves_only(NEW_PAYEE);
    paywall.paywall.reload(world.settings().unwrap());

    let reply = paywall.send(&paid).await;

    assert_eq!(reply.refusal(), (402, "WRONG_PAYEE"));
    paywall.send(&report().paying(&world.answer(&reply.decoded("payment-required").unwrap()))).await.bought();
    assert_eq!((runs_and_balances(&world), paywall.get("/readyz").await), ((1, 0, PRICE), 200));
}

#[tokio::test]
async fn a_facilitator_in_the_same_file_is_checked_with_no_network() {
    let mut world = World::new().await;
    world.config["facilitator"]["url"] = json!("http://localhost:4025");
    let faults = |port: u16, payee| {
        let mut problems = Problems::default();
        world.settings().unwrap().check_payees(([127, 0, 0, 1], port).into(), &[payee], &mut problems);
        problems.iter().map(|problem| problem.path.clone()).collect::<Vec<_>>()
    };
    assert_eq!(faults(4025, NEW_PAYEE), ["accepts[0].payTo"]);
    assert!(faults(4025, PAYEE).is_empty() && faults(4026, NEW_PAYEE).is_empty());
}

#[tokio::test]
async fn terms_that_came_in_a_refusal_are_honoured_too() {
    let mut world = World::new().await;
    let paywall = world.start().await;
    let stale = report().paying(&world.payment(&paywall, &report()).await);
    world.skip(3600);
    let refused = paywall.send(&stale).await;
    assert_eq!(refused.refusal(), (402, "EXPIRED"));

    change_payee(&mut world);
    paywall.paywall.reload(world.settings().unwrap());

    let payment = world.answer(&refused.decoded("payment-required").unwrap());
    assert_eq!(paywall.send(&report().paying(&payment)).await.bought(), SECRET);
    assert_eq!(runs_and_balances(&world), (1, PRICE, 0));
}

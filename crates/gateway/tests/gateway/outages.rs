//! With something down, full or stopping, nothing is paid, the refusal says so, and service resumes by itself.

use std::time::Duration;

use bursar_authority::report::State;
use bursar_receipt::Outcome;
use bursar_store::Fault;
use serde_json::json;

use crate::agent::AgentRequest;
use crate::network::Reachability;
use crate::vendor::{Behaviour, GOODS};
use crate::world::{PRICE, World, eventually, overlaid, pass};

async fn readiness(world: &World) -> u16 {
    AgentRequest { method: "GET", ..world.report().at("/readyz") }.send().await.status
}

#[tokio::test]
async fn with_a_role_or_the_vendor_unreachable_nothing_is_reserved() {
    let mut world = World::new().await;
    world.globex.set(|state| state.price = 0);
    world.configure(world.remote_roles());
    for (name, endpoint) in
        [("signer", &world.signer.endpoint), ("authority", &world.authority.endpoint), ("vendor", &world.acme.endpoint)]
    {
        endpoint.set(Reachability::Down);
        let words = format!("The {name} cannot be reached. This try paid nothing");
        world.report().send().await.refused("UNAVAILABLE", &words);
        assert_eq!(world.report().at("/mcp/globex").send().await.text(), GOODS, "free calls go on");
        assert!(name != "signer" || readiness(&world).await == 503);
        endpoint.set(Reachability::Up);
    }
    world.assert_nothing_paid().await;
    world.report().send().await.paid();
    assert_eq!((readiness(&world).await, world.spent()), (200, PRICE));
}

#[tokio::test]
async fn a_role_that_is_silent_or_does_not_know_the_gateway_is_named() {
    let mut world = World::new().await;
    world.configure(world.remote_roles());
    world.signer.endpoint.set(Reachability::Silent);
    let call = tokio::spawn(world.report().send());
    eventually(async || world.signer.endpoint.reachability() == Reachability::Swallowed).await;
    pass(121).await;
    call.await.unwrap().refused("UNAVAILABLE", "The signer did not answer within 120s");
    world.signer.endpoint.set(Reachability::Up);
    world.configure(overlaid(world.remote_roles(), json!({ "payments": { "authority": { "token": "wrong" } } })));
    world.report().send().await.refused("UNAVAILABLE", "The authority does not accept this gateway's credential");
    world.assert_nothing_paid().await;
}

#[tokio::test]
async fn with_a_store_that_cannot_write_nothing_is_paid() {
    let world = World::new().await;
    world.report().send().await.paid();
    world.wait_for_outcome(Outcome::Delivered).await;
    let mut bought = 1;
    for store in [&world.authority.fault, &world.signer.fault] {
        for fault in [Fault::BeforeCommit, Fault::AfterCommit] {
            let ask = world.report().arguments(json!({ "case": bought }));
            *store.lock() = Some(fault);
            ask.send().await.refused("UNAVAILABLE", "");
            assert_eq!(world.acme.tally(), (bought, bought, bought as u128 * PRICE));
            *store.lock() = None;
            ask.send().await.paid();
            bought += 1;
        }
    }
    // A reservation whose acknowledgement was lost is never signed, and the chain releases it.
    world.wait(200);
    assert_eq!(world.budget().await, ["0.05", "0.00", "0.95"]);
    assert_eq!((world.spent(), world.signatures().await), (5 * PRICE, 5));
}

#[tokio::test]
async fn a_signer_that_dies_ties_up_one_reservation_and_the_retry_uses_it() {
    let mut world = World::new().await;
    world.configure(world.remote_roles());
    world.signer.endpoint.set(Reachability::DownAfter(1));
    for day in 0..4 {
        world.report().arguments(json!({ "day": day })).send().await.refused("UNAVAILABLE", "signer");
    }
    assert_eq!(world.states().await, [State::Held]);
    world.signer.endpoint.set(Reachability::Up);
    world.report().arguments(json!({ "day": 0 })).send().await.paid();
    assert_eq!((world.states().await, world.spent()), (vec![State::Settled], PRICE));
}

#[tokio::test]
async fn a_report_that_the_authority_missed_reaches_it_before_the_retry_does() {
    let mut world = World::new().await;
    world.configure(world.remote_roles());
    world.acme.behaves(&[Behaviour::LoseTheReply, Behaviour::Honest]);
    world.acme.hold(true);
    let first = tokio::spawn(world.report().send());
    world.acme.has_payments(1).await;
    world.authority.endpoint.set(Reachability::Down);
    world.acme.hold(false);
    first.await.unwrap().refused("OUTCOME_UNKNOWN", "");
    world.report().send().await.refused("UNAVAILABLE", "authority");
    world.authority.endpoint.set(Reachability::Up);
    world.report().send().await.refused("OUTCOME_UNKNOWN", "An earlier try");
    assert_eq!((world.acme.tally(), world.ledger().await.len()), ((1, 1, PRICE), 1));
}

#[tokio::test]
async fn past_the_limit_of_purchases_under_way_load_is_shed() {
    let mut world = World::new().await;
    world.configure(json!({ "limits": { "inFlight": 2 } }));
    world.acme.hold(true);
    let under_way = [(); 2].map(|()| tokio::spawn(world.report().send()));
    world.acme.has_payments(2).await;
    world.report().send().await.refused("UNAVAILABLE", "limits.inFlight");
    assert_eq!(world.ledger().await.len(), 2);
    world.acme.hold(false);
    for answer in under_way {
        answer.await.unwrap().paid();
    }
    eventually(async || world.report().send().await.code().is_none()).await;
    assert_eq!(world.spent(), 3 * PRICE);
}

#[tokio::test]
async fn shutdown_finishes_a_payment_in_flight_and_starts_no_other() {
    let world = World::new().await;
    world.acme.hold(true);
    let in_flight = tokio::spawn(world.report().send());
    world.acme.has_payments(1).await;
    let meanwhile = async {
        world.report().send().await.refused("UNAVAILABLE", "shutting down");
        world.acme.hold(false);
    };
    let (cut_off, ()) = tokio::join!(biased; world.host.tasks.shutdown(Duration::from_secs(120)), meanwhile);
    assert_eq!((cut_off, in_flight.await.unwrap().text()), (0, GOODS));
    let outcomes: Vec<_> = world.ledger().await.iter().map(|row| row.outcome).collect();
    assert_eq!((outcomes, world.spent()), (vec![Some(Outcome::Delivered)], PRICE));
}

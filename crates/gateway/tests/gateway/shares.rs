//! One agent or one stalled vendor gets only its share of the gateway's slots and caches.

use std::convert::Infallible;

use axum::body::Body;
use axum::response::IntoResponse;
use bursar_authority::control::Scope;
use bursar_receipt::Outcome;
use futures_util::stream;
use http::StatusCode;
use serde_json::json;
use tokio::task::JoinHandle;

use crate::agent::{AgentAnswer, AgentRequest};
use crate::screening::freeze;
use crate::vendor::{GOODS, text_result};
use crate::world::{PRICE, World, eventually};

/// Of eight slots, an agent may have six and a vendor seven.
async fn with_eight(limit: &str) -> World {
    let mut world = World::new().await;
    world.configure(json!({ "limits": { limit: 8 }, "payments": { "newVendorWait": "0s" } }));
    world
}

fn by(world: &World, agent: &str, ask: AgentRequest) -> AgentRequest {
    ask.token(&world.issuer.token(agent))
}

/// Purchases that `acme` keeps waiting.
async fn stall(world: &World, agent: &str, count: usize) -> Vec<JoinHandle<AgentAnswer>> {
    let before = world.acme.payments().len();
    world.acme.hold(true);
    let call = |number| by(world, agent, world.report().arguments(json!({ "number": number })));
    let calls = (0..count).map(|number| tokio::spawn(call(number).send())).collect();
    world.acme.has_payments(before + count).await;
    calls
}

#[tokio::test]
async fn an_agent_and_a_stalled_vendor_each_take_only_their_share_of_the_purchases() {
    let world = with_eight("inFlight").await;
    let _alice = stall(&world, "alice", 6).await;
    let refused = world.report().at("/mcp/globex").send().await;
    refused.refused("RATE_LIMITED", "This agent has as many purchases under way as its share of `limits.inFlight`");
    assert_eq!(refused.header("retry-after"), Some("1"));
    assert_eq!(refused.result()["_meta"]["bursar/refusal"]["retryAfter"], 1);

    let _bob = stall(&world, "bob", 1).await;
    by(&world, "carol", world.report()).send().await.refused("UNAVAILABLE", "The vendor `acme` has as many");
    by(&world, "carol", world.report().at("/mcp/globex")).send().await.paid();
    assert_eq!((world.ledger().await.len(), world.spent()), (8, PRICE));
}

#[tokio::test]
async fn calls_that_wait_for_one_idempotency_key_count_against_their_agent() {
    let world = with_eight("inFlight").await;
    world.acme.hold(true);
    let ask = world.report().key("k");
    let first = tokio::spawn(ask.send());
    world.acme.has_payments(1).await;
    // Five more fit the agent's share of the purchases, and two its share of the retries.
    let mut waiting: tokio::task::JoinSet<_> = (0..8).map(|_| ask.send()).collect();
    waiting.join_next().await.unwrap().unwrap().refused("OUTCOME_UNKNOWN", "limits.inFlight");
    by(&world, "bob", world.report().at("/mcp/globex")).send().await.paid();

    world.acme.hold(false);
    let paid = first.await.unwrap().paid();
    assert!(waiting.join_all().await.iter().all(|answer| answer.paid() == paid));
    assert_eq!(world.acme.tally(), (1, 1, PRICE));
}

#[tokio::test]
async fn a_retry_gets_its_paid_result_while_its_agent_has_no_slot() {
    let world = with_eight("inFlight").await;
    let _stalled = stall(&world, "alice", 5).await;
    let ask = world.report().at("/mcp/globex").key("k");
    let paid = ask.send().await.paid();
    world.wait_for_outcome(Outcome::Delivered).await;
    let last = world.report().key("last");
    // The slot of the purchase that is over may take a moment to come back.
    tokio::select! {
        () = world.acme.has_payments(6) => {}
        never = tokio::spawn(async move { loop { last.send().await; } }) => never.unwrap(),
    }
    world.report().at("/mcp/globex").key("other").send().await.refused("RATE_LIMITED", "limits.inFlight");
    assert_eq!((ask.send().await.paid(), world.globex.tally()), (paid, (1, 1, PRICE)));
}

#[tokio::test]
async fn a_freeze_frees_the_slots_and_the_results_still_arrive() {
    for scope in [Scope::Agent("alice".into()), Scope::Vendor("acme".into())] {
        let mut world = World::new().await;
        world.configure(json!({ "limits": { "inFlight": 2, "openRequests": 2 } }));
        let stalled = stall(&world, "alice", 2).await;
        let bob = by(&world, "bob", world.report().at("/mcp/globex"));
        bob.send().await.refused("UNAVAILABLE", "limits.openRequests");
        freeze(&world, scope, "acme").await;
        eventually(async || bob.send().await.code().is_none()).await;

        world.acme.hold(false);
        for answer in stalled {
            assert_eq!(answer.await.unwrap().text(), GOODS);
        }
        assert_eq!(world.spent(), 3 * PRICE);
    }
}

#[tokio::test]
async fn unanswered_calls_and_event_streams_have_separate_shares() {
    let world = with_eight("openRequests").await;
    let silence = || Body::from_stream(stream::pending::<Result<String, Infallible>>());
    world.acme.intercepts(move |_| Some(([("content-type", "text/event-stream")], silence()).into_response()));
    let listen = AgentRequest { method: "GET", ..world.request("") }.body("");
    let mut streams = Vec::new();
    for _ in 0..6 {
        streams.push(listen.begin().await);
    }
    let refused = listen.send().await;
    refused.refused("RATE_LIMITED", "relayed requests under way as its share of `limits.openRequests`");
    assert_eq!((refused.status, refused.header("retry-after")), (429, Some("1")));
    let bought = world.report().at("/mcp/globex").key("k");
    let paid = bought.send().await.paid();
    streams.pop();
    assert_eq!(listen.begin().await.status(), StatusCode::OK);

    let ask = world.report();
    let keep_asking = |ask: AgentRequest| tokio::spawn(async move { while ask.send().await.code().is_some() {} });
    let _unanswered = [(); 6].map(|()| keep_asking(ask.clone()));
    eventually(async || world.acme.seen().len() == 7 + 6).await;
    for ask in [ask, world.catalogued("globex_report")] {
        ask.send().await.refused("RATE_LIMITED", "calls under way as its share of `limits.openRequests`");
    }
    assert_eq!(bought.send().await.paid(), paid, "a retry needs no vendor");
    by(&world, "bob", world.report().at("/mcp/globex")).send().await.paid();
    assert_eq!(world.spent(), 2 * PRICE);
}

#[tokio::test]
async fn one_agents_large_results_push_out_only_its_own() {
    let mut world = World::new().await;
    world.configure(json!({ "payments": { "keptResults": "64 KiB" } }));
    let abandon = async |ask: &AgentRequest| {
        let before = world.acme.payments().len();
        world.acme.hold(true);
        ask.abandon(world.acme.has_payments(before + 1)).await;
        world.acme.hold(false);
        // The retry waits until the result has been kept. It is never read, so the result stays undelivered.
        drop(ask.begin().await);
    };
    let [delivered, undelivered] = ["delivered", "undelivered"].map(|key| by(&world, "bob", world.report().key(key)));
    delivered.send().await.paid();
    abandon(&undelivered).await;

    world.acme.set(|state| state.result = Some(text_result(&"x".repeat(20_000), false)));
    for number in 0..5 {
        world.report().key(&format!("read-{number}")).send().await.paid();
        abandon(&world.report().key(&format!("unread-{number}"))).await;
    }
    for ask in [delivered, undelivered] {
        assert_eq!(ask.send().await.text(), GOODS);
    }
    world.report().key("unread-0").send().await.refused("OUTCOME_UNKNOWN", "");
    assert_eq!(world.acme.tally(), (12, 12, 12 * PRICE));
}

#[tokio::test]
async fn a_payment_is_sent_again_to_a_paywall_that_says_rate_limited() {
    let (world, refusals) = (World::new().await, std::sync::atomic::AtomicUsize::new(0));
    world.acme.intercepts(move |seen| {
        let is_paid = seen.json["params"]["_meta"]["x402/payment"].is_object();
        let is_busy = is_paid && refusals.fetch_add(1, std::sync::atomic::Ordering::SeqCst) == 0;
        is_busy.then(|| (StatusCode::TOO_MANY_REQUESTS, [("bursar-refusal", "RATE_LIMITED")]).into_response())
    });
    world.report().send().await.paid();
    assert_eq!((world.acme.tally(), world.signatures().await), ((1, 1, PRICE), 1));
}

//! A vendor that takes payments and gives nothing.

use axum::response::IntoResponse;
use bursar_authority::control::Person;
use bursar_authority::pause_control::{self, PauseRow};
use bursar_authority::report;
use http::StatusCode;
use serde_json::json;

use crate::agent::AgentRequest;
use crate::cards::card;
use crate::charged_lists::{SESSIONS, paying_for};
use crate::plain::{api, get};
use crate::routes::routed;
use crate::vendor::{Behaviour, GOODS, Received, text_result};
use crate::world::{PRICE, World, eventually};

const PAUSED: Option<&str> = Some("VENDOR_PAUSED");

/// Each number is another call.
pub fn call(world: &World, agent: &str, number: usize) -> AgentRequest {
    world.report().token(&world.issuer.token(agent)).arguments(json!({ "number": number }))
}

/// Sends a call, and waits until the ledger knows how it ended. Says whether its vendor was paused.
async fn is_paused(world: &World, call: AgentRequest) -> bool {
    let answer = call.send().await;
    eventually(async || world.ledger().await.iter().all(|row| row.code.is_some() || row.outcome.is_some())).await;
    answer.code() == PAUSED
}

/// How many of so many calls, made in turn by these agents, get past the authority.
pub async fn let_through(world: &World, agents: &[&str], numbers: std::ops::Range<usize>) -> usize {
    let mut count = 0;
    for (number, agent) in numbers.zip(agents.iter().cycle()) {
        count += usize::from(!is_paused(world, call(world, agent, number)).await);
    }
    count
}

pub async fn pauses(world: &World) -> Vec<PauseRow> {
    pause_control::pauses(&world.authority.store).await.unwrap()
}

#[tokio::test]
async fn of_fifteen_calls_a_vendor_that_gives_nothing_is_paid_for_five_however_it_fails() {
    for behaviour in [Behaviour::LoseTheReply, Behaviour::KeepUnsettled, Behaviour::Honest] {
        for agents in [&["alice"][..], &["alice", "bob", "carol"]] {
            let world = World::new().await;
            world.acme.behaves(&[behaviour]);
            world.acme.set(|state| state.result = Some(text_result("something broke", true)));

            assert_eq!(let_through(&world, agents, 0..15).await, 5, "{behaviour:?}");

            // One that said "failed" settles at the last moment.
            world.wait(50);
            world.acme.settle_all();
            assert_eq!((world.acme.tally().2, world.spent()), (5 * PRICE, 5 * PRICE), "{behaviour:?}");
            world.authority.role.reconcile().await.unwrap();
            let [pause] = &pauses(&world).await[..] else { panic!("not one pause") };
            assert_eq!((pause.payments, pause.charged, pause.agent.is_some()), (5, 5, agents.len() == 1));
            let notices = report::vendor_notices(&world.authority.store, (None, None), 10).await.unwrap();
            assert!(notices.iter().map(|it| &it.kind).eq(["vendor_paused"]), "{notices:?}");
        }
    }
}

#[tokio::test]
async fn errors_that_claim_no_charge_count_as_half_until_the_chain_shows_one() {
    let world = World::new().await;
    world.acme.behaves(&[Behaviour::Fail]);
    assert_eq!(let_through(&world, &["alice"], 0..15).await, 10);

    world.wait(201);
    world.authority.role.reconcile().await.unwrap();
    assert_eq!((pauses(&world).await, world.spent()), (vec![], 0));

    // The same answers, with no word of the settlement, from a vendor that takes the money.
    world.acme.behaves(&[Behaviour::Honest]);
    world.acme.rewrites(|seen, _, body| match seen.json["params"]["_meta"]["x402/payment"].is_object() {
        true => {
            json!({ "jsonrpc": "2.0", "id": seen.json["id"], "result": text_result("no", true) }).to_string().into()
        }
        false => body.into(),
    });
    assert_eq!(let_through(&world, &["alice"], 15..20).await, 5);
    assert_eq!(pauses(&world).await, []);
    world.authority.role.reconcile().await.unwrap();
    assert_eq!((let_through(&world, &["alice"], 20..25).await, world.spent()), (0, 5 * PRICE));
}

#[tokio::test]
async fn a_vendor_that_fails_and_charges_nothing_is_back_as_soon_as_it_delivers_a_trial() {
    let world = World::new().await;
    world.acme.behaves(&[Behaviour::Status(500)]);
    assert_eq!(let_through(&world, &["alice", "bob"], 0..7).await, 5);
    world.acme.behaves(&[Behaviour::Honest]);

    world.wait(60);

    assert_eq!((let_through(&world, &["alice", "bob"], 7..10).await, world.spent()), (3, 3 * PRICE));
    assert_eq!(pauses(&world).await, []);
}

#[tokio::test]
async fn trials_grow_rarer_and_one_agent_cannot_take_them_all() {
    let world = World::new().await;
    world.acme.behaves(&[Behaviour::LoseTheReply]);
    let_through(&world, &["alice", "bob", "carol"], 0..5).await;

    let mut paid = Vec::new();
    for (round, (seconds, agent)) in
        [(59, "eve"), (1, "eve"), (239, "bob"), (1, "eve"), (0, "bob")].into_iter().enumerate()
    {
        world.wait(seconds);
        paid.push(let_through(&world, &[agent], 10 * (round + 1)..10 * (round + 1) + 2).await);
    }

    assert_eq!((paid, world.spent()), (vec![0, 1, 0, 0, 1], 7 * PRICE));
    assert_eq!(pauses(&world).await[0].next_trial.as_second().unsigned_abs(), world.host.clock.seconds() + 960);
}

#[tokio::test]
async fn one_agent_that_sends_bad_arguments_or_hangs_up_pauses_the_vendor_for_nobody_else() {
    let world = World::new().await;
    for number in 0..6 {
        world.acme.hold(true);
        call(&world, "mallory", number).abandon(world.acme.has_payments(number + 1)).await;
        world.acme.hold(false);
        eventually(async || world.spent() == (number as u128 + 1) * PRICE).await;
    }
    assert_eq!(pauses(&world).await, []);

    world.acme.behaves(&[Behaviour::LoseTheReply]);
    assert_eq!(let_through(&world, &["mallory"], 10..20).await, 5);
    // Another agent's one mistake is not enough either.
    assert_eq!(let_through(&world, &["bob"], 0..1).await, 1);
    world.acme.behaves(&[Behaviour::Honest]);

    assert_eq!(call(&world, "alice", 0).send().await.text(), GOODS);
    assert_eq!(let_through(&world, &["alice", "bob"], 1..5).await, 4);
    call(&world, "mallory", 20).send().await.refused("VENDOR_PAUSED", "Check the call's arguments");
}

#[tokio::test]
async fn one_card_pauses_the_vendor_for_neither_its_issuer_nor_another_card_and_cannot_take_every_trial() {
    let world = World::new().await;
    let terms = || json!({ "limit": "$0.50", "ttl": "1h" });
    let ((id, hostile), (_, sibling)) = (card(&world, terms()).await, card(&world, terms()).await);
    let paused = async |token: &str, number| is_paused(&world, call(&world, "alice", number).token(token)).await;
    world.acme.behaves(&[Behaviour::LoseTheReply]);
    for number in 0..5 {
        assert!(!paused(&hostile, number).await);
    }
    call(&world, "alice", 5).token(&hostile).send().await.refused("VENDOR_PAUSED", &id);
    assert_eq!(Vec::from_iter(pauses(&world).await.iter().map(PauseRow::whom)), [format!("{id} of alice")]);

    // With two from elsewhere, the agent is paused. The card's own trial and the agent's are then due together.
    assert_eq!([paused(&sibling, 6).await, paused(&sibling, 7).await, paused(&sibling, 8).await], [false, false, true]);
    world.wait(60);
    assert!(!paused(&hostile, 9).await);
    world.wait(240);
    world.acme.behaves(&[Behaviour::Honest]);
    assert_eq!([paused(&hostile, 10).await, paused(&sibling, 11).await], [true, false]);
    assert_eq!((let_through(&world, &["alice"], 12..14).await, world.spent()), (2, 11 * PRICE));
    assert_eq!(pauses(&world).await.len(), 1);
}

#[tokio::test]
async fn a_server_error_that_claims_no_charge_is_no_result() {
    let world = api(json!({})).await;
    let broken = (StatusCode::INTERNAL_SERVER_ERROR, [("bursar-charged", "false")]);
    world.acme.intercepts(move |seen| seen.header("payment-signature").map(|_| broken.into_response()));
    let mut paused = Vec::new();
    for number in 0..15 {
        paused.push(is_paused(&world, get(&world, &format!("/report?n={number}"))).await);
    }
    assert_eq!(paused.iter().position(|it| *it), Some(10));
}

#[tokio::test]
async fn a_result_breaks_the_run() {
    let world = World::new().await;
    let round = [[Behaviour::LoseTheReply; 4].as_slice(), &[Behaviour::Honest]].concat();
    world.acme.behaves(&round.repeat(3));
    assert_eq!(let_through(&world, &["alice"], 0..15).await, 15);
}

#[tokio::test]
async fn a_cheap_tool_that_works_goes_on_and_does_not_keep_a_dear_one_paid() {
    let world = World::new().await;
    let mut paused = Vec::new();
    for number in 0..8 {
        for (tool, price, behaviour) in [("fetch", PRICE, Behaviour::LoseTheReply), ("search", 10, Behaviour::Honest)] {
            world.acme.set(|state| state.price = price);
            world.acme.behaves(&[behaviour]);
            if is_paused(&world, call(&world, "alice", number).param("name", json!(tool))).await {
                paused.push((tool, number));
            }
        }
    }
    assert_eq!((paused, world.spent()), (vec![("fetch", 5), ("fetch", 6), ("fetch", 7)], 5 * PRICE + 8 * 10));
}

#[tokio::test]
async fn a_paid_handshake_is_neither_a_result_nor_the_trial() {
    let mut world = paying_for(World::new().await, &["handshake"]);
    world.acme.set(|state| state.speaks = Some(SESSIONS));
    let broken =
        |seen: &Received| (seen.json["method"] == "tools/call").then(|| StatusCode::BAD_GATEWAY.into_response());
    world.acme.intercepts(move |seen| seen.header("payment-signature").and_then(|_| broken(seen)));
    let mut paused = Vec::new();
    for number in 0..8 {
        // Each restart loses the session.
        world = paying_for(world, &["handshake"]);
        world.wait(if number == 6 { 60 } else { 0 });
        paused.push(is_paused(&world, call(&world, "alice", number)).await);
    }
    assert_eq!(paused, [false, false, false, false, false, true, false, true]);
    assert_eq!((world.signatures().await, pauses(&world).await[0].trials), (12, 1));
}

#[tokio::test]
async fn free_calls_and_retries_go_on_and_an_operator_can_resume_it() {
    let mut world = World::new().await;
    world.acme.behaves(&[Behaviour::LoseTheReply]);
    let_through(&world, &["alice", "bob"], 0..5).await;
    world.configure(json!({}));

    call(&world, "carol", 0).send().await.refused("VENDOR_PAUSED", "Use another vendor");
    call(&world, "alice", 0).send().await.refused("OUTCOME_UNKNOWN", "");
    world.acme.set(|state| state.price = 0);
    assert_eq!(call(&world, "carol", 1).send().await.text(), GOODS);
    world.acme.set(|state| state.price = PRICE);

    let (store, by) = (&world.authority.store, Person { name: "ada".into(), aliases: Vec::new() });
    assert!(pause_control::resume(store, "Acme", &by, None, world.host.clock.now()).await.is_err());
    assert_eq!(pause_control::resume(store, "acme", &by, None, world.host.clock.now()).await.unwrap().len(), 1);
    assert_eq!((let_through(&world, &["alice", "bob"], 10..20).await, world.spent()), (5, 10 * PRICE));
}

#[tokio::test]
async fn a_retry_that_fetches_what_was_paid_for_ends_the_pause() {
    let world = World::new().await;
    world.acme.set(|state| state.knows_retries = true);
    world.acme.behaves(&[Behaviour::Status(400)]);
    assert_eq!(let_through(&world, &["alice"], 0..6).await, 5);
    world.acme.behaves(&[Behaviour::Honest]);

    assert_eq!(call(&world, "alice", 2).send().await.text(), GOODS);

    eventually(async || pauses(&world).await.is_empty()).await;
    assert_eq!(world.spent(), PRICE);
}

#[tokio::test]
async fn a_route_passes_over_a_paused_vendor_and_a_payee_that_has_changed_is_noticed_there() {
    let world = routed(json!({ "payees": { "initech": [alloy_primitives::Address::repeat_byte(0x4d)] } })).await;
    world.globex.behaves(&[Behaviour::LoseTheReply]);

    for number in 0..8 {
        is_paused(&world, world.catalogued("search").arguments(json!({ "number": number }))).await;
    }

    assert_eq!([world.globex.tally().2, world.acme.tally().2], [5 * 200, 3 * 300]);
    world.authority.role.watch_decisions().await.unwrap();
    let notices = report::vendor_notices(&world.authority.store, (None, None), 10).await.unwrap();
    let notices = Vec::from_iter(notices.iter().map(|it| (&*it.kind, it.vendor.as_deref().unwrap())));
    assert_eq!(notices, [("payee_changed", "initech"), ("vendor_paused", "globex")]);
}

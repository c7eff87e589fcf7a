//! A call that waits for a person's approval.

use std::time::Duration;

use bursar_authority::card_control::{self, Token, Tokens};
use bursar_authority::control::{self, Scope};
use bursar_authority::report::{self, ApprovalFilter, ApprovalState};
use bursar_receipt::Outcome;
use bursar_store::params;
use serde_json::{Value, json};
use tokio::task::JoinHandle;

use crate::agent::{AgentAnswer, AgentRequest};
use crate::approvals::{approval_policy_for, approval_wanted, carol};
use crate::cards::card;
use crate::network::Reachability;
use crate::routes::{routed, search};
use crate::vendor::{Binding, GOODS};
use crate::world::{PRICE, World, eventually, overlaid, pass};

/// A wait that no test outlasts.
pub fn patient(changes: Value) -> Value {
    overlaid(json!({ "payments": { "approvalWait": "1h" } }), changes)
}

pub async fn world(changes: Value) -> World {
    let mut world = World::with_policy(approval_policy_for("acme")).await;
    world.configure(patient(changes));
    world
}

/// The gateway's defaults.
async fn by_default() -> World {
    let mut world = World::with_policy(approval_policy_for("acme")).await;
    world.configure(json!({ "payments": { "approvalWait": null } }));
    world
}

pub async fn in_state(world: &World, state: ApprovalState) -> Vec<String> {
    let filter = ApprovalFilter { state: Some(state), ..Default::default() };
    let rows = report::approvals(&world.authority.store, filter, world.host.clock.now()).await.unwrap();
    rows.into_iter().map(|row| row.id).collect()
}

/// Sends a call, and returns once the authority has put it to a person.
pub async fn waiting(world: &World, ask: &AgentRequest) -> (JoinHandle<AgentAnswer>, String) {
    let before = world.ledger().await.len();
    let answer = tokio::spawn(ask.send());
    eventually(async || world.ledger().await.len() > before).await;
    (answer, in_state(world, ApprovalState::Pending).await.remove(0))
}

pub async fn approve(world: &World, id: &str) {
    control::approve(&world.authority.store, id, &carol(), None, world.host.clock.now()).await.unwrap();
}

/// Sends a call with a progress token, and returns once it has been told that it waits.
pub async fn told_to_wait(ask: AgentRequest) -> JoinHandle<AgentAnswer> {
    tokio::spawn(AgentAnswer::read(ask.meta("progressToken", json!("p")).begin().await))
}

#[tokio::test]
async fn a_call_goes_on_when_a_person_approves_in_either_era_with_the_authority_in_another_process() {
    let mut world = world(json!({})).await;
    world.configure(patient(world.remote_roles()));
    let asks = [world.report(), world.catalogued("acme_report")];
    for (bought, ask) in asks.into_iter().flat_map(|ask| [ask.clone(), ask.stateless()]).enumerate() {
        let answer = told_to_wait(ask).await;
        let id = in_state(&world, ApprovalState::Pending).await.remove(0);
        assert_eq!(world.signatures().await, bought);
        approve(&world, &id).await;

        let answer = answer.await.unwrap();
        answer.paid();
        let progress = &answer.interim[0]["params"];
        assert_eq!((answer.text(), &answer.json["id"], &progress["progressToken"]), (GOODS, &json!(1), &json!("p")));
        assert!(progress["message"].as_str().unwrap().contains(&id), "{progress}");
    }
    assert_eq!(world.acme.tally(), (4, 4, 4 * PRICE));
}

#[tokio::test]
async fn a_route_and_a_plain_request_wait_too() {
    let mut world = routed(approval_policy_for("globex")).await;
    world.configure(patient(search()));
    let (answer, id) = waiting(&world, &world.catalogued("search")).await;
    approve(&world, &id).await;
    answer.await.unwrap().paid();
    assert_eq!((world.globex.tally(), world.spent()), ((1, 1, 200), 200));

    let mut world = World::with_policy(approval_policy_for("api")).await;
    world.acme.set(|state| state.binding = Binding::Http);
    world.configure(patient(
        json!({ "targets": [{ "name": "api", "http": { "url": world.acme.endpoint.url("/api/v2/") } }] }),
    ));
    let (answer, id) = waiting(&world, &crate::plain::get(&world, "/report")).await;
    approve(&world, &id).await;
    answer.await.unwrap().paid();
    assert_eq!(world.acme.tally(), (1, 1, PRICE));
}

#[tokio::test]
async fn a_denial_or_an_expiry_ends_the_wait_and_the_vendor_hears_no_more() {
    let world = world(json!({})).await;
    let (answer, id) = waiting(&world, &world.report()).await;
    control::deny(&world.authority.store, &id, &carol(), Some("a secret"), world.host.clock.now()).await.unwrap();
    answer.await.unwrap().refused("POLICY_DENIED", &format!("A person denied this call ({id}). Do"));

    let token = world.issuer.token_with("bob", json!({ "exp": world.host.clock.seconds() + 200_000 }));
    let (answer, _) = waiting(&world, &world.report().token(&token)).await;
    world.wait(86_400);
    answer.await.unwrap().refused("APPROVAL_REQUIRED", "has expired");
    assert_eq!(world.acme.seen().len(), 2);
    world.assert_nothing_paid().await;
}

#[tokio::test]
async fn the_terms_are_witnessed_again_and_a_new_price_needs_its_own_approval() {
    let world = world(json!({})).await;
    let (answer, first) = waiting(&world, &world.report()).await;
    world.acme.set(|state| state.price = 2 * PRICE);
    approve(&world, &first).await;
    eventually(async || !in_state(&world, ApprovalState::Pending).await.is_empty()).await;
    world.assert_nothing_paid().await;

    // By now the tool is free. A session may use an id only once, and the agent must still get its own.
    world.acme.set(|state| state.price = 0);
    approve(&world, &in_state(&world, ApprovalState::Pending).await[0]).await;
    let answer = answer.await.unwrap();
    assert_eq!((answer.text(), &answer.json["id"], world.spent()), (GOODS, &json!(1), 0));
    let ids = std::collections::BTreeSet::from_iter(world.acme.seen().iter().map(|it| it.json["id"].to_string()));
    assert_eq!(ids.len(), 3);
}

#[tokio::test]
async fn a_caller_that_hangs_up_cancels_or_ends_its_session_is_not_paid_for() {
    let world = world(json!({})).await;
    let ask = |day: &str| world.report().arguments(json!({ "day": day })).header("mcp-session-id", day);
    drop(ask("hung-up").meta("progressToken", json!(1)).stateless().begin().await);
    let (cancelled, ended) = (told_to_wait(ask("cancelled")).await, told_to_wait(ask("ended")).await);
    world.cancellation().header("mcp-session-id", "cancelled").send().await;
    AgentRequest { method: "DELETE", ..ask("ended").body("") }.send().await;
    let stays = told_to_wait(ask("stays")).await;

    for id in in_state(&world, ApprovalState::Pending).await {
        approve(&world, &id).await;
    }
    for gone in [cancelled, ended] {
        gone.await.unwrap().refused("UNAVAILABLE", "cancelled");
    }
    stays.await.unwrap().paid();
    assert_eq!(world.host.tasks.shutdown(Duration::from_secs(100)).await, 0);
    assert_eq!((world.acme.tally(), in_state(&world, ApprovalState::Approved).await.len()), ((1, 1, PRICE), 3));
}

#[tokio::test]
async fn a_client_that_gave_up_in_silence_can_collect_for_as_long_as_it_could_have_used_the_approval() {
    let world = world(json!({})).await;
    let token = world.issuer.token_with("bob", json!({ "exp": world.host.clock.seconds() + 200_000 }));
    let ask = |day: &str| world.report().token(&token).arguments(json!({ "day": day }));
    for day in ["soon", "late"] {
        let (unread, id) = waiting(&world, &ask(day)).await;
        world.wait(6);
        approve(&world, &id).await;
        unread.await.unwrap().paid();
    }
    eventually(async || world.ledger().await.iter().filter(|it| it.outcome == Some(Outcome::Unread)).count() == 2)
        .await;

    world.wait(3500);
    assert_eq!(ask("soon").send().await.json["result"]["_meta"]["bursar/earlier"]["chargedAgain"], false);
    world.wait(200);
    for day in ["soon", "late"] {
        approval_wanted(&ask(day).header("prefer", "wait=0")).await;
    }
    assert_eq!(world.acme.tally(), (2, 2, 2 * PRICE));
}

#[tokio::test]
async fn an_approval_does_not_pay_under_settings_that_were_replaced_during_the_wait() {
    let mut world = world(json!({})).await;
    let gateway = world.instance(patient(json!({})));
    world.gateway = gateway.router();
    let (answer, id) = waiting(&world, &world.report()).await;
    gateway.reload(world.settings(patient(json!({}))).unwrap()).unwrap();
    approve(&world, &id).await;
    answer.await.unwrap().refused("APPROVAL_REQUIRED", "is approved, but the gateway was reconfigured");
    world.assert_nothing_paid().await;
    world.report().send().await.paid();
    assert_eq!(world.acme.tally(), (1, 1, PRICE));
}

#[tokio::test]
async fn a_cancellation_that_could_mean_either_of_two_waiting_calls_has_neither_paid_for() {
    let world = world(json!({})).await;
    let ask = |day: &str| told_to_wait(world.report().arguments(json!({ "day": day })));
    let calls = [ask("monday").await, ask("tuesday").await];
    world.cancellation().send().await;
    for id in in_state(&world, ApprovalState::Pending).await {
        approve(&world, &id).await;
    }
    for call in calls {
        call.await.unwrap().refused("APPROVAL_REQUIRED", "bursar_approval");
    }
    world.assert_nothing_paid().await;
}

#[tokio::test]
async fn tries_that_wait_for_one_approval_on_two_instances_are_one_purchase_and_ask_nobody_again() {
    let world = world(json!({})).await;
    world.acme.set(|state| state.knows_retries = true);
    let other = world.instance(patient(world.remote_roles())).router();
    let mut tries = Vec::new();
    for ask in
        [world.report(), world.report().stateless(), world.report().via(&other), world.report().stateless().via(&other)]
    {
        tries.push(told_to_wait(ask).await);
    }
    let [id] = &in_state(&world, ApprovalState::Pending).await[..] else { panic!("more than one request") };
    approve(&world, id).await;

    let mut receipts = Vec::new();
    for answer in tries {
        let answer = answer.await.unwrap();
        assert_eq!(answer.text(), GOODS);
        receipts.push(answer.paid()["receiptId"].clone());
    }
    receipts.dedup();
    assert_eq!((receipts.len(), world.spent(), world.acme.tally().1), (1, PRICE, 1));
    assert!(in_state(&world, ApprovalState::Pending).await.is_empty());
}

#[tokio::test]
async fn a_freeze_a_revocation_or_an_expiry_during_the_wait_holds_though_a_person_approves() {
    let world = world(json!({})).await;
    let (store, now) = (&world.authority.store, world.host.clock.now());
    let terms = |ttl| json!({ "limit": "$1", "ttl": ttl });
    let (revoked_card, brief_card) = (card(&world, terms("1h")).await, card(&world, terms("1m")).await);
    let brief = world.issuer.token_with("brief", json!({ "exp": world.host.clock.seconds() + 60 }));
    let (revoked, mut calls) = (world.issuer.token("revoked"), Vec::new());
    for (token, code, words) in [
        (&world.issuer.token("frozen"), "FROZEN", ""),
        (&revoked, "POLICY_DENIED", "revoked"),
        (&brief, "APPROVAL_REQUIRED", "bursar_approval"),
        (&brief_card.1, "APPROVAL_REQUIRED", "bursar_approval"),
    ] {
        let ask = world.report().token(token).arguments(json!({ "n": calls.len() }));
        calls.push((told_to_wait(ask).await, code, words));
    }
    let of_revoked_card = told_to_wait(world.report().token(&revoked_card.1)).await;
    control::freeze(store, Scope::Agent("frozen".into()), &carol(), None, now).await.unwrap();
    card_control::revoke_tokens(store, Tokens::One(Token::Text(revoked)), &carol(), None, now).await.unwrap();
    card_control::revoke_card(store, revoked_card.0.parse().unwrap(), &carol(), None, now).await.unwrap();
    world.wait(61);
    for id in in_state(&world, ApprovalState::Pending).await {
        approve(&world, &id).await;
    }
    for (answer, code, words) in calls {
        answer.await.unwrap().refused(code, words);
    }
    // The gateway may hear first of the revocation, or of the end of the card's request.
    assert!(matches!(of_revoked_card.await.unwrap().code(), Some("POLICY_DENIED" | "APPROVAL_REQUIRED")));
    world.assert_nothing_paid().await;
}

#[tokio::test]
async fn waiting_calls_hold_no_slot_that_a_call_needs_and_each_agent_has_a_share_of_their_own() {
    let limits = json!({ "limits": { "inFlight": 4, "openRequests": 4 } });
    let world = world(limits).await;
    let ask = |n: usize| world.report().arguments(json!({ "n": n }));
    let mut answers = Vec::new();
    for n in 0..8 {
        answers.push(told_to_wait(ask(n)).await);
    }
    // Past her share, Alice's calls are refused at once.
    for answer in answers.drain(3..) {
        answer.await.unwrap().refused("APPROVAL_REQUIRED", "bursar_approval");
    }
    world.wait(1);
    let bobs = told_to_wait(ask(0).token(&world.issuer.token("bob"))).await;
    world.report().at("/mcp/globex").send().await.paid();
    approve(&world, &in_state(&world, ApprovalState::Pending).await[0]).await;
    bobs.await.unwrap().paid();
    assert!(answers.iter().all(|answer| !answer.is_finished()));
}

#[tokio::test]
async fn a_long_wait_writes_nothing_outlasts_an_outage_and_counts_once_against_a_rate_limit() {
    let mut world = world(json!({})).await;
    let rate = json!({ "policies": { "rateLimits": [{ "per": "agent", "limit": "1/1h" }] } });
    world.configure(patient(overlaid(world.remote_roles(), rate)));
    let answer = told_to_wait(world.report()).await;
    let sql = "SELECT COUNT(*) FROM authority_evidence";
    let records = async || world.authority.store.read(move |tx| tx.query_one(sql, params![])?.get::<u64>(0)).await;
    let before = records().await;
    pass(20).await;
    world.authority.endpoint.set(Reachability::Down);
    pass(10).await;
    assert_eq!((records().await, world.acme.seen().len()), (before, 1));

    world.authority.endpoint.set(Reachability::Up);
    approve(&world, &in_state(&world, ApprovalState::Pending).await[0]).await;
    let answer = answer.await.unwrap();
    answer.paid();
    let progress = Vec::from_iter(answer.interim.iter().map(|it| it["params"]["progress"].as_f64().unwrap()));
    assert!(progress.len() > 10 && progress.is_sorted_by(|one, next| one < next), "{progress:?}");
}

#[tokio::test]
async fn shutting_down_ends_a_wait_and_leaves_its_request_standing() {
    let world = world(json!({})).await;
    let answer = told_to_wait(world.report()).await;
    assert_eq!(world.host.tasks.shutdown(Duration::from_secs(100)).await, 0);
    answer.await.unwrap().refused("APPROVAL_REQUIRED", "It waits as");
    assert_eq!(in_state(&world, ApprovalState::Pending).await.len(), 1);
}

#[tokio::test]
async fn by_default_each_client_is_answered_before_its_own_timeout_and_a_repeat_that_takes_progress_waits_longer() {
    let world = by_default().await;
    let httpx = world.report().header("user-agent", "python-httpx/0.28.1");
    let id = approval_wanted(&world.report().header("prefer", "respond-async, wait=0")).await;
    let usual = told_to_wait(httpx.clone()).await;
    httpx.send().await.refused("APPROVAL_REQUIRED", &id);
    assert!(!usual.is_finished());

    world.wait(45);
    let repeat = told_to_wait(httpx).await;
    pass(46).await;
    eventually(async || usual.is_finished()).await;
    usual.await.unwrap().refused("APPROVAL_REQUIRED", &format!(r#"bursar_approval with {{"id": "{id}"}}"#));
    approve(&world, &id).await;
    repeat.await.unwrap().paid();
    assert_eq!(world.acme.tally(), (1, 1, PRICE));
}

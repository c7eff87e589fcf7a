//! Retries by clients that send no idempotency key, and that may time out without cancelling.

use bursar_authority::report::State;
use futures_util::future::join_all;
use serde_json::json;
use tokio::task::JoinHandle;

use crate::agent::{AgentAnswer, AgentRequest};
use crate::network::Reachability;
use crate::plain::{api, get};
use crate::routes::{charge, routed, search};
use crate::vendor::Behaviour::{Honest, KeepUnsettled, LoseTheReply, Status};
use crate::vendor::{GOODS, Vendor};
use crate::world::{PRICE, World, eventually};

const DAY: u32 = 86_400;

/// Sends a call whose tool takes until the vendor is let go.
async fn begin_slowly(vendor: &Vendor, ask: &AgentRequest) -> JoinHandle<AgentAnswer> {
    let before = vendor.payments().len();
    vendor.hold(true);
    let answer = tokio::spawn(ask.send());
    vendor.has_payments(before + 1).await;
    answer
}

/// A call that is answered after this long, on a connection that stays open.
async fn answer_after(world: &World, ask: &AgentRequest, seconds: u32) -> AgentAnswer {
    let reported = async || world.ledger().await.iter().filter(|row| row.outcome.is_some()).count();
    let (before, answer) = (reported().await, begin_slowly(&world.acme, ask).await);
    world.wait(seconds);
    world.acme.hold(false);
    let answer = answer.await.unwrap();
    eventually(async || reported().await > before).await;
    answer
}

/// Sends a call, and waits until the authority has it as an attempt or as a purchase.
async fn propose(world: &World, ask: &AgentRequest) -> JoinHandle<AgentAnswer> {
    let attempts = async || world.ledger().await.iter().map(|row| row.attempts).sum::<u32>();
    let (before, answer) = (attempts().await, tokio::spawn(ask.send()));
    eventually(async || attempts().await > before).await;
    answer
}

/// Kills the gateway once its payment has reached the vendor, and starts another.
async fn crash_during(world: &mut World, ask: &AgentRequest, vendor: &Vendor, settings: serde_json::Value) {
    vendor.hold(true);
    let crash = async {
        vendor.has_payments(1).await;
        world.host.tasks.kill();
    };
    tokio::join!(ask.begin(), crash);
    vendor.hold(false);
    eventually(async || world.spent() > 0).await;
    world.host = world.host.sibling();
    world.configure(settings);
}

#[track_caller]
fn assert_is_earlier(answer: &AgentAnswer, age_seconds: u32) {
    assert_eq!(answer.text(), GOODS);
    assert_eq!(answer.result()["_meta"]["bursar/earlier"], json!({ "ageSeconds": age_seconds, "chargedAgain": false }));
    let note = answer.result()["content"][1]["text"].as_str().unwrap();
    assert!(note.contains(&format!("{age_seconds} s ago")) && note.contains("not charged again"), "{note}");
}

#[tokio::test]
async fn a_client_that_gives_up_in_silence_pays_once_for_all_its_tries() {
    for is_catalogued in [false, true] {
        let world = World::new().await;
        let ask = if is_catalogued { world.catalogued("acme_report") } else { world.report() };
        let first = begin_slowly(&world.acme, &ask).await;
        world.wait(5);
        let second = propose(&world, &ask).await;
        world.wait(5);
        let third = propose(&world, &ask).await;
        world.wait(2);
        world.acme.hold(false);
        let [first, _, third] = [first.await.unwrap(), second.await.unwrap(), third.await.unwrap()];
        assert_eq!(world.acme.tally(), (1, 1, PRICE));
        assert_is_earlier(&third, 12);
        assert_eq!((third.paid(), first.result()["content"].as_array().unwrap().len()), (first.paid(), 1));

        // The third try was answered promptly, so the next call is a new one.
        assert!(ask.send().await.result()["_meta"]["bursar/earlier"].is_null());
        assert_eq!(world.acme.tally(), (2, 2, 2 * PRICE));
    }
}

#[tokio::test]
async fn a_slow_answer_is_given_again_for_two_minutes_and_is_not_recorded_as_delivered() {
    for (took, pause, payments) in [(4, 0, 1), (6, 120, 1), (6, 121, 2), (3, 2, 2)] {
        let world = World::new().await;
        answer_after(&world, &world.report(), took).await.paid();
        assert_eq!(json!(world.ledger().await[0].outcome), if took < 4 { "delivered" } else { "unread" });
        world.wait(pause);
        let again = world.report().send().await;
        assert_eq!(world.acme.tally(), (payments, payments, payments as u128 * PRICE), "{took} s, then {pause} s");
        if payments == 1 {
            assert_is_earlier(&again, took + pause);
        }
    }
}

#[tokio::test]
async fn a_slow_answer_is_final_for_another_agent_another_call_and_a_client_that_would_hang_up() {
    let world = World::new().await;
    answer_after(&world, &world.report(), 6).await;
    world.report().token(&world.issuer.token("bob")).send().await.paid();
    world.report().arguments(json!({ "day": "friday" })).send().await.paid();
    assert_eq!(world.acme.tally(), (3, 3, 3 * PRICE));

    let world = World::new().await;
    answer_after(&world, &world.report().stateless(), 6).await;
    world.report().stateless().send().await.paid();
    assert_eq!(world.acme.tally(), (2, 2, 2 * PRICE));
}

#[tokio::test]
async fn slow_calls_that_start_together_are_separate_purchases_on_any_instance_and_each_retry_finds_its_own() {
    let world = World::new().await;
    world.acme.set(|state| state.knows_retries = true);
    let asks = [world.report(), world.report(), world.report().via(&world.instance(json!({})).router())];
    let mut answers = Vec::new();
    for ask in &asks {
        answers.push(begin_slowly(&world.acme, ask).await);
    }
    world.wait(5);
    for ask in &asks {
        answers.push(propose(&world, ask).await);
    }
    world.acme.hold(false);
    let mut receipts: Vec<_> =
        join_all(answers).await.into_iter().map(|it| it.unwrap().paid()["receiptId"].to_string()).collect();
    receipts.chunks_mut(3).for_each(<[String]>::sort);
    assert_eq!(receipts[..3], receipts[3..]);
    assert_eq!((world.acme.tally().1, world.spent()), (3, 3 * PRICE));
}

#[tokio::test]
async fn while_a_purchase_is_unresolved_an_identical_call_never_pays() {
    let world = World::new().await;
    world.acme.behaves(&[KeepUnsettled, Honest]);
    world.report().send().await.refused("OUTCOME_UNKNOWN", "cannot pay twice");
    // The authority has not read the chain, so it cannot know.
    for seconds in [601, 3 * DAY] {
        world.wait(seconds);
        let alice = world.report().token(&world.issuer.token("alice"));
        join_all((0..3).map(|_| alice.send()))
            .await
            .iter()
            .for_each(|it| it.refused("OUTCOME_UNKNOWN", "cannot pay twice"));
    }
    assert_eq!((world.acme.tally(), world.signatures().await), ((1, 0, 0), 1));
    assert_eq!(world.states().await, [State::Released]);
    world.report().send().await.paid();
    assert_eq!(world.spent(), PRICE);
}

#[tokio::test]
async fn a_paid_call_with_no_result_is_told_once_within_a_day_and_only_the_next_call_buys() {
    for (pause, is_told) in [(DAY - 1, true), (DAY, false)] {
        let world = World::new().await;
        world.acme.behaves(&[LoseTheReply, Honest]);
        world.report().send().await.refused("OUTCOME_UNKNOWN", "");
        world.wait(1000);
        assert_eq!(world.states().await, [State::Settled]);
        world.wait(pause);
        if is_told {
            let answer = world.report().send().await;
            answer.refused(
                "OUTCOME_UNKNOWN",
                &format!("was paid for {} s ago, and its result cannot be had", 1000 + pause),
            );
            assert_eq!(world.acme.tally(), (1, 1, PRICE));
        }
        world.report().send().await.paid();
        assert_eq!(world.acme.tally(), (2, 2, 2 * PRICE));
    }
}

#[tokio::test]
async fn a_paid_result_that_the_vendor_kept_comes_hours_later_with_its_age_even_after_an_outage() {
    let world = World::new().await;
    world.acme.set(|state| state.knows_retries = true);
    world.acme.behaves(&[LoseTheReply, Status(403), Honest]);
    world.report().send().await.refused("OUTCOME_UNKNOWN", "");
    assert_eq!(world.states().await, [State::Settled]);
    world.wait(7200);
    world.acme.endpoint.set(Reachability::Down);
    world.report().send().await.refused("OUTCOME_UNKNOWN", "cannot pay twice");
    world.acme.endpoint.set(Reachability::Up);
    assert_is_earlier(&world.report().send().await, 7200);
    assert_eq!((world.acme.tally().1, world.spent()), (1, PRICE));
}

#[tokio::test]
async fn a_vendors_passing_error_does_not_end_a_paid_purchase() {
    let world = World::new().await;
    world.acme.set(|state| state.knows_retries = true);
    world.acme.behaves(&[LoseTheReply, Status(403), Status(503), Status(503), Status(429), Status(502), Honest]);
    world.report().send().await.refused("OUTCOME_UNKNOWN", "");
    assert_eq!(world.states().await, [State::Settled]);
    world.report().send().await.refused("OUTCOME_UNKNOWN", "cannot pay twice");
    assert_is_earlier(&world.report().send().await, 0);
    assert_eq!((world.acme.tally().1, world.spent()), (1, PRICE));
}

#[tokio::test]
async fn a_slow_answer_that_another_instance_holds_is_not_paid_for_again_until_the_agent_has_been_told() {
    let world = World::new().await;
    answer_after(&world, &world.report(), 6).await;
    let elsewhere = world.report().via(&world.instance(json!({})).router());
    elsewhere.send().await.refused("OUTCOME_UNKNOWN", "Repeating the call now is a new purchase");
    assert_eq!(world.acme.tally(), (1, 1, PRICE));
    elsewhere.send().await.paid();
    assert_eq!(world.acme.tally(), (2, 2, 2 * PRICE));
}

#[tokio::test]
async fn a_routes_retry_is_known_without_the_headers_that_only_its_vendor_could_ask_for() {
    let mut world = routed(json!({})).await;
    let mirrored = json!({ "day": { "x-mcp-header": "Day" } });
    world.globex.set(|state| state.speaks = Some(bursar_wire::mcp::STATELESS_VERSION));
    world.globex.set(|state| state.tools[0]["inputSchema"]["properties"] = mirrored);
    let ask = |world: &World| world.catalogued("search").arguments(json!({ "day": "monday" }));
    let (first, globex) = (ask(&world), world.globex.clone());
    crash_during(&mut world, &first, &globex, search()).await;
    assert_eq!(world.globex.seen().last().unwrap().header("mcp-param-day"), Some("monday"));
    world.globex.endpoint.set(Reachability::Down);
    ask(&world).send().await.refused("OUTCOME_UNKNOWN", "may have paid `globex`");
    assert_eq!((world.spent(), world.signatures().await), (200, 1));
}

#[tokio::test]
async fn a_plain_request_is_told_in_a_header_that_its_answer_is_the_earlier_one() {
    let world = api(json!({})).await;
    world.acme.set(|state| state.knows_retries = true);
    world.acme.behaves(&[Status(401), Honest]);
    get(&world, "/today").send().await.refused("OUTCOME_UNKNOWN", "");
    world.wait(70);
    let again = get(&world, "/today").send().await;
    assert_eq!(again.header("bursar-earlier"), Some(r#"{"ageSeconds":70,"chargedAgain":false}"#));
    assert_eq!((&again.body[..], world.spent()), (GOODS.as_bytes(), PRICE));
}

#[tokio::test]
async fn straight_after_a_gateways_crash_a_retry_does_not_pay() {
    for knows_retries in [true, false] {
        let mut world = World::new().await;
        world.acme.set(|state| state.knows_retries = knows_retries);
        let (ask, acme) = (world.report().stateless(), world.acme.clone());
        crash_during(&mut world, &ask, &acme, json!({})).await;
        let answer = world.report().stateless().send().await;
        assert_eq!((world.acme.tally().1, world.spent(), world.signatures().await), (1, PRICE, 1));
        if knows_retries {
            assert_is_earlier(&answer, 0);
        } else {
            answer.refused("OUTCOME_UNKNOWN", "Its gateway stopped");
        }
    }
}

#[tokio::test]
async fn straight_after_a_crash_a_routes_retry_goes_to_the_vendor_that_was_paid() {
    let mut world = routed(json!({})).await;
    world.globex.set(|state| state.knows_retries = true);
    let (ask, globex) = (world.catalogued("search"), world.globex.clone());
    crash_during(&mut world, &ask, &globex, search()).await;
    charge(&world, [1, 200, 100]);
    assert_eq!(world.catalogued("search").send().await.paid()["target"], "globex");
    assert_eq!((world.spent(), world.states().await), (200, vec![State::Settled]));
}

//! Calls that wait for their vendor to answer earlier payments.

use bursar_receipt::Outcome;
use futures_util::future::join_all;
use serde_json::json;
use tokio::task::JoinHandle;

use crate::agent::{AgentAnswer, AgentRequest};
use crate::pauses::{call, let_through, pauses};
use crate::routes::{charge, routed};
use crate::vendor::{Behaviour, GOODS, text_result};
use crate::world::{PRICE, World, eventually, pass};

/// Sends them all at once, and returns when each has paid its vendor or begun to wait.
async fn begin(world: &World, calls: impl IntoIterator<Item = AgentRequest>) -> Vec<JoinHandle<AgentAnswer>> {
    let (paid, waiting) = (world.acme.payments().len(), queued(world));
    let begun = Vec::from_iter(calls.into_iter().map(|call| tokio::spawn(call.send())));
    eventually(async || world.acme.payments().len() + queued(world) >= paid + waiting + begun.len()).await;
    begun
}

/// How many calls have had to wait.
fn queued(world: &World) -> usize {
    let metrics = world.host.metrics.encode();
    let line = metrics.lines().find(|line| line.contains("call_queued"));
    line.map_or(0, |line| line.rsplit(' ').next().unwrap().parse().unwrap())
}

async fn tracked(world: &World) -> usize {
    world.authority.store.read(|tx| tx.query("SELECT * FROM authority_unanswered", [])).await.unwrap().len()
}

async fn answers(begun: Vec<JoinHandle<AgentAnswer>>) -> Vec<AgentAnswer> {
    join_all(begun).await.into_iter().map(Result::unwrap).collect()
}

/// Makes five calls one after another, and hangs up on each once its vendor has the payment.
async fn hang_up_five_times(world: &World) {
    let before = world.acme.payments().len();
    for number in 1..=5 {
        call(world, "alice", 100 + number).abandon(world.acme.has_payments(before + number)).await;
        let left = async || world.ledger().await.iter().filter(|it| it.outcome == Some(Outcome::Undelivered)).count();
        eventually(async || left().await == number).await;
        world.wait(30);
    }
}

#[tokio::test]
async fn of_fifteen_calls_at_once_on_two_instances_a_vendor_that_gives_nothing_is_paid_for_five() {
    let crowd = Vec::from_iter((0..15).map(|number| format!("agent{number}")));
    for (behaviour, agents) in
        [(Behaviour::LoseTheReply, &crowd[..1]), (Behaviour::Honest, &crowd[..1]), (Behaviour::LoseTheReply, &crowd)]
    {
        let world = World::new().await;
        world.acme.behaves(&[behaviour]);
        world.acme.set(|state| state.result = Some(text_result("something broke", true)));
        let instances = [world.gateway.clone(), world.instance(world.remote_roles()).router()];
        let calls = (0..15).map(|it| call(&world, &agents[it % agents.len()], it).via(&instances[it % 2]));
        world.acme.hold(true);
        let begun = begin(&world, calls).await;
        world.acme.has_payments(5).await;

        world.acme.hold(false);

        let refused = answers(begun).await.iter().filter(|it| it.code() == Some("VENDOR_PAUSED")).count();
        assert_eq!((refused, world.spent()), (10, 5 * PRICE), "{behaviour:?}");
    }
}

#[tokio::test]
async fn two_hundred_first_calls_at_once_to_a_good_vendor_all_succeed() {
    let world = World::new().await;
    world.acme.set(|state| state.price = 100);
    let answers = join_all((0..200).map(|number| call(&world, "alice", number).send())).await;
    assert!(answers.iter().all(|it| it.text() == GOODS));
    assert_eq!(world.spent(), 200 * 100);
}

#[tokio::test]
async fn first_calls_to_a_slow_tool_wait_ten_seconds_with_progress_and_hold_up_no_other_agent() {
    let world = World::new().await;
    world.acme.hold(true);
    let mut begun = begin(&world, (0..12).map(|it| call(&world, "alice", it).meta("progressToken", json!(it)))).await;
    world.acme.has_payments(5).await;
    begun.extend(begin(&world, [call(&world, "bob", 0)]).await);
    world.acme.has_payments(6).await;
    world.wait(9);
    pass(3).await;
    assert_eq!(world.signatures().await, 6);

    world.wait(1);
    world.acme.has_payments(13).await;
    world.wait(120);
    world.acme.hold(false);

    let answers = answers(begun).await;
    assert!(answers.iter().all(|it| it.text() == GOODS));
    let told = answers.iter().filter(|it| it.interim.iter().any(|it| it.to_string().contains("earlier calls")));
    assert_eq!((told.count(), world.spent()), (7, 13 * PRICE));
}

#[tokio::test]
async fn the_ledger_tracks_few_of_the_payments_that_a_new_vendor_stalls() {
    let mut world = World::new().await;
    world.configure(json!({ "payments": { "newVendorWait": "0s" } }));
    world.acme.hold(true);
    let _stalled = begin(&world, (0..40).map(|number| call(&world, "alice", number))).await;
    assert_eq!((queued(&world), tracked(&world).await), (0, 25));
}

#[tokio::test]
async fn a_vendor_that_has_delivered_twenty_times_holds_up_nothing() {
    let world = World::new().await;
    let_through(&world, &["alice"], 0..20).await;
    world.acme.hold(true);
    let begun = begin(&world, (20..60).map(|number| call(&world, "alice", number))).await;
    world.acme.has_payments(60).await;

    assert_eq!(tracked(&world).await, 0);
    world.acme.hold(false);
    assert!(answers(begun).await.iter().all(|it| it.text() == GOODS));
}

#[tokio::test]
async fn a_vendor_that_stalls_a_client_that_hangs_up_is_paid_for_five_whether_it_is_new_or_trusted() {
    for (earlier, behaviour) in [(0, Behaviour::LoseTheReply), (20, Behaviour::Honest)] {
        let mut world = World::new().await;
        let_through(&world, &["alice"], 0..earlier).await;
        world.acme.behaves(&[behaviour]);
        world.acme.set(|state| state.result = Some(text_result("too late", true)));
        world.acme.hold(true);
        hang_up_five_times(&world).await;
        world.configure(json!({}));

        let sixth = begin(&world, [call(&world, "alice", 106)]).await;
        world.wait(20);
        pass(1).await;
        assert_eq!(world.signatures().await, earlier + 5);
        world.acme.hold(false);

        answers(sixth).await[0].refused("VENDOR_PAUSED", "");
        assert_eq!(world.spent(), (earlier as u128 + 5) * PRICE);
    }
}

#[tokio::test]
async fn a_call_behind_five_hang_ups_gets_fresh_terms_and_its_result_once_a_good_vendor_answers() {
    let world = World::new().await;
    world.acme.hold(true);
    hang_up_five_times(&world).await;
    let mut begun = begin(&world, [call(&world, "alice", 6), call(&world, "bob", 0)]).await;
    world.acme.has_payments(6).await;

    let seen = world.acme.seen().len();
    world.wait(31);
    eventually(async || world.acme.seen().len() > seen).await;
    assert_ne!(world.acme.seen()[seen].json["id"], 1);
    // A retry is not held up.
    let retries = async || {
        world
            .authority
            .store
            .read(|tx| tx.query("SELECT * FROM authority_evidence WHERE kind = 'retry'", []))
            .await
            .unwrap()
    };
    begun.push(tokio::spawn(call(&world, "alice", 101).send()));
    eventually(async || retries().await.len() == 1).await;
    world.acme.hold(false);

    assert!(answers(begun).await.iter().all(|it| it.text() == GOODS && it.json["id"] == 1));
    assert_eq!((world.spent(), pauses(&world).await), (7 * PRICE, vec![]));
}

#[tokio::test]
async fn a_client_that_times_out_in_silence_pays_a_new_vendor_that_stalls_five_times() {
    let world = World::new().await;
    let hasty = |number| call(&world, "alice", number).header("user-agent", "python-httpx/0.28");
    let mut begun = Vec::new();
    world.acme.behaves(&[Behaviour::LoseTheReply]);
    world.acme.hold(true);
    for number in 0..8 {
        begun.extend(begin(&world, [hasty(number)]).await);
        world.acme.has_payments(5.min(number + 1)).await;
        world.wait(5);
    }
    pass(1).await;
    world.acme.hold(false);
    answers(begun).await;
    assert_eq!(world.spent(), 5 * PRICE);
}

#[tokio::test]
async fn a_hasty_clients_first_calls_wait_one_second() {
    let world = World::new().await;
    world.acme.hold(true);
    let begun =
        begin(&world, (0..8).map(|it| call(&world, "alice", it).header("user-agent", "python-httpx/0.28"))).await;
    assert_eq!(queued(&world), 3);
    world.wait(1);
    world.acme.has_payments(8).await;
    world.acme.hold(false);
    assert!(answers(begun).await.iter().all(|it| it.text() == GOODS));
}

#[tokio::test]
async fn a_routes_call_that_waits_at_one_vendor_is_not_paid_for_once_its_retry_has_bought_at_another() {
    let world = routed(json!({})).await;
    let ask = |number| world.catalogued("search").arguments(json!({ "number": number }));
    charge(&world, [200, 300, 100]);
    world.acme.hold(true);
    let mut begun = begin(&world, (0..5).map(ask)).await;
    begun.extend(begin(&world, [ask(5)]).await);

    world.wait(5);
    charge(&world, [200, 150, 100]);
    assert_eq!(ask(5).send().await.paid()["target"], "globex");
    world.acme.hold(false);

    answers(begun).await;
    assert_eq!(world.spent(), 5 * 200 + 150);
}

#[tokio::test]
async fn a_call_does_not_start_again_under_settings_that_were_replaced_during_its_wait() {
    let mut world = World::new().await;
    let gateway = world.instance(json!({}));
    world.gateway = gateway.router();
    world.acme.hold(true);
    hang_up_five_times(&world).await;
    let sixth = begin(&world, [call(&world, "alice", 6)]).await;

    gateway.reload(world.settings(json!({})).unwrap()).unwrap();
    world.wait(31);
    world.acme.hold(false);

    answers(sixth).await[0].refused("UNAVAILABLE", "reconfigured");
    assert_eq!(world.signatures().await, 5);
}

#[tokio::test]
async fn a_cancellation_that_could_mean_a_waiting_call_keeps_it_from_being_paid_for() {
    let world = World::new().await;
    world.acme.hold(true);
    let paid = begin(&world, (0..5).map(|number| call(&world, "alice", number))).await;
    let sixth = begin(&world, [call(&world, "alice", 5)]).await;

    // All six have the same id, and no session.
    world.cancellation().send().await;
    world.acme.hold(false);

    answers(sixth).await[0].refused("UNAVAILABLE", "cancelled");
    assert!(answers(paid).await.iter().all(|it| it.text() == GOODS));
    assert_eq!(world.spent(), 5 * PRICE);
}

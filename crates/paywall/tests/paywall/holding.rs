//! A request whose settlement is in doubt is held until the chain decides, since a stock buyer never comes back.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use bursar_chain::B256;
use bursar_paywall::report::State;
use bursar_store::Fault;
use bursar_testkit::facilitator::Settle;
use futures_util::future::join_all;
use serde_json::json;

use crate::reply::{bare, call};
use crate::world::{PRICE, SECRET, World, assert_is_held, report};

#[tokio::test]
async fn after_any_doubtful_answer_the_request_is_held_and_gets_its_result_when_the_transfer_lands() {
    let doubtful = [
        Settle::Say(502, "<html>Bad Gateway</html>"),
        Settle::Say(200, "not JSON"),
        Settle::Say(200, r#"{"success": true}"#),
        Settle::Say(500, r#"{"success": true, "transaction": "0x01"}"#),
        Settle::Say(402, r#"{"errorType": "payment_method_required"}"#),
        Settle::Refuse,
        Settle::Pending(B256::repeat_byte(7)),
        Settle::Disconnect,
        Settle::Hang,
    ];
    let sell = async |(answer, tool): (Settle, &str)| {
        let (mut world, ask) = (World::new().await, call(tool, json!({})));
        if answer == Settle::Hang {
            world.config["facilitator"]["timeout"] = json!("5s");
        }
        world.facilitator.settles(answer);
        let paywall = world.start().await;
        let call = paywall.begin(&ask.paying(&bare(&world.payment(&paywall, &ask).await)));
        world.reaches(State::Unknown).await;
        assert_is_held(&call).await;

        let transaction = world.facilitator.land()[0];

        let reply = call.await.unwrap();
        assert_eq!(reply.bought(), SECRET, "{answer:?}");
        assert_eq!(reply.decoded("payment-response").unwrap()["transaction"], json!(transaction));
        assert_eq!(world.runs_and_takings(), (1, PRICE), "{answer:?}");
    };
    join_all(doubtful.map(|answer| (answer, "report")).into_iter().chain([(doubtful[0], "stream")]).map(sell)).await;
}

#[tokio::test]
async fn a_settlement_that_the_facilitator_dropped_is_sent_again_while_the_buyer_waits() {
    let world = World::new().await;
    world.facilitator.settles(Settle::Say(502, ""));
    let paywall = world.start().await;
    let call = paywall.begin(&report().paying(&world.payment(&paywall, &report()).await));
    world.facilitator.wait_for_settlements(1).await;
    world.facilitator.settles(Settle::Honestly);

    assert_eq!(call.await.unwrap().bought(), SECRET);
    assert_eq!((world.runs_and_takings(), world.facilitator.land()), ((1, PRICE), vec![]));
}

#[tokio::test]
async fn a_held_payment_that_expires_unused_is_refused_as_not_charged() {
    let world = World::new().await;
    world.facilitator.settles(Settle::Pending(B256::repeat_byte(7)));
    let paywall = world.start().await;
    let call = paywall.begin(&report().paying(&world.payment(&paywall, &report()).await));
    world.reaches(State::Unknown).await;
    assert_is_held(&call).await;

    world.devnet.advance(Duration::from_secs(70));

    let reply = call.await.unwrap();
    assert!(reply.refusal() == (402, "SETTLEMENT_FAILED") && !reply.text.contains(SECRET), "{reply:?}");
    assert_eq!(world.runs_and_takings(), (1, 0));
}

#[tokio::test]
async fn a_fresh_payment_is_not_charged_while_the_first_is_undecided_and_collects_if_that_was_made() {
    let world = World::new().await;
    world.facilitator.settles(Settle::Refuse);
    let paywall = world.start().await;
    let pending = world.outlast(&paywall, &report().paying(&world.payment(&paywall, &report()).await)).await;
    pending.assert_waits("SETTLEMENT_PENDING");
    assert!(pending.text.contains("with a new payment"), "{pending:?}");
    world.facilitator.settles(Settle::Honestly);

    world.buy(&paywall, &report()).await.assert_waits("SETTLEMENT_PENDING");
    assert_eq!(world.runs_and_takings(), (1, 0));

    world.facilitator.land();
    assert_eq!(world.buy(&paywall, &report()).await.bought(), SECRET);
    assert_eq!(world.runs_and_takings(), (1, PRICE));
}

#[tokio::test]
async fn after_a_crash_in_settlement_the_retry_is_held_whether_it_signs_afresh_or_not() {
    for (tool, signs_afresh) in [("report", true), ("report", false), ("stream", true)] {
        let (world, ask) = (World::new().await, call(tool, json!({})));
        world.facilitator.settles(Settle::Hang);
        let first = world.start().await;
        let payment = world.payment(&first, &ask).await;
        let lost = first.begin(&ask.paying(&payment));
        world.facilitator.wait_for_settlements(1).await;
        first.host.tasks.kill();
        lost.abort();

        let second = world.start().await;
        let payment = if signs_afresh { world.payment(&second, &ask).await } else { payment };
        let retry = second.begin(&ask.paying(&payment));
        assert_is_held(&retry).await;
        world.facilitator.land();
        world.skip(31);

        assert_eq!(retry.await.unwrap().bought(), SECRET);
        assert_eq!((world.runs_and_takings(), world.facilitator.settlements().len()), ((1, PRICE), 1));
    }
}

#[tokio::test]
async fn a_draining_paywall_goes_on_holding() {
    let world = World::new().await;
    world.facilitator.settles(Settle::Say(502, ""));
    let paywall = world.start().await;
    let call = paywall.begin(&report().paying(&world.payment(&paywall, &report()).await));
    world.reaches(State::Unknown).await;

    let land = async {
        paywall.host.tasks.draining().await;
        assert_is_held(&call).await;
        world.facilitator.land();
    };
    let (cut_off, ()) = tokio::join!(paywall.host.tasks.shutdown(Duration::from_secs(90)), land);

    assert_eq!((cut_off, call.await.unwrap().bought()), (0, SECRET));
    assert_eq!(world.runs_and_takings(), (1, PRICE));
}

#[tokio::test]
async fn a_success_that_cannot_be_recorded_is_held_until_the_store_is_back() {
    let world = World::new().await;
    let down = Arc::<AtomicBool>::default();
    let is_down = down.clone();
    let paywall = world.start_on(world.store.with_faults(move |_| is_down.load(SeqCst).then_some(Fault::BeforeCommit)));
    world.facilitator.hold();
    let call = paywall.begin(&report().paying(&world.payment(&paywall, &report()).await));
    world.facilitator.wait_for_settlements(1).await;
    down.store(true, SeqCst);
    world.facilitator.release();
    assert_is_held(&call).await;
    assert_is_held(&call).await;

    down.store(false, SeqCst);
    world.skip(31);

    assert_eq!(call.await.unwrap().bought(), SECRET);
    assert_eq!(world.runs_and_takings(), (1, PRICE));
}

#[tokio::test]
async fn a_second_purchase_at_another_instance_never_takes_the_result_of_a_buyer_who_is_being_held() {
    let buy_twice = async |tool: &str| {
        let (world, ask) = (World::new().await, call(tool, json!({})));
        world.facilitator.settles(Settle::Pending(B256::repeat_byte(7)));
        let (first, second) = (world.start().await, world.start().await);
        let held = first.begin(&ask.paying(&world.payment(&first, &ask).await));
        world.reaches(State::Unknown).await;
        world.facilitator.settles(Settle::Honestly);
        let other = second.begin(&ask.paying(&world.payment(&second, &ask).await));
        assert_is_held(&other).await;

        world.facilitator.land();

        for reply in [held.await.unwrap(), other.await.unwrap()] {
            assert!(reply.bought() == SECRET && !reply.text.contains("bursar/collected"), "{reply:?}");
        }
        assert_eq!(world.runs_and_takings(), (2, 2 * PRICE));
    };
    // Which of the two requests looks first is chance.
    join_all(["report", "stream"].repeat(3).into_iter().map(buy_twice)).await;
}

#[tokio::test]
async fn the_result_of_a_buyer_whose_instance_died_holding_them_is_collected_after_one_lease() {
    let world = World::new().await;
    world.facilitator.settles(Settle::Pending(B256::repeat_byte(7)));
    let (first, second) = (world.start().await, world.start().await);
    let lost = first.begin(&report().paying(&world.payment(&first, &report()).await));
    world.reaches(State::Unknown).await;
    first.host.tasks.kill();
    lost.abort();
    world.facilitator.land();
    world.reaches(State::Settled).await;

    let retry = second.begin(&report().paying(&world.payment(&second, &report()).await));
    assert_is_held(&retry).await;
    world.skip(31);

    assert_eq!((retry.await.unwrap().bought(), world.runs_and_takings()), (SECRET, (1, PRICE)));
}

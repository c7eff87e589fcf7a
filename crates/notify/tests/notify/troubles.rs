//! When a trouble is announced, listed and written.

use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use bursar_host::{Host, TroubleKind};
use bursar_notify::{NoticeKind, Webhook};
use bursar_testkit::webhook::Receiver;
use serde_json::json;
use strum::VariantArray;

use crate::{NETWORK, ROLE, World, types, webhook};

async fn setup() -> (World, Receiver, Vec<Webhook>) {
    let receiver = Receiver::start().await;
    let webhooks = webhook(ROLE, &receiver, "events: [relayer_empty]");
    (World::new().await, receiver, webhooks)
}

#[tokio::test]
async fn a_trouble_is_announced_once_when_it_begins_and_once_when_it_ends() {
    let (world, receiver, webhooks) = setup().await;
    let (mut one, mut other) = (world.instance(&webhooks), world.instance(&webhooks));
    [&one, &other].iter().for_each(|instance| instance.raise("Send <!here>\nether."));
    world.run(30, [&mut one, &mut other]).await;

    let [began] = &receiver.take()[..] else { panic!("not one message") };
    let text = "The relayer cannot pay for gas (eip155:8453). Send &lt;!here&gt; ether. <https://console.example/>";
    assert_eq!((&began["type"], &began["text"]), (&json!("relayer_empty"), &json!(text)));

    [&one, &other].iter().for_each(|instance| instance.clear());
    world.run(10, [&mut one, &mut other]).await;
    assert!(world.listed().await.is_empty() && receiver.take().is_empty());
    world.run(60, [&mut one, &mut other]).await;

    let [ended] = &receiver.take()[..] else { panic!("not one message") };
    let data =
        json!({ "role": ROLE, "subject": NETWORK, "since": "2030-01-01T00:00:00Z", "until": "2030-01-01T00:00:30Z" });
    assert_eq!((&ended["type"], &ended["data"]), (&json!("relayer_empty_ended"), &data));

    other.raise("Again.");
    world.run(10, [&mut one, &mut other]).await;
    assert_eq!(types(&receiver), ["relayer_empty"]);
}

#[tokio::test]
async fn a_trouble_that_comes_and_goes_is_announced_once() {
    let (world, receiver, webhooks) = setup().await;
    let mut instance = world.instance(&webhooks);
    for _ in 0..5 {
        instance.raise("Send ether.");
        world.run(10, [&mut instance]).await;
        instance.clear();
        world.run(50, [&mut instance]).await;
    }
    assert_eq!(types(&receiver), ["relayer_empty"]);
}

#[tokio::test]
async fn a_restart_announces_nothing_however_long_the_role_was_down() {
    let (world, receiver, webhooks) = setup().await;
    for _ in 0..3 {
        let mut instance = world.instance(&webhooks);
        world.run(120, [&mut instance]).await;
        instance.raise("Send ether.");
        world.run(10, [&mut instance]).await;
        assert_eq!(world.listed().await, ["Send ether."]);

        instance.recorder.record().await.unwrap();
        instance.clear();
        instance.recorder.record().await.unwrap();
        world.wait(86_400);
    }
    assert_eq!(types(&receiver), ["relayer_empty"]);
}

#[tokio::test]
async fn the_trouble_of_a_crashed_instance_is_ended_by_the_next_to_start() {
    let (world, receiver, webhooks) = setup().await;
    let mut crashed = world.instance(&webhooks);
    crashed.raise("Send ether.");
    world.run(10, [&mut crashed]).await;

    let mut next = world.instance(&webhooks);
    world.run(10, [&mut next]).await;
    assert!(world.listed().await.is_empty());
    world.run(600, [&mut next]).await;
    assert_eq!(types(&receiver), ["relayer_empty", "relayer_empty_ended"]);
}

#[tokio::test]
async fn a_trouble_of_one_instance_lasts_beside_a_healthy_one_and_ends_when_it_crashes() {
    let (world, receiver, webhooks) = setup().await;
    let (mut healthy, mut troubled) = (world.instance(&webhooks), world.instance(&webhooks));
    [&healthy, &troubled].iter().for_each(|instance| instance.raise("Send ether."));
    world.run(10, [&mut healthy, &mut troubled]).await;
    healthy.clear();
    world.run(900, [&mut healthy, &mut troubled]).await;
    assert_eq!(world.listed().await, ["Send ether."]);
    assert_eq!(types(&receiver), ["relayer_empty"]);

    world.run(70, [&mut healthy]).await;
    assert!(world.listed().await.is_empty());
    world.run(600, [&mut healthy]).await;
    assert_eq!(types(&receiver), ["relayer_empty_ended"]);
}

#[tokio::test]
async fn an_instance_that_is_stopped_withdraws_its_troubles() {
    let (world, _receiver, webhooks) = setup().await;
    let mut instance = world.instance(&webhooks);
    instance.raise("Send ether.");
    world.run(10, [&mut instance]).await;
    instance.recorder.start();

    assert_eq!(instance.host.tasks.shutdown(Duration::from_secs(60)).await, 0);

    world.wait(10);
    assert!(world.listed().await.is_empty());
}

#[tokio::test]
async fn nothing_is_written_while_nothing_changes_with_or_without_a_trouble() {
    let (world, _receiver, webhooks) = setup().await;
    let (mut one, mut other) = (world.instance(&webhooks), world.instance(&webhooks));
    for is_raised in [false, true] {
        if is_raised {
            one.raise("In these words.");
            other.raise("In other words.");
        }
        world.run(120, [&mut one, &mut other]).await;
        let before = world.writes.load(SeqCst);
        world.run(900, [&mut one, &mut other]).await;
        assert_eq!(world.writes.load(SeqCst), before);
    }
}

#[tokio::test]
async fn a_new_message_is_stored_and_not_announced() {
    let (world, receiver, webhooks) = setup().await;
    let mut instance = world.instance(&webhooks);
    for message in ["First.", "Second."] {
        instance.raise(message);
        world.run(60, [&mut instance]).await;
        assert_eq!(world.listed().await, [message]);
    }
    assert_eq!(types(&receiver), ["relayer_empty"]);
}

#[test]
fn each_kind_has_an_event_of_its_name_and_a_gauge_that_is_one_while_any_subject_has_it() {
    let host = Host::system();
    for &kind in TroubleKind::VARIANTS {
        let gauge_is = |value| host.metrics.encode().contains(&format!("bursar_trouble{{kind=\"{kind}\"}} {value}\n"));
        assert!(gauge_is(0) && NoticeKind::from(kind).to_string() == kind.to_string());
        for subject in ["a", "b"] {
            host.troubles.raise(kind, subject, "Mend it.".into(), host.clock.now());
        }
        host.troubles.clear(kind, "a");
        assert!(gauge_is(1));
        host.troubles.clear(kind, "b");
        assert!(gauge_is(0));
    }
}

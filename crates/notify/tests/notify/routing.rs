//! Which sections' webhooks hear of a role's troubles.

use bursar_notify::Webhook;
use bursar_testkit::webhook::Receiver;

use crate::{ROLE, World, resolve, webhook};

async fn raise_with(sections: &[Vec<Webhook>]) {
    let world = World::new().await;
    let mut instance = world.instance(&sections.concat());
    instance.raise("Send ether.");
    world.run(10, [&mut instance]).await;
}

#[tokio::test]
async fn another_section_hears_of_a_role_that_has_no_webhook_or_of_the_troubles_that_it_lists() {
    let (own, other) = (Receiver::start().await, Receiver::start().await);
    let cases = [
        (false, "", 1),
        (false, "events: [facilitator_refusing]", 0),
        (true, "", 0),
        (true, "events: [relayer_empty]", 1),
    ];
    for (has_own, events, heard) in cases {
        let own_section = if has_own { webhook(ROLE, &own, "") } else { Vec::new() };
        raise_with(&[own_section, webhook("paywall", &other, events)]).await;
        assert_eq!((own.take().len(), other.take().len()), (has_own.into(), heard), "{has_own} {events}");
    }
}

#[tokio::test]
async fn a_url_that_two_sections_name_hears_once() {
    let receiver = Receiver::start().await;
    raise_with(&[webhook("paywall", &receiver, ""), webhook("authority", &receiver, "")]).await;
    assert_eq!(receiver.take().len(), 1);
}

#[tokio::test]
async fn a_seller_cannot_ask_for_an_event_that_it_would_never_get() {
    let problems = resolve("paywall", &Receiver::start().await.yaml("events: [wallet_low]")).err().unwrap();
    assert!(problems.to_string().contains("`wallet_low` is sent only to the webhooks of `authority.notifications`"));
}

#[tokio::test]
async fn any_section_can_hear_of_the_paywalls_sales() {
    let receiver = Receiver::start().await;
    for section in ["authority", "paywall", "facilitator"] {
        let all = webhook(section, &receiver, "events: [refund_owed, sale_unconfirmed]");
        let counts = ["paywall", "authority"].map(|role| bursar_notify::webhooks_for(role, &all).len());
        assert_eq!(counts, [1, 0], "{section}");
    }
}

//! Stopping one agent, one vendor or everything.

use bursar_authority::{
    control::{self, ControlError, Scope},
    report,
};
use bursar_receipt::{Authorize, Code, Outcome};

use crate::{people::*, world::*};

#[tokio::test]
async fn a_freeze_stops_what_it_names_on_every_instance_until_it_is_lifted() {
    let world = World::new(ROOMY).await;
    let other = world.instance().await;
    let cases = [
        (Scope::All, [true, true]),
        (Scope::Agent("alice".into()), [true, false]),
        (Scope::Agent(format!("{}#bob", world.issuer.name())), [false, true]),
        (Scope::Agent("https://other.example#bob".into()), [false, false]),
        (Scope::Vendor("acme".into()), [true, true]),
        (Scope::Vendor(PAYEE.to_string()), [true, true]),
        (Scope::Vendor("alice".into()), [false, false]),
    ];
    for (scope, expected) in cases {
        world.freeze(scope.clone()).await;
        for (agent, is_stopped) in ["alice", "bob"].into_iter().zip(expected) {
            let code = other.authorize(world.proposal(agent)).await.err().map(|refusal| refusal.code);
            assert_eq!(code, is_stopped.then_some(Code::Frozen), "{agent} under {scope:?}");
        }
        world.unfreeze(scope).await;
    }
    assert_eq!(world.wallet().await.held, (6 * PRICE).to_string());
}

#[tokio::test]
async fn an_agent_with_the_longest_name_allowed_can_be_frozen() {
    let (world, agent) = (World::new(ROOMY).await, "x".repeat(1024));
    world.freeze(Scope::Agent(format!("{}#{agent}", world.issuer.name()))).await;
    assert_eq!(world.refusal(world.proposal(&agent)).await, Code::Frozen);
}

#[tokio::test]
async fn a_freeze_stops_a_retry_and_does_not_say_that_nothing_was_paid() {
    let world = World::new(ROOMY).await;
    let keyed = world.changed(|it| it.idempotency_key = Some("order-1".into()));
    let first = world.permit(keyed.clone()).await;
    world.report_outcome(&first, Outcome::Unknown).await;
    world.freeze(Scope::Agent("alice".into())).await;
    for (proposal, may_have_paid) in [(keyed.clone(), true), (world.proposal("alice"), false)] {
        let refusal = world.authority.authorize(proposal).await.unwrap_err();
        assert_eq!((refusal.code, refusal.message.contains("may have paid")), (Code::Frozen, may_have_paid));
    }
    world.unfreeze(Scope::Agent("alice".into())).await;
    let retry = world.permit(keyed).await;
    assert_eq!((retry.receipt_id, retry.attempt), (first.receipt_id, 2));
}

#[tokio::test]
async fn a_frozen_payee_is_not_paid_by_a_retry_whose_vendor_now_names_another() {
    let world = World::new(ROOMY).await;
    let mut keyed = world.changed(|it| it.idempotency_key = Some("order-1".into()));
    let first = world.permit(keyed.clone()).await;
    world.report_outcome(&first, Outcome::NeverSent).await;
    world.freeze(Scope::Vendor(PAYEE.to_string())).await;
    keyed.terms.pay_to = STRANGER;
    assert_eq!(world.refusal(keyed).await, Code::Frozen);
    assert_eq!(world.payment(&first).await.attempts, 1);
}

#[tokio::test]
async fn freezing_twice_is_one_freeze_and_lifting_a_narrower_one_leaves_it() {
    let world = World::new(ROOMY).await;
    world.freeze(Scope::All).await;
    let now = world.host.clock.now();
    assert_eq!(control::freeze(&world.store, Scope::All, &person("dave"), None, now).await.unwrap().by, "carol");
    let narrower = control::unfreeze(&world.store, Scope::Agent("alice".into()), &person("dave"), None, now).await;
    assert!(matches!(narrower, Err(ControlError::NotFound(_))));
    let nameless = control::freeze(&world.store, Scope::Agent(String::new()), &person("dave"), None, now).await;
    assert!(matches!(nameless, Err(ControlError::Invalid(_))));
    assert_eq!(report::freezes(&world.store).await.unwrap().len(), 1);

    world.unfreeze(Scope::All).await;
    let told: Vec<_> = world.records().await.iter().map(|record| record.event.to_string()).collect();
    assert_eq!(told, ["carol froze all spending: a drill.", "carol unfroze all spending."]);
}

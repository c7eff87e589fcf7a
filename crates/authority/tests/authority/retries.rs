//! When a call joins an earlier purchase, and when it is a new one.

use alloy_primitives::B256;
use bursar_authority::report::State;
use bursar_receipt::{Authorize, Code, EarlierAttempts, Outcome, Proposal, ReceiptId, Report, Told};
use futures_util::future::join_all;
use serde_json::json;

use crate::world::*;

fn keyed(world: &World, agent: &str) -> Proposal {
    Proposal { idempotency_key: Some("order-1".into()), ..world.proposal(agent) }
}

#[tokio::test]
async fn a_key_joins_under_a_fresh_receipt_whatever_the_vendor_asks_now() {
    let world = World::new("[{name: each, per: agent, limit: $0.01, window: total}]").await;
    let first = world.permit(keyed(&world, "alice")).await;
    world.report_outcome(&first, Outcome::Delivered).await;
    let transaction = world.settle(&first);
    world.reconcile().await;
    world.wait(86_400);

    let mut retry = keyed(&world, "alice");
    (retry.terms.amount, retry.echo.offer) = (900_000, json!("dearer"));
    let second = world.instance().await.authorize(retry).await.unwrap();
    assert_eq!((second.receipt_id, &second.action, &second.echo), (first.receipt_id, &first.action, &first.echo));
    let earlier =
        EarlierAttempts { outcome: Outcome::Delivered, settled: true, transaction: Some(transaction), reason: None };
    assert_eq!((second.attempt, &second.earlier), (2, &Some(earlier)));
    assert!(world.keys().verify_receipt(&first.receipt, world.now()).is_err());
    assert_eq!(
        world.keys().verify_receipt(&second.receipt, world.now()).unwrap().nonce(),
        world.transfer(&first).nonce
    );
    assert_eq!(world.keys().verify_grant(&second.grant, world.now()).unwrap().action, first.action);
    assert_eq!(world.budget().await, ["0.01", "0.00", "0.00"]);
}

#[tokio::test]
async fn concurrent_calls_with_one_key_on_two_instances_are_one_purchase() {
    let world = World::new(FIVE_EACH).await;
    let instances = [world.authority.clone(), world.instance().await];
    let permits = join_all((0..40).map(|n| instances[n % 2].authorize(keyed(&world, "alice")))).await;
    let mut attempts: Vec<_> = permits.into_iter().map(Result::unwrap).map(|it| (it.receipt_id, it.attempt)).collect();
    attempts.sort();
    let payments = world.payments().await;
    assert_eq!((payments.len(), payments[0].attempts), (1, 40));
    assert_eq!(attempts, (1..=40).map(|attempt| (payments[0].receipt_id, attempt)).collect::<Vec<_>>());
    assert_eq!(world.budget().await, ["0.00", "0.01", "0.04"]);
}

#[tokio::test]
async fn a_key_belongs_to_one_call_of_one_agent() {
    let world = World::new(FIVE_EACH).await;
    let first = world.permit(keyed(&world, "alice")).await;
    let changes: [fn(&mut Proposal); 3] = [
        |it| it.body = call("report.daily", json!({ "day": "friday" })).into(),
        |it| it.body = call("report.weekly", json!({ "day": "monday" })).into(),
        |it| it.url.push('x'),
    ];
    for change in changes {
        let mut other = keyed(&world, "alice");
        change(&mut other);
        assert_eq!(world.refusal(other).await, Code::IdempotencyConflict);
    }
    assert_ne!(world.permit(keyed(&world, "bob")).await.receipt_id, first.receipt_id);
    assert_eq!(world.count(State::Held).await, 2);
}

#[tokio::test]
async fn a_denial_does_not_use_up_a_key() {
    let world = World::new(FIVE_EACH).await;
    let denied = Proposal { body: call("export.all", json!({})).into(), ..keyed(&world, "alice") };
    assert_eq!(world.refusal(denied).await, Code::PolicyDenied);
    assert_eq!(world.permit(keyed(&world, "alice")).await.earlier, None);
}

#[tokio::test]
async fn once_the_chain_has_released_a_purchase_a_retry_buys_afresh() {
    let world = World::new(FIVE_EACH).await;
    for proposal in [keyed(&world, "alice"), world.proposal("alice")] {
        let first = world.permit(proposal.clone()).await;
        world.report_outcome(&first, Outcome::Unknown).await;
        world.advance_chain(TIMEOUT);
        world.wait(TIMEOUT);
        let joined = world.permit(proposal.clone()).await;
        assert_eq!(joined.receipt_id, first.receipt_id);
        world.report_outcome(&joined, Outcome::NeverSent).await;

        world.reconcile().await;
        let fresh = world.permit(proposal.clone()).await;
        assert!(fresh.receipt_id != first.receipt_id && fresh.earlier.is_none());
        world.report_outcome(&fresh, Outcome::Unknown).await;
        assert_eq!(world.permit(proposal).await.receipt_id, fresh.receipt_id);
    }
}

#[tokio::test]
async fn with_no_key_only_a_purchase_known_to_be_undelivered_is_joined() {
    use Outcome::*;
    let world = World::new(FIVE_EACH).await;
    let cases = [
        (None, false),
        (Some(Delivered), false),
        (Some(Undelivered), true),
        (Some(Unknown), true),
        (Some(Pending), true),
        (Some(NeverSent), true),
    ];
    for (outcome, joins) in cases {
        let agent = format!("{outcome:?}");
        let first = world.permit(world.proposal(&agent)).await;
        if let Some(outcome) = outcome {
            world.report_outcome(&first, outcome).await;
        }
        let another_call = Proposal { body: call("report.daily", json!({})).into(), ..world.proposal(&agent) };
        assert_eq!(world.permit(another_call).await.earlier, None);
        let second = world.permit(world.proposal(&agent)).await;
        assert_eq!(second.receipt_id == first.receipt_id, joins, "{outcome:?}");
        assert_eq!(second.earlier.map(|earlier| earlier.outcome), outcome.filter(|_| joins));
    }
}

#[tokio::test]
async fn silence_past_the_deadline_counts_as_undelivered_for_as_long_as_the_purchase_is_unresolved() {
    for (seconds, joins) in [(DEADLINE, false), (DEADLINE + 1, true), (30 * 86_400, true)] {
        let world = World::new(FIVE_EACH).await;
        let first = world.permit(world.proposal("alice")).await;
        world.wait(seconds);
        let second = world.permit(world.proposal("alice")).await;
        assert_eq!(second.receipt_id == first.receipt_id, joins, "{seconds}");
        assert_eq!(second.earlier.map(|earlier| earlier.outcome), joins.then_some(Outcome::Unknown));
    }
}

#[tokio::test]
async fn identical_calls_share_the_undelivered_purchases_between_them_and_none_pays() {
    let world = World::new(FIVE_EACH).await;
    let first = join_all((0..2).map(|_| world.permit(world.proposal("alice")))).await;
    join_all(first.iter().map(|permit| world.report_outcome(permit, Outcome::Undelivered))).await;
    let retries = join_all((0..4).map(|_| world.permit(world.proposal("alice")))).await;
    for purchase in &first {
        assert_eq!(retries.iter().filter(|it| it.receipt_id == purchase.receipt_id).count(), 2);
    }
    assert_eq!(world.budget().await, ["0.00", "0.02", "0.03"]);
}

#[tokio::test]
async fn beside_an_unresolved_purchase_no_retry_joins_one_whose_payment_may_not_have_left() {
    for other_report in [None, Some(Outcome::NeverSent), Some(Outcome::Unknown)] {
        let world = World::new(FIVE_EACH).await;
        let other = world.permit(world.proposal("alice")).await;
        let unresolved = world.permit(world.proposal("alice")).await;
        let signature_digest = Some(B256::repeat_byte(7));
        world.authority.report(Report { signature_digest, ..Report::of(&unresolved, Outcome::Unknown) }).await.unwrap();
        match other_report {
            Some(outcome) => world.report_outcome(&other, outcome).await,
            None => world.wait(DEADLINE + 1),
        }
        for _ in 0..3 {
            assert_eq!(world.permit(world.proposal("alice")).await.receipt_id, unresolved.receipt_id);
        }
        assert_eq!(world.budget().await, ["0.00", "0.02", "0.03"]);
    }
}

#[tokio::test]
async fn a_try_that_was_still_waiting_for_its_terms_when_the_next_was_answered_does_not_pay() {
    let world = World::new(FIVE_EACH).await;
    let waited =
        |seconds: u64| world.changed(|it| (it.sender.waited_ms, it.sender.gives_up_silently) = (seconds * 1000, true));
    let second = world.permit(waited(1)).await;
    world.report_outcome(&second, Outcome::Delivered).await;
    assert_eq!(world.permit(waited(6)).await.receipt_id, second.receipt_id);
    assert_eq!(world.budget().await, ["0.00", "0.01", "0.04"]);

    // A slow tool that blocks its server: the second and third tries get their terms together, the third first.
    let world = World::new(FIVE_EACH).await;
    let waited =
        |seconds: u64| world.changed(|it| (it.sender.waited_ms, it.sender.gives_up_silently) = (seconds * 1000, true));
    let first = world.permit(waited(0)).await;
    world.wait(12);
    world.report_outcome(&first, Outcome::Unread).await;
    world.report_outcome(&world.permit(waited(2)).await, Outcome::Delivered).await;
    assert_eq!(world.permit(waited(7)).await.receipt_id, first.receipt_id);
    assert_eq!(world.budget().await, ["0.00", "0.01", "0.04"]);
}

#[tokio::test]
async fn tries_that_get_their_terms_in_any_order_are_one_purchase() {
    let world = World::new(FIVE_EACH).await;
    for seconds in [1, 11, 6] {
        let waited = world.changed(|it| (it.sender.waited_ms, it.sender.gives_up_silently) = (seconds * 1000, true));
        world.report_outcome(&world.permit(waited).await, Outcome::Delivered).await;
    }
    assert_eq!(world.budget().await, ["0.00", "0.01", "0.04"]);
}

#[tokio::test]
async fn a_try_that_was_joined_while_under_way_can_still_report_that_nothing_left() {
    let world = World::new(FIVE_EACH).await;
    let tries = [world.permit(keyed(&world, "alice")).await, world.permit(keyed(&world, "alice")).await];
    assert_eq!(tries[1].earlier.as_ref().unwrap().outcome, Outcome::Unknown);
    join_all(tries.iter().map(|permit| world.report_outcome(permit, Outcome::NeverSent))).await;
    assert_eq!(world.permit(keyed(&world, "alice")).await.earlier.unwrap().outcome, Outcome::NeverSent);
}

#[tokio::test]
async fn an_agent_that_is_only_ever_told_slowly_that_its_result_is_lost_buys_again_after_two_minutes() {
    let world = World::new(FIVE_EACH).await;
    let first = world.permit(world.proposal("alice")).await;
    world.report_outcome(&first, Outcome::Unknown).await;
    for (pause, joins) in [(5, true), (120, true), (1, false)] {
        world.wait(pause);
        let next = world.permit(world.proposal("alice")).await;
        assert_eq!(next.receipt_id == first.receipt_id, joins, "{pause}");
        let told = Report { told: Some(Told::Slowly), ..Report::of(&next, Outcome::NeverSent) };
        world.authority.report(told).await.unwrap();
    }
}

#[tokio::test]
async fn a_payment_that_never_left_is_not_reused_when_too_little_of_its_validity_remains() {
    let world = World::new(FIVE_EACH).await;
    let first = world.permit(world.proposal("alice")).await;
    world.report_outcome(&first, Outcome::NeverSent).await;
    world.wait(TIMEOUT / 2);
    assert_eq!(world.permit(world.proposal("alice")).await.earlier, None);
}

#[tokio::test]
async fn a_new_offer_or_a_denial_matters_to_a_retry_only_if_the_payment_never_left() {
    let world = World::new(FIVE_EACH).await;
    for (outcome, joins) in [(Outcome::NeverSent, false), (Outcome::Unknown, true)] {
        let agent = outcome.to_string();
        let first = world.permit(world.proposal(&agent)).await;
        world.report_outcome(&first, outcome).await;

        let mut cheaper = world.proposal(&agent);
        cheaper.terms.amount -= 1;
        let second = world.permit(cheaper).await;
        assert_eq!(second.receipt_id == first.receipt_id, joins, "{outcome}");
        world.report_outcome(&second, Outcome::NeverSent).await;

        let no_department = Proposal { token: world.issuer.token(&agent), ..world.proposal(&agent) };
        let third = world.authority.authorize(no_department).await.map(|it| it.receipt_id).map_err(|it| it.code);
        assert_eq!(third, if joins { Ok(first.receipt_id) } else { Err(Code::PolicyDenied) });
    }
}

#[tokio::test]
async fn late_and_doubled_reports_never_make_a_sent_payment_look_unsent() {
    let world = World::new(FIVE_EACH).await;
    let first = world.permit(keyed(&world, "alice")).await;
    let (reason, transaction) = (Some("payment failed".to_owned()), Some(B256::repeat_byte(1)));
    let unknown = Report { reason: reason.clone(), transaction, ..Report::of(&first, Outcome::Unknown) };
    for report in [unknown.clone(), Report::of(&first, Outcome::Pending), unknown] {
        world.authority.report(report).await.unwrap();
    }
    let second = world.permit(keyed(&world, "alice")).await;
    let unsent = Report { reason: Some("the signer is down".into()), ..Report::of(&second, Outcome::NeverSent) };
    world.authority.report(unsent).await.unwrap();

    let third = world.permit(keyed(&world, "alice")).await;
    assert_eq!(third.earlier, Some(EarlierAttempts { outcome: Outcome::Unknown, settled: false, transaction, reason }));
    assert_eq!(world.payment(&first).await.transaction, None);
}

#[tokio::test]
async fn a_report_of_no_purchase_is_refused() {
    let world = World::new(FIVE_EACH).await;
    let permit = world.permit(world.proposal("alice")).await;
    world.refusal(world.changed(|it| it.terms.amount = 900_000)).await;
    let denied = world.payments().await.into_iter().find(|row| row.state == State::Denied).unwrap();
    for receipt_id in [ReceiptId::new(1, [1; 16]), denied.receipt_id] {
        let report = Report { receipt_id, ..Report::of(&permit, Outcome::Delivered) };
        assert_eq!(world.authority.report(report).await.unwrap_err().code, Code::ReceiptInvalid);
    }
}

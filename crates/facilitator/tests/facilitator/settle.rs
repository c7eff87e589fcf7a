//! Settling, when the chain behaves.

use bursar_testkit::wallet::{Signed, Transfer, Wallet};
use futures_util::future::join_all;
use serde_json::json;

use crate::world::{FUNDS, NO_WAIT, World, hash, request, until};

#[tokio::test]
async fn a_payment_is_settled_once_however_often_it_is_sent() {
    let world = World::new().await;
    let (facilitator, signed) = (world.start("").await, world.sign(1100));

    let mut answers = join_all((0..20).map(|_| facilitator.settle_with_retries(&signed))).await;
    answers.push(facilitator.settle(&signed).await);

    world.assert_paid(&signed, &answers[0]).await;
    let payer = world.payer.address().to_string();
    let expected =
        json!({"success": true, "payer": payer, "transaction": hash(&answers[0]), "network": "eip155:84532"});
    assert!(answers.iter().all(|answer| *answer == expected), "{answers:?}");
    assert_eq!((world.earned(), world.mined().await), (1100, 1));
}

#[tokio::test]
async fn fifty_at_once_all_succeed_down_to_the_payers_last_unit() {
    let world = World::new().await;
    let facilitator = world.start("").await;
    let payments: Vec<_> = (0..50).map(|_| world.sign(FUNDS / 50)).collect();

    let answers = join_all(payments.iter().map(|signed| facilitator.settle_with_retries(signed))).await;

    for (signed, answer) in payments.iter().zip(&answers) {
        world.assert_paid(signed, answer).await;
    }
    assert_eq!((world.earned(), world.mined().await), (FUNDS, world.nonces_used().await));
}

#[tokio::test]
async fn three_instances_share_one_key_and_settle_each_payment_once() {
    let world = World::new().await;
    let instances = [world.start("").await, world.start("").await, world.start("").await];
    let payments: Vec<_> = (0..30).map(|_| world.sign(7)).collect();

    let everywhere = |signed| join_all(instances.iter().map(move |instance| instance.settle_with_retries(signed)));
    for (signed, answers) in payments.iter().zip(join_all(payments.iter().map(everywhere)).await) {
        world.assert_paid(signed, &answers[0]).await;
        assert!(answers.iter().all(|answer| *answer == answers[0]), "{answers:?}");
    }
    assert_eq!(
        (world.earned(), world.journal().await.len(), world.mined().await),
        (210, 30, world.nonces_used().await)
    );
}

#[tokio::test]
async fn a_payer_who_can_fund_three_costs_the_gas_of_three() {
    let world = World::new().await;
    let facilitator = world.start("").await;
    let payments: Vec<_> = (0..20).map(|_| world.sign(FUNDS / 3)).collect();

    let answers = join_all(payments.iter().map(|signed| facilitator.settle_with_retries(signed))).await;

    assert_eq!(answers.iter().filter(|answer| answer["errorReason"] == "insufficient_funds").count(), 17);
    assert_eq!((world.earned(), world.journal().await.len()), (FUNDS / 3 * 3, 3));
    assert_eq!(world.mined().await, world.nonces_used().await);
}

#[tokio::test]
async fn a_slow_block_is_pending_with_the_hash_that_later_pays() {
    let world = World::new().await;
    let (facilitator, signed) = (world.start(NO_WAIT).await, world.sign(5));
    world.devnet.pause();

    let transaction = facilitator.submit(&signed).await;
    assert_eq!((facilitator.submit(&signed).await, world.earned()), (transaction, 0));
    world.devnet.resume();
    world.finished().await;

    let answer = facilitator.settle(&signed).await;
    world.assert_paid(&signed, &answer).await;
    assert_eq!((hash(&answer), world.earned()), (transaction, 5));
}

#[tokio::test]
async fn another_authorization_or_signature_cannot_borrow_a_settled_nonce() {
    let world = World::new().await;
    let (facilitator, signed) = (world.start("").await, world.sign(5));
    facilitator.settle(&signed).await;

    let dearer = world.payer.sign(Transfer { value: 500, ..signed.transfer.clone() });
    for other in [dearer, Wallet::random().sign(signed.transfer.clone())] {
        assert_eq!(facilitator.settle(&other).await["errorReason"], "invalid_exact_evm_nonce_already_used");
    }
    assert_eq!(world.earned(), 5);
}

#[tokio::test]
async fn success_is_reported_once_to_an_upfront_seller_or_when_so_configured() {
    let world = World::new().await;
    for (more, flow) in [("", "upfront"), ("reportOnce: true", "authorization")] {
        let facilitator = world.start(more).await;
        let mut body = request(&world.sign(5));
        body["paymentRequirements"]["extra"]["paymentFlow"] = flow.into();

        let answers = join_all((0..5).map(|_| facilitator.post("/settle", &body))).await;
        assert_eq!(answers.iter().filter(|(_, answer)| answer["success"] == true).count(), 1, "{answers:?}");
    }
    assert_eq!(world.earned(), 10);
}

#[tokio::test]
async fn a_payment_that_never_expires_settles() {
    let world = World::new().await;
    let signed = world.payer.sign(Transfer { valid_before: u64::MAX, ..world.transfer(5) });
    world.assert_paid(&signed, &world.start("").await.settle(&signed).await).await;
}

#[tokio::test]
async fn a_full_queue_sheds_new_payments_and_still_answers_repeats() {
    let world = World::new().await;
    let facilitator = world.start(&format!("{NO_WAIT}\nmaxPending: 2")).await;
    let payments: [Signed; 3] = [1, 2, 4].map(|value| world.sign(value));
    world.devnet.pause();
    facilitator.submit(&payments[0]).await;
    facilitator.submit(&payments[1]).await;

    let (status, answer) = facilitator.post("/settle", request(&payments[2])).await;
    assert_eq!((status, &answer["errorReason"]), (503, &json!("unexpected_settle_error")));
    assert_eq!(facilitator.post("/verify", request(&payments[2])).await.0, 503);
    facilitator.submit(&payments[0]).await;

    world.devnet.resume();
    world.finished().await;
    assert_eq!(world.earned(), 3);
    facilitator.settle(&payments[2]).await;
    until(async || world.earned() == 7).await;
}

#[tokio::test]
async fn requests_past_the_in_flight_limit_are_shed() {
    let world = World::new().await;
    let (facilitator, signed) = (world.start("inFlight: 1").await, world.sign(5));
    world.devnet.pause();

    let (answer, ()) = tokio::join!(facilitator.settle(&signed), async {
        until(async || world.devnet.waiting() == 1).await;
        assert_eq!(facilitator.post("/settle", request(&world.sign(1))).await.0, 503);
        world.devnet.resume();
    });
    world.assert_paid(&signed, &answer).await;
    assert_eq!(world.earned(), 5);
}

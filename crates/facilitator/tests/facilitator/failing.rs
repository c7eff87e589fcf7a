//! Payments that fail again and again: what they cost, and who is served meanwhile.

use bursar_testkit::wallet::{Signed, Transfer, Wallet};
use futures_util::future::join_all;
use serde_json::Value;

use crate::world::{Instance, World};

/// None of these is earned back while a test runs.
const ALLOWED: usize = 3;
const RATE: &str = "failedPayments: 3/24h";

fn unfunded(world: &World) -> Signed {
    let payer = Wallet::random();
    payer.sign(Transfer { from: payer.address(), ..world.transfer(5) })
}

fn simulations(world: &World) -> usize {
    world
        .devnet
        .take_calls()
        .iter()
        .filter(|method| ["eth_estimateGas", "eth_getCode"].contains(&method.as_str()))
        .count()
}

fn is_limited(answer: &Value) -> bool {
    answer.to_string().contains("`failedPayments`")
}

async fn use_up_the_rate(world: &World, facilitator: &Instance) {
    for _ in 0..ALLOWED {
        assert!(!is_limited(&facilitator.verify(&unfunded(world)).await));
    }
}

#[tokio::test]
async fn past_the_rate_unfunded_keys_get_their_verdict_from_a_shared_read_and_the_sellers_other_payers_are_served() {
    let world = World::new().await;
    let facilitator = world.start(RATE).await;
    use_up_the_rate(&world, &facilitator).await;
    let flood: Vec<_> = (0..50).map(|_| unfunded(&world)).collect();
    world.devnet.take_calls();

    let (verdicts, settlements) = tokio::join!(
        join_all(flood.iter().map(|signed| facilitator.verify(signed))),
        join_all(flood.iter().map(|signed| facilitator.settle(signed)))
    );

    assert!(verdicts.iter().all(|it| it["invalidReason"] == "insufficient_funds" && is_limited(it)), "{verdicts:?}");
    assert!(settlements.iter().all(|it| it["errorReason"] == "insufficient_funds"));
    assert!(world.devnet.take_calls().len() <= 30 && world.journal().await.is_empty());
    let new = &world.sign_by_strangers(1)[0];
    assert_eq!(facilitator.verify(new).await["isValid"], true);
    world.assert_paid(new, &facilitator.settle_with_retries(new).await).await;
}

#[tokio::test]
async fn forgeries_and_copies_of_a_payers_payments_cost_no_simulation_and_do_not_count_against_them() {
    let world = World::new().await;
    let (facilitator, settled) = (world.start(RATE).await, world.sign(5));
    world.assert_paid(&settled, &facilitator.settle_with_retries(&settled).await).await;
    let forge = || Wallet::random().sign(world.transfer(5));
    for _ in 0..ALLOWED {
        assert_eq!(facilitator.verify(&forge()).await["invalidReason"], "invalid_exact_evm_payload_signature");
    }
    simulations(&world);

    let forgeries: Vec<_> = (0..20).map(|_| forge()).collect();
    assert!(join_all(forgeries.iter().map(|signed| facilitator.verify(signed))).await.iter().all(is_limited));
    for _ in 0..20 {
        assert_eq!(facilitator.verify(&settled).await["invalidReason"], "invalid_exact_evm_nonce_already_used");
    }

    assert_eq!(simulations(&world), 0);
    let next = world.sign(6);
    world.assert_paid(&next, &facilitator.settle_with_retries(&next).await).await;
}

#[tokio::test]
async fn with_no_way_to_share_a_read_known_payers_and_verified_payments_are_still_settled() {
    let world = World::new().await;
    let (before, first) = (world.start(RATE).await, world.sign(5));
    world.assert_paid(&first, &before.settle_with_retries(&first).await).await;
    drop(before);
    world.devnet.set_code(bursar_chain::MULTICALL, []);
    let (facilitator, strangers) = (world.start(RATE).await, world.sign_by_strangers(2));
    assert_eq!(facilitator.verify(&strangers[0]).await["isValid"], true);
    for _ in 0..2 {
        use_up_the_rate(&world, &facilitator).await;
    }

    let refused = facilitator.verify(&strangers[1]).await;
    assert!(refused["invalidReason"] == "unexpected_verify_error" && is_limited(&refused), "{refused}");
    for signed in [&strangers[0], &world.sign(6)] {
        world.assert_paid(signed, &facilitator.settle_with_retries(signed).await).await;
    }
    assert_eq!(world.earned(), 16);
}

#[tokio::test]
async fn where_anyone_may_call_a_good_payment_cannot_be_verified_without_end() {
    let world = World::new().await;
    // The test's listener is on loopback, whatever `bind` says.
    let (facilitator, signed) = (world.start("bind: 0.0.0.0\nfailedPayments: 1/24h").await, world.sign(5));
    world.assert_paid(&signed, &facilitator.settle_with_retries(&signed).await).await;
    let signed = world.sign(6);

    let mut verified = 0;
    while facilitator.verify(&signed).await["isValid"] == true {
        verified += 1;
        assert!(verified <= 20);
    }

    assert!(verified == 20 && is_limited(&facilitator.verify(&signed).await));
    world.assert_paid(&signed, &facilitator.settle_with_retries(&signed).await).await;
}

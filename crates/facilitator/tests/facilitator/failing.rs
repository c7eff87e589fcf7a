//! Payments that fail again and again: what they cost, and who is served meanwhile.

use axum::http::StatusCode;
use bursar_chain::ChainError;
use bursar_money::Address;
use bursar_testkit::wallet::{Signed, Transfer, Wallet};
use bursar_wire::x402::{Cause, Objection};
use futures_util::future::join_all;
use serde_json::Value;

use crate::world::{Instance, PAYEE, World};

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
    assert_eq!(Objection::read(StatusCode::SERVICE_UNAVAILABLE, refused.to_string().as_bytes()).cause(), Cause::Limit);
    // A try that ends with no verdict leaves the payment verified.
    world.provider.intercept(|call| (call["method"] == "eth_estimateGas").then_some(Err(ChainError::TimedOut)));
    let undecided = facilitator.settle(&strangers[0]).await;
    assert!(undecided["errorReason"] == "unexpected_settle_error" && !is_limited(&undecided), "{undecided}");
    world.provider.stop_intercepting();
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

    assert!(verified == 2 && is_limited(&facilitator.verify(&signed).await));
    assert_eq!(facilitator.verify(&world.sign(7)).await["isValid"], true);
    world.assert_paid(&signed, &facilitator.settle_with_retries(&signed).await).await;
}

#[tokio::test]
async fn where_anyone_may_call_any_number_of_payments_can_be_verified_before_one_is_settled() {
    let world = World::new().await;
    let facilitator = world.start("bind: 0.0.0.0\nfailedPayments: 1/24h").await;
    let mut payments = world.sign_by_strangers(35);
    payments.extend((0..25).map(|_| world.sign(5)));

    for signed in &payments {
        assert_eq!(facilitator.verify(signed).await["isValid"], true);
    }
}

#[tokio::test]
async fn a_stranger_who_sends_a_payers_old_or_failing_payments_uses_up_nothing_of_theirs() {
    for has_multicall in [true, false] {
        let world = World::new().await;
        if !has_multicall {
            world.devnet.set_code(bursar_chain::MULTICALL, []);
        }
        let (facilitator, first) = (world.start(RATE).await, world.sign(5));
        world.assert_paid(&first, &facilitator.settle_with_retries(&first).await).await;
        let spent: Vec<_> = (0..2 * ALLOWED).map(|_| world.sign(5)).collect();
        spent
            .iter()
            .for_each(|signed| assert!(world.devnet.call_token(world.payer.address(), signed.calldata()).is_some()));
        let sign = |payee, valid_before| {
            world.payer.sign(world.payer.transfer(&bursar_devnet::asset(), payee, 5, valid_before))
        };
        let (now, too_large) = (world.devnet.time(), world.sign(u64::MAX.into()));
        let expired = (0..2 * ALLOWED).map(|_| sign(PAYEE, now - 60));
        let to_others = (0..2 * ALLOWED).map(|_| sign(Address::repeat_byte(0x22), now + 600));
        let copies: Vec<_> = expired.chain(to_others).chain(spent).chain([too_large]).collect();
        let send_all = async || {
            let both = async |signed| (facilitator.verify(signed).await, facilitator.settle(signed).await);
            for (verdict, settlement) in join_all(copies.iter().map(both)).await {
                assert!(verdict["isValid"] == false && settlement["success"] == false, "{verdict} {settlement}");
            }
        };
        send_all().await;
        simulations(&world);

        send_all().await;

        // A shared read shows that the nonce of `too_large` is unused, so its `/settle` is tried.
        assert!(simulations(&world) <= usize::from(has_multicall));
        let next = world.sign(6);
        assert_eq!(facilitator.verify(&next).await["isValid"], true);
        world.assert_paid(&next, &facilitator.settle_with_retries(&next).await).await;
    }
}

#[tokio::test]
async fn a_funded_payment_is_settled_past_every_rate_by_an_instance_that_did_not_verify_it() {
    let world = World::new().await;
    let facilitator = world.start(RATE).await;
    use_up_the_rate(&world, &facilitator).await;
    // These have the funds, and are not valid yet.
    for _ in 0..2 * ALLOWED {
        let payer = Wallet::random();
        world.devnet.fund(payer.address(), 5);
        let early = Transfer { from: payer.address(), valid_after: world.devnet.time() + 300, ..world.transfer(5) };
        assert!(!is_limited(&facilitator.verify(&payer.sign(early)).await));
    }
    let signed = world.sign(5);

    assert!(is_limited(&facilitator.verify(&signed).await));
    world.assert_paid(&signed, &facilitator.settle_with_retries(&signed).await).await;
}

//! Signatures that only a contract wallet can judge. The facilitator's word for one never fetches a result.

use alloy_primitives::{Address, Bytes, U256};
use bursar_devnet::WALLET_FACTORY;
use bursar_paywall::report::State;
use bursar_testkit::facilitator::Settle;
use bursar_testkit::wallet::{Signed, Transfer};
use http::StatusCode;
use serde_json::{Value, json};

use crate::reply::identified;
use crate::world::{PRICE, SECRET, World, assert_is_held, eventually, report};

fn verify_anything(world: &World) {
    world.facilitator.verifies(Some((StatusCode::OK, json!({ "isValid": true }))));
}

/// ERC-6492: the ABI encoding of a factory, its calldata and a signature, and then a marker.
fn wrapped(deployment: &[u8], signature: &[u8]) -> Bytes {
    let word = |number: usize| U256::from(number).to_be_bytes_vec();
    let sized =
        |bytes: &[u8]| [&word(bytes.len()), bytes, &vec![0; bytes.len().next_multiple_of(32) - bytes.len()]].concat();
    let (deployment, signature) = (sized(deployment), sized(signature));
    let head = [WALLET_FACTORY.into_word().to_vec(), word(96), word(96 + deployment.len())].concat();
    [head, deployment, signature, [0x64, 0x92].repeat(16)].concat().into()
}

fn sign_for(world: &World, wallet: Address, terms: &Value) -> Signed {
    world.payer.sign(Transfer { from: wallet, ..world.transfer(terms) })
}

#[tokio::test]
async fn a_forged_long_signature_fetches_nothing_and_buys_nothing_whatever_the_facilitator_says() {
    for (has_id, refusal) in [(false, (503, "PAYMENT_IN_PROGRESS")), (true, (409, "PAYMENT_ID_CONFLICT"))] {
        let world = World::new().await;
        let paywall = world.start().await;
        let terms = paywall.terms(&report()).await;
        let pay = |payment| report().paying(&if has_id { identified(payment, "a") } else { payment });
        let signed = || world.payer.sign(world.transfer(&terms));
        world.pay_and_hang_up(&paywall, &pay(signed().payment(&terms))).await;
        verify_anything(&world);

        let reply = paywall.send(&pay(Signed { signature: vec![1; 100].into(), ..signed() }.payment(&terms))).await;

        assert!(reply.refusal() == refusal && !reply.text.contains(SECRET), "{reply:?}");
        assert_eq!((world.runs_and_takings(), world.unresolved().await), ((1, PRICE), vec![State::Settled]));
        assert_eq!(paywall.send(&pay(signed().payment(&terms))).await.bought(), SECRET);
        assert_eq!(world.runs_and_takings(), (1, PRICE));
    }
}

#[tokio::test]
async fn a_wallet_that_is_deployed_while_its_second_payment_waits_collects_with_a_wrapped_signature() {
    let world = World::new().await;
    let (wallet, deployment) = world.devnet.plan_wallet(world.payer.address());
    world.devnet.fund(wallet, 2 * PRICE);
    verify_anything(&world);
    world.facilitator.settles(Settle::Refuse);
    let paywall = world.start().await;
    let terms = paywall.terms(&report()).await;
    let pay = |signed: Signed| {
        report().paying(&Signed { signature: wrapped(&deployment, &signed.signature), ..signed }.payment(&terms))
    };
    let first = sign_for(&world, wallet, &terms);
    let transfer = first.calldata();
    world.leave_in_doubt(&paywall, &pay(first)).await;
    eventually(async || (world.claims_where("buyer_left = 1").await == 1).then_some(())).await;

    let retry = paywall.begin(&pay(sign_for(&world, wallet, &terms)));
    assert_is_held(&retry).await;
    world.devnet.deploy_wallet(world.payer.address());
    world.devnet.call_token(world.payer.address(), transfer).unwrap();

    assert_eq!(retry.await.unwrap().bought(), SECRET);
    assert_eq!((world.runs_and_takings(), world.devnet.balance(wallet)), ((1, PRICE), PRICE));
}

//! Everything at once: two instances that crash, on a store and a node that fail at random.

use bursar_chain::ChainError;
use bursar_host::{Entropy, Host};
use bursar_store::Fault;
use futures_util::future::join_all;
use serde_json::json;

use crate::world::{World, until};

#[tokio::test]
async fn no_mix_of_faults_loses_a_payment_or_calls_one_failed() {
    let (world, dice) = (World::new().await, Entropy::seeded(402));
    let roll = move || dice.bytes::<1>()[0];
    let start = async || {
        let roll = roll.clone();
        let store = world.store.with_faults(move |_| match roll() {
            0..12 => Some(Fault::BeforeCommit),
            12..24 => Some(Fault::AfterCommit),
            _ => None,
        });
        world.start_on("settleTimeout: 200ms\nreplaceAfter: 60ms", store, Host::system()).await
    };
    let node_roll = roll.clone();
    world.provider.intercept(move |call| match (node_roll(), call["method"].as_str().unwrap()) {
        (0..5, _) => Some(Err(ChainError::Unreachable("reset".into()))),
        (5..60, "eth_sendRawTransaction" | "eth_getTransactionReceipt") => {
            Some(Ok(json!({"id": call["id"], "result": null})))
        }
        _ => None,
    });

    let mut instances = [start().await, start().await];
    let mut unsettled: Vec<_> = (1..=60).map(|value| world.sign(value)).collect();
    until(async || {
        let sellers = unsettled.iter().take(8).map(|signed| instances[usize::from(roll() % 2)].settle(signed));
        for (position, answer) in join_all(sellers).await.into_iter().enumerate().rev() {
            match answer["errorReason"].as_str() {
                Some("settlement_pending" | "unexpected_settle_error") => {}
                _ => world.assert_paid(&unsettled.remove(position), &answer).await,
            }
        }
        match roll() % 6 {
            crashed @ (0 | 1) => instances[usize::from(crashed)] = start().await,
            2 => world.devnet.drop_waiting(),
            3 => world.devnet.set_base_fee(u64::from(roll()) * 1_000_000),
            _ => {}
        }
        unsettled.is_empty()
    })
    .await;

    assert_eq!((world.earned(), world.finished().await.len()), (60 * 61 / 2, 60));
    assert_eq!(world.mined().await, world.nonces_used().await);
}

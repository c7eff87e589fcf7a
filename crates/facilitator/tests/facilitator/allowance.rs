//! Relaying an operator's permit with the key that instances are settling with.

use alloy_primitives::{B256, U256};
use bursar_devnet::{NETWORK, TOKEN};
use bursar_facilitator::RelayError;
use bursar_host::Clock;
use bursar_scheme::permit2::Allowance;
use bursar_testkit::wallet::Wallet;
use serde_json::json;

use crate::world::{NO_WAIT, QUICK_REPLACE, World};

#[tokio::test]
async fn a_permit_takes_its_turn_among_pending_settlements_and_displaces_none() {
    let (world, owner) = (World::new().await, Wallet::random());
    let facilitator = world.start(&format!("{NO_WAIT}\nreplaceAfter: 1h")).await;
    world.devnet.pause();

    facilitator.submit(&world.sign(1)).await;
    let transaction = relay(&world, &owner, 500).await.unwrap();
    facilitator.submit(&world.sign(2)).await;
    world.devnet.resume();

    let nonces: Vec<_> = world.finished().await.iter().map(|row| (row.relayer_nonce, row.attempts)).collect();
    assert_eq!((nonces, world.earned(), world.devnet.allowance(owner.address())), (vec![(2, 1), (0, 1)], 3, 500));
    assert_eq!(world.devnet.chain().receipts(&[transaction]).await.unwrap()[0].as_ref().unwrap().status, 1);
}

#[tokio::test]
async fn a_permit_that_no_node_takes_does_not_hold_up_later_payments() {
    let (world, owner) = (World::new().await, Wallet::random());
    let mark = format!("{:x}", owner.address());
    world.provider.intercept(move |call| {
        let is_permit = call["method"] == "eth_sendRawTransaction" && call["params"].to_string().contains(&mark);
        is_permit.then(|| Ok(json!({"id": call["id"], "error": {"code": -32000, "message": "rejected"}})))
    });
    relay(&world, &owner, 500).await.unwrap();

    let facilitator = world.start(QUICK_REPLACE).await;
    facilitator.settle(&world.sign(5)).await;

    assert_eq!(world.finished().await[0].state, "settled");
    assert_eq!((world.earned(), world.devnet.allowance(owner.address()), world.mined().await), (5, 0, 2));
}

#[tokio::test]
async fn a_permit_that_the_token_refuses_takes_no_nonce() {
    let (world, owner) = (World::new().await, Wallet::random());
    relay(&world, &owner, 500).await.unwrap();
    world.devnet.mine();

    assert!(matches!(relay(&world, &owner, 900).await, Err(RelayError::Chain(_))));

    world.start("").await.settle_with_retries(&world.sign(5)).await;
    assert_eq!((world.devnet.allowance(owner.address()), world.journal().await[0].relayer_nonce), (500, 1));
}

/// Relays the owner's first permit.
async fn relay(world: &World, owner: &Wallet, units: u128) -> Result<B256, RelayError> {
    let allowance = Allowance { owner: owner.address(), units, nonce: U256::ZERO, deadline: u64::MAX };
    let signature = owner.sign_digest(allowance.signing_hash(&bursar_devnet::asset()))[..].try_into().unwrap();
    let (chains, clock) = (world.chains(), Clock::system());
    let chain = chains.get(NETWORK).unwrap();
    world.settings("").relay(TOKEN, allowance.calldata(&signature), chain, &world.store, &clock).await
}

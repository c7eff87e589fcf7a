//! Contract wallets.

use alloy_primitives::Bytes;
use alloy_sol_types::SolValue;
use bursar_devnet::WALLET_FACTORY;
use bursar_money::Address;
use bursar_testkit::wallet::{Signed, Transfer, Wallet};
use futures_util::future::join_all;

use crate::world::World;

#[tokio::test]
async fn an_erc_1271_wallet_pays_with_its_owners_signature_alone() {
    let (world, owner) = (World::new().await, Wallet::random());
    let facilitator = world.start("").await;
    let wallet = world.devnet.deploy_wallet(owner.address());
    world.devnet.fund(wallet, 100);
    let transfer = |value| Transfer { from: wallet, ..world.transfer(value) };
    let (short, long) = (owner.sign(transfer(1)), owner.sign(transfer(2)));
    let long = Signed { signature: [&long.signature[..], &[7; 300]].concat().into(), ..long };

    for signed in [short, long] {
        assert_eq!(facilitator.verify(&signed).await["isValid"], true);
        world.assert_paid(&signed, &facilitator.settle(&signed).await).await;
    }
    let forged = facilitator.settle(&Wallet::random().sign(transfer(4))).await;
    assert_eq!(forged["errorReason"], "invalid_exact_evm_payload_signature");
    assert_eq!((world.earned(), world.devnet.balance(wallet), world.mined().await), (3, 97, 2));
}

#[tokio::test]
async fn an_erc_6492_wallet_is_deployed_by_its_first_payment() {
    let (world, owner) = (World::new().await, Wallet::random());
    let facilitator = world.start(&format!("walletFactories: ['{WALLET_FACTORY}']")).await;
    let (wallet, deployment) = world.devnet.plan_wallet(owner.address());
    world.devnet.fund(wallet, 100);
    let pay = |signer: &Wallet, value| wrapped(&world, signer, wallet, &deployment, value);

    let forged = facilitator.settle(&pay(&Wallet::random(), 8)).await;
    assert_eq!(forged["errorReason"], "invalid_exact_evm_payload_signature");
    let first_two = [pay(&owner, 1), pay(&owner, 2)];
    assert_eq!(facilitator.verify(&first_two[0]).await["isValid"], true);
    assert_eq!(world.mined().await, 0);

    let answers = join_all(first_two.iter().map(|signed| facilitator.settle(signed))).await;
    for (signed, answer) in first_two.iter().zip(answers) {
        world.assert_paid(signed, &answer).await;
    }
    let later = pay(&owner, 4);
    world.assert_paid(&later, &facilitator.settle(&later).await).await;
    assert_eq!((world.earned(), world.mined().await), (7, 3));
}

#[tokio::test]
async fn a_factory_that_is_not_listed_is_never_called() {
    let (world, owner) = (World::new().await, Wallet::random());
    let (wallet, deployment) = world.devnet.plan_wallet(owner.address());
    world.devnet.fund(wallet, 100);

    let answer = world.start("").await.settle(&wrapped(&world, &owner, wallet, &deployment, 1)).await;
    assert_eq!(answer["errorReason"], "eip6492_factory_not_allowed");
    assert_eq!((world.earned(), world.mined().await), (0, 0));
}

#[tokio::test]
async fn a_payment_that_needs_more_than_max_gas_is_refused() {
    let world = World::new().await;
    let answer = world.start("maxGas: 30000").await.settle(&world.sign(1)).await;
    assert!(answer["errorMessage"].as_str().unwrap().contains("maxGas"), "{answer}");
    assert_eq!(world.mined().await, 0);
}

fn wrapped(world: &World, signer: &Wallet, wallet: Address, deployment: &Bytes, value: u128) -> Signed {
    let signed = signer.sign(Transfer { from: wallet, ..world.transfer(value) });
    let wrapper = (WALLET_FACTORY, deployment.clone(), signed.signature.clone()).abi_encode_params();
    Signed { signature: [wrapper, [0x64, 0x92].repeat(16)].concat().into(), ..signed }
}

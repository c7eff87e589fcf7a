//! Anyone can send the wallet tokens. That must cost little, and must not delay or hide a vendor's refund.

use alloy_primitives::U256;
use alloy_sol_types::{SolCall, sol};
use bursar_authority::report::{self, DepositFilter, DepositKind};
use bursar_chain::{ChainError, MULTICALL};
use bursar_devnet::TOKEN;
use bursar_money::Assets;
use serde_json::json;

use crate::people::ROOMY;
use crate::providers::through;
use crate::vendor_refunds::{TREASURY, transferCall};
use crate::world::*;

sol! {
    struct Call3 { address target; bool allowFailure; bytes callData; }
    function aggregate3(Call3[] calls);
}

/// Sends one unit so many times in each of so many transactions.
fn send_dust(world: &World, transactions: usize, each: usize) {
    world.devnet.fund(STRANGER, 0);
    world.devnet.fund(MULTICALL, (transactions * each) as u128);
    let transfer = transferCall { to: world.payer.address(), value: U256::ONE }.abi_encode();
    let call = |_| Call3 { target: TOKEN, allowFailure: false, callData: transfer.clone().into() };
    let calldata = aggregate3Call { calls: (0..each).map(call).collect() }.abi_encode();
    (0..transactions).for_each(|_| _ = world.devnet.call(STRANGER, MULTICALL, calldata.clone()).unwrap());
}

async fn count(world: &World, kind: DepositKind) -> usize {
    let filter = DepositFilter { kind: Some(kind), limit: Some(5000), ..DepositFilter::default() };
    report::deposits(&world.store, &Assets::built_in(), filter).await.unwrap().len()
}

#[tokio::test]
async fn a_look_takes_a_bounded_part_of_the_dust_and_the_refunds_behind_it_first() {
    // A look takes 2,000 deposits or 250 transactions, of which three are the refunds.
    for (transactions, each, receipts, left) in [(21, 100, 23, 103), (260, 1, 250, 13)] {
        let world = World::new(ROOMY).await;
        let by_nonce = world.lose("alice", 4000).await;
        world.lose("alice", 3 * PRICE).await;
        world.lose("alice", 5 * PRICE).await;
        world.reconcile().await;
        send_dust(&world, transactions, each);
        world.refund_by_nonce(&by_nonce, 4000);
        world.send_in(PAYEE, 3 * PRICE);
        let doubtful = world.send_in(TREASURY, 5 * PRICE);

        world.devnet.take_calls();
        world.reconcile().await;
        let asked = world.devnet.take_calls().iter().filter(|it| *it == "eth_getTransactionReceipt").count();
        assert_eq!((asked, count(&world, DepositKind::Pending).await), (receipts, left));
        assert_eq!((&*world.budget().await[0], world.deposit(doubtful).await.kind), ("0.05", DepositKind::Unmatched));

        world.reconcile().await;
        assert_eq!([count(&world, DepositKind::Pending).await, count(&world, DepositKind::Unmatched).await], [0, 1]);
    }
}

#[tokio::test]
async fn less_than_a_cent_from_a_stranger_needs_a_person_only_as_often_as_a_payment_lacks_just_that() {
    use DepositKind::{TopUp, Unmatched};
    let world = World::new(ROOMY).await;
    for units in [1, 4000, 4000, 5 * PRICE] {
        world.lose("alice", units).await;
    }
    // The dust before the last one does not make its sender a funder.
    for looks in [
        &[(1, Unmatched), (1, TopUp), (9999, TopUp), (4000, Unmatched)][..],
        &[(1, TopUp), (4000, Unmatched), (4000, TopUp), (PRICE, Unmatched)],
    ] {
        let sent = Vec::from_iter(looks.iter().map(|(units, _)| world.send_in(TREASURY, *units)));
        world.reconcile().await;
        for (transaction, (units, kind)) in sent.into_iter().zip(looks) {
            assert_eq!(world.deposit(transaction).await.kind, *kind, "{units}");
        }
    }
}

#[tokio::test]
async fn a_receipt_that_is_too_large_holds_up_no_other_deposit() {
    let world = World::new(FIVE_EACH).await;
    let lost = world.lose("alice", PRICE).await;
    let huge = world.send_in(STRANGER, 1);
    world.refund_by_nonce(&lost, PRICE);
    let limited = through(&world, move |call, _| {
        let is_huge = call["method"] == "eth_getTransactionReceipt" && call["params"][0] == json!(huge);
        if is_huge { Err(ChainError::TooLarge) } else { Ok(()) }
    });
    let limited = limited.await;
    limited.reconcile().await.unwrap();
    assert_eq!((&*world.budget().await[0], world.deposit(huge).await.kind), ("0.00", DepositKind::Pending));
    world.advance_chain(600);
    limited.reconcile().await.unwrap();
    assert_eq!(world.deposit(huge).await.kind, DepositKind::TopUp);
}

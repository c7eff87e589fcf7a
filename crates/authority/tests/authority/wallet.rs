//! The wallet's balance, and money that leaves it unexpectedly.

use alloy_primitives::B256;
use bursar_authority::report::{AlertKind, State};
use bursar_receipt::{Authorize, Code};
use bursar_testkit::wallet::Transfer;
use futures_util::future::join_all;

use crate::world::*;

#[tokio::test]
async fn an_empty_wallet_refuses_its_very_first_call_until_it_is_topped_up() {
    let world = World::with_funds(FIVE_EACH, PRICE - 1).await;
    assert_eq!(world.refusal(world.proposal("alice")).await, Code::WalletEmpty);
    assert_eq!(world.budget().await, ["0.00", "0.00", "0.05"]);
    world.devnet.fund(world.payer.address(), 1);
    world.buy("alice").await;
}

#[tokio::test]
async fn no_more_is_promised_than_the_wallet_holds() {
    let world = World::with_funds(FIVE_EACH, 3 * PRICE).await;
    let answers = join_all((0..5).map(|_| world.authority.authorize(world.proposal("alice")))).await;
    let (permits, refusals): (Vec<_>, Vec<_>) = answers.into_iter().partition(Result::is_ok);
    assert_eq!(refusals.into_iter().map(|it| it.unwrap_err().code).collect::<Vec<_>>(), [Code::WalletEmpty; 2]);

    world.settle(permits[0].as_ref().unwrap());
    world.reconcile().await;
    let row = world.wallet().await;
    assert_eq!((row.balance.as_deref(), &*row.held, row.spendable.as_deref()), (Some("20000"), "20000", Some("0")));
    world.advance_chain(TIMEOUT);
    world.reconcile().await;
    assert_eq!(world.wallet().await.spendable.as_deref(), Some("20000"));
}

#[tokio::test]
async fn before_finality_a_payment_is_deducted_once_and_a_top_up_or_withdrawal_shows() {
    let world = World::with_funds(FIVE_EACH, 3 * PRICE).await;
    (0..5).for_each(|_| world.devnet.mine());
    world.devnet.set_finality_lag(5);
    let spendable = async || {
        world.reconcile().await;
        world.wallet().await.spendable.unwrap()
    };
    world.settle(&world.buy("alice").await);
    assert_eq!(spendable().await, "20000");
    world.pay_outside_bursar(15_000);
    assert_eq!(spendable().await, "5000");
    world.devnet.fund(world.payer.address(), 95_000);
    assert_eq!(spendable().await, "100000");
}

#[tokio::test]
async fn a_transfer_that_no_receipt_explains_raises_one_alert() {
    let world = World::new(FIVE_EACH).await;
    world.authority.watch(world.payer.address()).await.unwrap();
    let transaction = world.pay_outside_bursar(777);
    world.settle(&world.buy("alice").await);
    world.devnet.mine();
    let other = world.instance().await;
    tokio::try_join!(world.authority.reconcile(), other.reconcile()).unwrap();
    // A reorganisation makes the scan read the same blocks again.
    world.devnet.reorg(1);
    world.reconcile().await;

    let alerts = world.alerts().await;
    let seen: Vec<_> = alerts.iter().map(|it| (it.kind, it.transaction, it.pay_to, it.amount.as_deref())).collect();
    assert_eq!(seen, [(AlertKind::UnexplainedTransfer, transaction, Some(STRANGER), Some("777"))]);
    assert_eq!((world.counted("unexplained_transfer"), world.counted("reorg")), (1, 1));
    assert_eq!(world.budget().await, ["0.01", "0.00", "0.04"]);
    assert_eq!(world.wallet().await.balance, Some((FUNDS - PRICE - 777).to_string()));
}

#[tokio::test]
async fn a_plain_transfer_raises_an_alert_too() {
    let world = World::new(FIVE_EACH).await;
    world.buy("alice").await;
    let selector = &alloy_primitives::keccak256("transfer(address,uint256)")[..4];
    let calldata = [selector, STRANGER.into_word().as_slice(), B256::with_last_byte(9).as_slice()].concat();
    world.devnet.call_token(world.payer.address(), calldata).unwrap();
    world.reconcile().await;
    assert_eq!(world.alerts().await.iter().map(|it| it.amount.as_deref()).collect::<Vec<_>>(), [Some("9")]);
}

#[tokio::test]
async fn a_receipts_nonce_spent_on_another_transfer_stays_counted_and_raises_an_alert() {
    let world = World::new(FIVE_EACH).await;
    let permit = world.buy("alice").await;
    world.submit(&world.payer.sign(Transfer { to: STRANGER, ..world.transfer(&permit) })).unwrap();
    world.advance_chain(TIMEOUT);
    world.reconcile().await;
    let seen: Vec<_> = world.alerts().await.into_iter().map(|it| (it.kind, it.pay_to, it.receipt_id)).collect();
    assert_eq!(seen, [(AlertKind::MismatchedTransfer, Some(STRANGER), Some(permit.receipt_id))]);
    assert_eq!(world.payment(&permit).await.state, State::Settled);
    assert_eq!(world.budget().await, ["0.01", "0.00", "0.04"]);
}

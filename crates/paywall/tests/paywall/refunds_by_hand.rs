//! Refunds that a person has sent, which count only once the chain shows them.

use alloy_primitives::U256;
use bursar_chain::{B256, Finality};
use bursar_devnet::NETWORK;
use bursar_host::TroubleKind::RefundsBlocked;
use bursar_money::Address;
use bursar_paywall::refund::{Action, RefundError, Request};
use bursar_paywall::report::{RefundMethod, RefundRoute, RefundState, booked_refunds};
use jiff::Timestamp;

use crate::world::{FUNDS, PAYEE, PRICE, World, eventually};

/// `transfer(address,uint256)`.
const TRANSFER: [u8; 4] = [0xa9, 0x05, 0x9c, 0xbb];

fn transfer(world: &World, from: Address, to: Address, units: u128) -> B256 {
    let calldata = [&TRANSFER[..], &to.into_word()[..], &U256::from(units).to_be_bytes::<32>()].concat();
    world.devnet.call_token(from, calldata).unwrap()
}

fn pay_back(world: &World, units: u128) -> B256 {
    transfer(world, PAYEE, world.payer.address(), units)
}

fn naming(transaction: B256) -> Request {
    Request::new(Action::Transaction(transaction), "dana")
}

async fn assert_refused(world: &World, sale: i64, request: Request, words: &str) {
    let refused = world.ask_refund(sale, request).await;
    assert!(matches!(&refused, Err(RefundError::NotShown(why)) if why.contains(words)), "{words}: {refused:?}");
}

async fn world() -> World {
    let world = World::new().await;
    world.devnet.fund(PAYEE, FUNDS);
    world
}

#[tokio::test]
async fn only_a_later_transfer_of_enough_to_the_payer_from_someone_else_is_recorded() {
    let world = world().await;
    let (paywall, payer, earlier) = (world.start().await, world.payer.address(), pay_back(&world, PRICE));
    let sale = world.sell(&paywall).await;
    let wrong = [
        (B256::repeat_byte(7), "is in no block"),
        (earlier, "not later than the sale"),
        (world.sales().await[0].transaction.unwrap(), "not later than the sale"),
        (transfer(&world, PAYEE, Address::repeat_byte(5), PRICE), "nothing in the sale's token"),
        (transfer(&world, payer, payer, PRICE), "nothing in the sale's token"),
        (pay_back(&world, PRICE - 1), "19999 units, and not 20000"),
    ];
    for (transaction, words) in wrong {
        assert_refused(&world, sale, naming(transaction), words).await;
    }
    let untouched = world.sales().await.remove(0);
    assert_eq!((untouched.refund, untouched.past_refunds, world.refunded_micros().await), (None, vec![], 0));

    let (ether, part) = (world.devnet.ether(PAYEE), pay_back(&world, 5000));
    world.ask_refund(sale, Request { units: Some(5000), ..naming(part) }).await.unwrap();

    let refund = world.refund_reaches(sale, RefundState::Confirmed).await;
    assert_eq!((refund.method, refund.wallet, world.refunded_micros().await), (RefundMethod::Hand, Some(PAYEE), 5000));
    assert_eq!(refund.gas_wei, Some((ether - world.devnet.ether(PAYEE)).to_string()));
}

#[tokio::test]
async fn one_transfer_refunds_several_sales_up_to_its_amount_and_its_gas_counts_once() {
    let world = world().await;
    let paywall = world.start().await;
    let sales = [world.sell(&paywall).await, world.sell(&paywall).await, world.sell(&paywall).await];
    let both = pay_back(&world, 2 * PRICE);
    let with_gas = async || {
        let refunds = world.sales().await.into_iter().flat_map(|it| it.refund.into_iter().chain(it.past_refunds));
        Vec::from_iter(refunds.filter(|it| it.gas_wei.is_some()).map(|it| it.state.is_standing()))
    };

    for sale in &sales[..2] {
        world.ask_refund(*sale, naming(both)).await.unwrap();
    }
    assert_refused(&world, sales[2], naming(both), "have used 40000").await;
    assert_eq!(with_gas().await, [true]);

    world.ask_refund(sales[0], Request::new(Action::Withdraw, "lee")).await.unwrap();
    world.ask_refund(sales[2], naming(both)).await.unwrap();
    assert_eq!((with_gas().await, world.refunded_micros().await), (vec![true], 2 * PRICE));
}

#[tokio::test]
async fn the_refund_wallets_transfer_for_one_sale_does_not_refund_another() {
    let mut world = world().await;
    world.with_refund_wallet();
    let paywall = world.start().await;
    let (sent, other) = (world.sell(&paywall).await, world.sell(&paywall).await);
    world.ask_refund(sent, Request::new(Action::Send, "dana")).await.unwrap();
    let transaction = world.refund_reaches(sent, RefundState::Confirmed).await.transaction.unwrap();

    assert_refused(&world, other, naming(transaction), "have used 20000").await;
}

#[tokio::test]
async fn the_wallet_does_not_pay_again_what_the_chain_has_shown_until_that_is_another_sales_refund() {
    let mut world = world().await;
    let wallet = world.with_refund_wallet();
    let paywall = world.start().await;
    let (sale, meant) = (world.sell(&paywall).await, world.sell(&paywall).await);
    let (transaction, send) = (pay_back(&world, PRICE), Request::new(Action::Send, "dana"));
    world.ask_refund(sale, naming(transaction)).await.unwrap();

    let replaced = world.ask_refund(sale, Request { replaces: true, ..send.clone() }).await;
    world.ask_refund(sale, Request::new(Action::Withdraw, "dana")).await.unwrap();
    for refused in [replaced, world.ask_refund(sale, send.clone()).await] {
        assert!(matches!(refused, Err(RefundError::PaidByHand(named)) if named == transaction), "{refused:?}");
    }
    assert_eq!((world.out_of_pocket(), world.devnet.balance(wallet)), (PRICE, FUNDS));

    world.ask_refund(meant, naming(transaction)).await.unwrap();
    world.ask_refund(sale, send).await.unwrap();
    world.refund_reaches(sale, RefundState::Confirmed).await;
    assert_eq!((world.out_of_pocket(), world.devnet.balance(wallet)), (0, FUNDS - PRICE));
}

#[tokio::test]
async fn the_refund_of_a_sale_that_retention_has_deleted_does_not_refund_another() {
    let mut world = world().await;
    let paywall = world.start().await;
    let (kept, deleted) = (world.fail_to_serve(&paywall).await, world.sell(&paywall).await);
    let transaction = pay_back(&world, PRICE);
    world.ask_refund(deleted, naming(transaction)).await.unwrap();
    world.refund_reaches(deleted, RefundState::Confirmed).await;
    world.skip(70 * 86_400);
    let open = "due_ms IS NOT NULL OR confirm_due_ms IS NOT NULL";
    eventually(async || (world.claims_where(open).await == 0).then_some(())).await;
    world.config["retention"] = serde_json::json!("35d");
    let _pruning = world.start().await;
    eventually(async || (world.sales().await.len() == 1).then_some(())).await;

    assert_refused(&world, kept, naming(transaction), "is past `retention`").await;
    assert_eq!((world.refunded_micros().await, world.out_of_pocket()), (PRICE, PRICE));
}

#[tokio::test]
async fn a_wrong_record_is_corrected_in_one_step_and_stays_on_the_sale() {
    let world = world().await;
    let sale = world.sell(&world.start().await).await;
    world.mark_refunded(sale).await.unwrap();
    let correction = |transaction| Request { units: Some(5000), replaces: true, ..naming(transaction) };

    assert_refused(&world, sale, correction(B256::repeat_byte(7)), "is in no block").await;
    assert_eq!(world.refunded_micros().await, PRICE);
    let corrected = world.ask_refund(sale, correction(pay_back(&world, 5000))).await.unwrap();

    assert_eq!((corrected.refund.unwrap().method, world.refunded_micros().await), (RefundMethod::Hand, 5000));
    let past =
        Vec::from_iter(corrected.past_refunds.iter().map(|it| (it.method, it.state, it.withdrawn_by.as_deref())));
    assert_eq!(past, [(RefundMethod::OffChain, RefundState::Withdrawn, Some("dana"))]);
}

#[tokio::test]
async fn a_transfer_that_a_reorganisation_undoes_no_longer_counts_as_shown() {
    let world = world().await;
    let paywall = world.start().await;
    let sale = world.sell(&paywall).await;
    let newest = world.devnet.chains().get(NETWORK).unwrap().with_finality(Finality::Latest);
    let before = newest.head().await.unwrap().number;
    world.devnet.set_finality_lag(1000);
    world.ask_refund(sale, naming(pay_back(&world, PRICE))).await.unwrap();

    world.devnet.pause();
    world.devnet.reorg(newest.head().await.unwrap().number - before);
    world.devnet.set_finality_lag(0);
    world.skip(3600);

    assert_eq!(world.refund_reaches(sale, RefundState::Sending).await.block_time, None);
    assert!(eventually(async || paywall.trouble(RefundsBlocked)).await.contains("no longer shows"));
    world.ask_refund(sale, Request::new(Action::Withdraw, "dana")).await.unwrap();
    eventually(async || paywall.trouble(RefundsBlocked).is_none().then_some(())).await;

    world.devnet.drop_waiting();
    world.devnet.resume();
    world.ask_refund(sale, naming(pay_back(&world, PRICE))).await.unwrap();
    world.skip(3600);
    world.refund_reaches(sale, RefundState::Confirmed).await;
    world.ask_refund(sale, Request::new(Action::Withdraw, "dana")).await.unwrap();
    let booked = booked_refunds(&world.store, Timestamp::UNIX_EPOCH..Timestamp::MAX).await.unwrap();
    assert_eq!(Vec::from_iter(booked.iter().map(|it| it.route)), [RefundRoute::NeverSent, RefundRoute::Hand]);
}

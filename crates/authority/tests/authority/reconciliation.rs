//! Only the chain settles or releases a reservation.

use std::time::Duration;

use bursar_authority::report::{AlertKind, State};
use bursar_receipt::{Authorize, Outcome, Report};
use futures_util::future::join_all;

use crate::world::*;

/// Far more than the seconds that a test takes, which also pass on the chain.
const SHORTLY: i64 = 60;

#[tokio::test]
async fn a_payment_settles_from_the_chain_with_no_word_from_the_gateway() {
    let world = World::new(FIVE_EACH).await;
    let permit = world.permit(world.proposal("alice")).await;
    let transaction = world.settle(&permit);
    world.instance().await.reconcile().await.unwrap();
    let row = world.payment(&permit).await;
    assert_eq!((row.state, row.transaction, row.outcome), (State::Settled, Some(transaction), None));
    assert_eq!(world.budget().await, ["0.01", "0.00", "0.04"]);
}

#[tokio::test]
async fn a_vendor_that_reports_failure_and_settles_just_before_expiry_cannot_pass_the_budget() {
    let world = World::new(FIVE_EACH).await;
    let mut kept = Vec::new();
    for n in 0..20 {
        let proposal = world.changed(|it| it.idempotency_key = Some(format!("try-{n}")));
        if let Ok(permit) = world.authority.authorize(proposal).await {
            let failed = Report { reason: Some("payment failed".into()), ..Report::of(&permit, Outcome::Unknown) };
            world.authority.report(failed).await.unwrap();
            kept.push(world.payer.sign(world.transfer(&permit)));
        }
        world.advance_chain((TIMEOUT - SHORTLY) / 20);
        world.reconcile().await;
    }
    assert_eq!(world.budget().await, ["0.00", "0.05", "0.00"]);

    kept.iter().for_each(|signed| assert!(world.submit(signed).is_some()));
    world.advance_chain(SHORTLY);
    world.wait(TIMEOUT);
    world.reconcile().await;
    assert_eq!(world.exhaust("alice").await.len(), 0);
    assert_eq!(world.devnet.balance(PAYEE), 5 * PRICE);
    assert_eq!(world.budget().await, ["0.05", "0.00", "0.00"]);
}

#[tokio::test]
async fn a_vendor_that_never_settles_frees_the_budget_after_expiry_and_not_before() {
    let world = World::new(FIVE_EACH).await;
    let permits = world.exhaust("alice").await;

    // Neither the authority's own clock nor a chain that is nearly there releases anything.
    world.wait(3600);
    world.advance_chain(TIMEOUT - SHORTLY);
    world.reconcile().await;
    assert_eq!(world.budget().await, ["0.00", "0.05", "0.00"]);

    world.advance_chain(SHORTLY);
    world.reconcile().await;
    assert_eq!(world.count(State::Released).await, 5);
    assert_eq!(world.submit(&world.payer.sign(world.transfer(&permits[0]))), None);
    assert_eq!(world.devnet.balance(world.payer.address()), FUNDS);
    assert_eq!(world.exhaust("alice").await.len(), 5);
}

#[tokio::test]
async fn the_first_block_that_releases_is_the_first_in_which_the_payment_is_too_late() {
    let world = World::new(FIVE_EACH).await;
    let lasting = |seconds| world.changed(|it| it.terms.max_timeout_seconds = seconds);
    world.advance_chain(100);
    let until_head = world.devnet.time() - world.now();
    let (expired, spendable) = (world.permit(lasting(until_head)).await, world.permit(lasting(until_head + 1)).await);
    world.reconcile().await;
    assert_eq!(world.payment(&expired).await.state, State::Released);
    assert_eq!(world.payment(&spendable).await.state, State::Held);
}

#[tokio::test]
async fn a_gateway_that_says_it_never_sent_the_payment_frees_nothing() {
    let world = World::new(FIVE_EACH).await;
    let permit = world.permit(world.proposal("alice")).await;
    world.report_outcome(&permit, Outcome::NeverSent).await;
    world.reconcile().await;
    assert_eq!(world.budget().await, ["0.00", "0.01", "0.04"]);
}

#[tokio::test]
async fn nothing_is_concluded_from_blocks_that_are_not_final() {
    let world = World::new(FIVE_EACH).await;
    (0..3).for_each(|_| world.devnet.mine());
    world.devnet.set_finality_lag(3);
    let (paid, _unpaid) = (world.buy("alice").await, world.buy("alice").await);
    world.settle(&paid);
    world.advance_chain(TIMEOUT);
    world.reconcile().await;
    assert_eq!(world.budget().await, ["0.00", "0.02", "0.03"]);
    (0..3).for_each(|_| world.devnet.mine());
    world.reconcile().await;
    assert_eq!(world.budget().await, ["0.01", "0.00", "0.04"]);
}

#[tokio::test]
async fn a_cancelled_payment_is_released_without_waiting_for_its_expiry() {
    let world = World::new(FIVE_EACH).await;
    let (cancelled, other) = (world.buy("alice").await, world.buy("alice").await);
    world.devnet.call_token(PAYEE, world.payer.cancellation(&world.transfer(&cancelled))).unwrap();
    world.reconcile().await;
    assert_eq!(world.payment(&cancelled).await.state, State::Released);
    assert_eq!(world.payment(&other).await.state, State::Held);
    assert_eq!(world.alerts().await, []);
}

#[tokio::test]
async fn a_settlement_that_a_reorg_undoes_is_held_again_until_the_chain_decides() {
    let world = World::new(FIVE_EACH).await;
    let permits = [world.buy("alice").await, world.buy("alice").await, world.buy("alice").await];
    let transactions = permits.each_ref().map(|permit| world.settle(permit));
    world.reconcile().await;
    assert_eq!(world.budget().await, ["0.03", "0.00", "0.02"]);

    world.devnet.reorg(2);
    world.reconcile().await;
    assert_eq!(world.budget().await, ["0.01", "0.02", "0.02"]);
    assert_eq!(world.payment(&permits[0]).await.transaction, Some(transactions[0]));
    assert_eq!(world.payment(&permits[1]).await.transaction, None);

    world.settle(&permits[1]);
    world.advance_chain(TIMEOUT);
    world.reconcile().await;
    assert_eq!(world.budget().await, ["0.02", "0.00", "0.03"]);
    assert_eq!(world.devnet.balance(PAYEE), 2 * PRICE);
    assert_eq!((world.counted("reorg"), world.alerts().await, world.wallet().await.held), (1, vec![], "0".into()));
}

#[tokio::test]
async fn a_transfer_after_a_release_that_was_undone_counts_again_and_raises_an_alert() {
    let world = World::new(FIVE_EACH).await;
    let permit = world.buy("alice").await;
    world.devnet.call_token(PAYEE, world.payer.cancellation(&world.transfer(&permit))).unwrap();
    world.reconcile().await;
    assert_eq!(world.budget().await, ["0.00", "0.00", "0.05"]);

    world.devnet.reorg(1);
    world.settle(&permit);
    world.reconcile().await;
    assert_eq!(world.budget().await, ["0.01", "0.00", "0.04"]);
    let alerts: Vec<_> = world.alerts().await.into_iter().map(|alert| (alert.kind, alert.receipt_id)).collect();
    assert_eq!(alerts, [(AlertKind::SettledAfterRelease, Some(permit.receipt_id))]);
}

#[tokio::test]
async fn instances_that_reconcile_at_once_release_a_long_backlog_once() {
    let world = World::new("[{name: shared, limit: $7, window: total}]").await;
    let proposal = world.proposal("alice");
    let permits = join_all((0..600).map(|_| world.permit(proposal.clone()))).await;
    permits[..10].iter().for_each(|permit| _ = world.settle(permit));
    world.advance_chain(TIMEOUT);
    let (other, third) = (world.instance().await, world.instance().await);
    for pass in join_all([&world.authority, &other, &third].map(|instance| instance.reconcile())).await {
        pass.unwrap();
    }
    assert_eq!(world.budget().await, ["0.10", "0.00", "6.90"]);
    assert_eq!((world.count(State::Released).await, world.wallet().await.held), (590, "0".into()));
}

#[tokio::test]
async fn once_started_it_reconciles_by_itself() {
    let world = World::new(FIVE_EACH).await;
    world.authority.start();
    let (paid, _unpaid) = (world.buy("alice").await, world.buy("alice").await);
    world.settle(&paid);
    world.advance_chain(TIMEOUT);
    let reconciled = async {
        while world.budget().await != ["0.01", "0.00", "0.04"] {
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
    };
    tokio::time::timeout(Duration::from_secs(120), reconciled).await.unwrap();
    assert_eq!(world.host.tasks.shutdown(Duration::from_secs(10)).await, 0);
}

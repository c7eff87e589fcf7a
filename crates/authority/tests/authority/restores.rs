//! A ledger that is restored from a backup notices, refuses, and is brought up to date.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use bursar_authority::{
    Authority, SCHEMA,
    recovery::Recovery,
    report::{self, ApprovalState, Month, State},
};
use bursar_chain::ChainError;
use bursar_money::Assets;
use bursar_receipt::{Authorize, Code, Permit, Proposal, SignedPayment};
use bursar_scheme::permit2::Proxy;
use bursar_testkit::backup::{back_up, restore};

use crate::metered::MAXIMUM;
use crate::people::{ROOMY, person};
use crate::providers::{failing, through};
use crate::world::*;

impl World {
    /// The ledger is restored while the authority is stopped.
    pub async fn restart_from_backup(&mut self) {
        restore(&self.store, &SCHEMA).await;
        self.authority = self.instance().await;
    }

    /// What `bursar recover` does, with a signer that has signed for these permits.
    pub async fn recover(&self, signed: &[Permit]) -> Option<u64> {
        let text = std::fs::read_to_string(self.files.folder.path().join("policy.yaml")).unwrap();
        let (policy, now) = (((*self.files.settings().policy).clone(), text), self.host.clock.now());
        let mut recovery =
            Recovery::begin(self.store.clone(), policy, Assets::built_in(), &person("carol"), now).await.unwrap();
        let recorded = |permit: &Permit| {
            let grant = self.keys().verify_grant(&permit.grant, 0).unwrap();
            let purchase =
                Some((grant.action.principal.clone(), grant.action.request.clone(), grant.attribution.clone()));
            SignedPayment {
                receipt_id: grant.receipt_id,
                nonce: grant.nonce(),
                payment: grant.action.payment.clone(),
                purchase,
            }
        };
        recovery.book(signed.iter().map(recorded).collect()).await.unwrap();
        recovery.book(recovery.find_on_chain(&self.devnet.chains()).await.unwrap()).await.unwrap();
        recovery.finish().await.unwrap().map(|booked| booked.values().map(|(count, _)| count).sum())
    }

    pub fn after(&self, signed: &Permit, agent: &str) -> Proposal {
        Proposal { last_signed: Some(signed.receipt_id), ..self.proposal(agent) }
    }

    async fn assert_books_close(&self) {
        self.reconcile().await;
        assert_eq!(self.check(&self.export().await, true).await.findings, []);
        let month = Month::of(self.host.clock.now());
        let statement = report::statement(&self.store, &Assets::built_in(), month, &Default::default()).await.unwrap();
        let statement = serde_json::json!(statement[0]);
        assert_eq!([&statement["otherOut"], &statement["unaccounted"]], ["0.00", "0.00"], "{statement}");
    }
}

#[tokio::test]
async fn the_signers_record_shows_payments_that_no_block_has_yet_and_they_are_booked_to_their_agents() {
    let mut world = World::new(FIVE_EACH).await;
    let before = world.buy("alice").await;
    back_up(&world.store, &SCHEMA).await;
    let keyed = world.changed(|it| it.idempotency_key = Some("order-1".into()));
    let mut lost = vec![world.permit(keyed.clone()).await];
    lost.extend(world.exhaust("alice").await);
    world.restart_from_backup().await;

    assert_eq!(world.refusal(world.after(&lost[3], "alice")).await, Code::LedgerBehind);
    let restarted = world.instance().await.authorize(world.proposal("bob")).await;
    assert!(restarted.unwrap_err().message.contains("bursar recover"), "it stays so on every instance");

    assert_eq!(world.recover(&[&[before][..], &lost].concat()).await, Some(4));
    let body = call("report.weekly", serde_json::json!({})).into();
    assert_eq!(world.refusal(Proposal { body, ..world.after(&lost[3], "alice") }).await, Code::BudgetExceeded);
    assert_eq!(world.permit(keyed).await.receipt_id, lost[0].receipt_id, "a lost idempotency key is back");
    assert_eq!(world.exhaust("bob").await.len(), 5);
    assert_eq!(world.recover(&lost).await, None);

    // The chain settles two of the lost payments, and the others expire.
    lost[..2].iter().for_each(|permit| _ = world.settle(permit));
    world.advance_chain(TIMEOUT + 1);
    world.assert_books_close().await;
    assert_eq!((world.budget().await, world.alerts().await), (["0.02", "0.00", "0.03"].map(String::from), vec![]));
}

#[tokio::test]
async fn with_no_signers_record_the_chain_shows_it_and_the_payments_count_against_everyone() {
    for reconciles_first in [false, true] {
        let mut world = World::new(FIVE_EACH).await;
        world.settle(&world.buy("alice").await);
        back_up(&world.store, &SCHEMA).await;
        for _ in 0..3 {
            world.settle(&world.buy("alice").await);
        }
        world.restart_from_backup().await;
        if reconciles_first {
            world.reconcile().await;
        }
        assert_eq!(world.refusal(world.proposal("alice")).await, Code::LedgerBehind);

        assert_eq!(world.recover(&[]).await, Some(3));
        assert_eq!([world.exhaust("alice").await.len(), world.exhaust("bob").await.len()], [1, 2]);
        world.assert_books_close().await;
        assert_eq!((world.count(State::Settled).await, world.devnet.balance(PAYEE)), (4, 4 * PRICE));
    }
}

#[tokio::test]
async fn a_permit2_payment_that_was_recovered_from_the_chain_is_not_released_while_its_block_cannot_be_read() {
    let mut world = World::allowing(FIVE_EACH, FUNDS).await;
    world.settle(&world.buy("alice").await);
    world.reconcile().await;
    back_up(&world.store, &SCHEMA).await;
    let (_, lost) = world.buy_through(Proxy::Exact).await;
    world.charge(&lost, MAXIMUM).unwrap();
    world.restart_from_backup().await;
    assert_eq!(world.recover(&[]).await, Some(1));

    world.advance_chain(3600);
    through(&world, failing("eth_getTransactionByHash")).await.reconcile().await.unwrap_err();
    assert_eq!((world.count(State::Released).await, world.exhaust("bob").await.len()), (0, 2));

    world.reconcile().await;
    assert_eq!((world.count(State::Settled).await, world.alerts().await), (2, vec![]));
    assert_eq!(world.recover(&[]).await, None);
}

#[tokio::test]
async fn a_lost_payment_that_lands_after_the_restart_stops_the_ledger_too() {
    let mut world = World::new(FIVE_EACH).await;
    world.buy("alice").await;
    back_up(&world.store, &SCHEMA).await;
    let lost = world.buy("alice").await;
    world.restart_from_backup().await;
    world.buy("bob").await;
    world.settle(&lost);
    world.reconcile().await;
    assert_eq!(world.refusal(world.proposal("bob")).await, Code::LedgerBehind);
}

#[tokio::test]
async fn an_approval_that_was_used_since_the_backup_is_not_revived() {
    let mut world = World::new(ROOMY).await;
    world.buy("bob").await;
    let id = world.ask_approval(world.costly("alice")).await;
    world.approve(&id, "carol").await.unwrap();
    back_up(&world.store, &SCHEMA).await;
    let lost = world.permit(world.costly("alice")).await;
    world.settle(&lost);
    world.restart_from_backup().await;

    assert_eq!(world.refusal(world.costly("alice")).await, Code::LedgerBehind);
    assert_eq!(world.approval(&id).await.state, ApprovalState::Expired);
    world.recover(&[lost]).await;
    world.reconcile().await;
    world.wait(-60);
    assert_ne!(world.ask_approval(world.costly("alice")).await, id);
    assert_eq!(world.budget().await[2], "0.80");
}

#[tokio::test]
async fn a_restart_or_a_withdrawal_is_not_taken_for_a_restore() {
    let mut world = World::new(FIVE_EACH).await;
    let last = world.buy("alice").await;
    world.settle(&last);
    world.pay_outside_bursar(777);
    world.authority = world.instance().await;
    world.permit(world.after(&last, "alice")).await;
    world.reconcile().await;
    world.buy("bob").await;
    assert_eq!((world.recover(&[last]).await, world.alerts().await.len()), (None, 1));
}

#[tokio::test]
async fn recover_leaves_the_alert_for_a_payment_that_somebody_else_made_to_a_listed_payee() {
    let world = World::new(FIVE_EACH).await;
    world.settle(&world.buy("alice").await);
    let transfer = world.payer.transfer(&bursar_devnet::asset(), PAYEE, 777, world.devnet.time() + 3600);
    world.submit(&world.payer.sign(transfer)).unwrap();
    world.reconcile().await;
    assert_eq!((world.recover(&[]).await, world.payments().await.len()), (None, 1));
    assert_eq!(world.check(&world.export().await, true).await.findings.len(), 1);
}

#[tokio::test]
async fn a_backup_from_before_the_wallets_first_payment_is_found_to_be_behind() {
    let mut world = World::new(FIVE_EACH).await;
    world.authority.seal().await.unwrap();
    back_up(&world.store, &SCHEMA).await;
    world.wait(100);
    world.advance_chain(100);
    world.exhaust("alice").await.iter().for_each(|permit| _ = world.settle(permit));
    world.wait(3600);
    world.advance_chain(3600);
    world.restart_from_backup().await;
    assert_eq!(world.refusal(world.proposal("alice")).await, Code::LedgerBehind);
    assert_eq!(world.recover(&[]).await, Some(5));
    assert_eq!(world.refusal(world.proposal("alice")).await, Code::BudgetExceeded);
    assert_eq!(world.devnet.balance(PAYEE), 5 * PRICE);
}

#[tokio::test]
async fn a_provider_that_stumbles_at_the_start_hides_no_lost_payment() {
    let mut world = World::new(FIVE_EACH).await;
    world.buy("alice").await;
    back_up(&world.store, &SCHEMA).await;
    // The balance alone would not show it, since the ledger still holds the first payment.
    world.settle(&world.buy("alice").await);
    world.restart_from_backup().await;
    let has_failed = AtomicBool::new(false);
    let stumbling = through(&world, move |call, _| {
        let fails = call["method"] == "eth_getLogs" && !has_failed.swap(true, SeqCst);
        if fails { Err(ChainError::OutOfStep(1)) } else { Ok(()) }
    });
    assert_eq!(stumbling.await.authorize(world.proposal("alice")).await.unwrap_err().code, Code::LedgerBehind);
}

#[tokio::test]
async fn an_identical_call_joins_a_lost_purchase_until_the_chain_has_decided_it() {
    let mut world = World::new(FIVE_EACH).await;
    world.buy("bob").await;
    back_up(&world.store, &SCHEMA).await;
    let lost = world.permit(world.proposal("alice")).await;
    world.restart_from_backup().await;
    world.recover(std::slice::from_ref(&lost)).await;
    assert_eq!(world.permit(world.proposal("alice")).await.receipt_id, lost.receipt_id);
    world.settle(&lost);
    world.reconcile().await;
    assert!(world.permit(world.proposal("alice")).await.earlier.is_some(), "it was retried, so it was not delivered");
}

#[tokio::test]
async fn after_a_start_nothing_is_permitted_until_the_chain_has_been_read() {
    let world = World::new(FIVE_EACH).await;
    world.buy("alice").await;
    let closed = std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
    let transport = bursar_chain::HttpTransport::new(format!("http://{closed}").parse().unwrap());
    let chain = bursar_chain::Chain::new(bursar_devnet::NETWORK, std::sync::Arc::new(transport), Default::default());
    let cut_off: Authority = world.instance_on([chain].into_iter().collect()).await;
    assert_eq!(cut_off.authorize(world.proposal("bob")).await.unwrap_err().code, Code::Unavailable);
    assert_eq!(world.payments().await.len(), 1);
}

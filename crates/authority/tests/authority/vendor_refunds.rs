//! A vendor's refund gives a budget back what its payment took: once, and only on the chain's evidence.

use std::sync::Arc;

use alloy_primitives::{Address, B256, U256};
use alloy_sol_types::{SolCall, sol};
use bursar_audit::{Event, MatchMethod, Record};
use bursar_authority::control::ControlError;
use bursar_authority::refund_control::{self, NewMatch};
use bursar_authority::report::{self, DepositFilter, DepositKind, DepositRow, Recourse, State};
use bursar_authority::{Period, SCHEMA};
use bursar_chain::{Chain, Finality, HttpTransport, TokenAccount, Tuning, refund_nonce};
use bursar_devnet::{NETWORK, TOKEN};
use bursar_money::Assets;
use bursar_receipt::{Code, Outcome, Permit, Proposal};
use bursar_scheme::permit2::Proxy;
use bursar_testkit::backup::back_up;
use bursar_testkit::wallet::{Transfer, Wallet};
use serde_json::json;

use crate::audit::signed_anew;
use crate::base::no_logs;
use crate::cards::token;
use crate::people::*;
use crate::world::*;

pub const TREASURY: Address = Address::repeat_byte(0x77);

sol! {
    function transfer(address to, uint256 value);
}

impl World {
    /// Pays for a call that no other is a retry of, and gets no result.
    pub async fn pay_for_nothing(&self, proposal: Proposal, units: u128) -> Permit {
        let body = call("report.daily", json!({ "n": self.payments().await.len() })).into();
        let mut proposal = Proposal { body, ..proposal };
        proposal.terms.amount = units;
        let permit = self.permit(proposal).await;
        self.report_outcome(&permit, Outcome::Unknown).await;
        self.settle(&permit);
        permit
    }

    pub async fn lose(&self, agent: &str, units: u128) -> Permit {
        self.pay_for_nothing(self.proposal(agent), units).await
    }

    /// A plain transfer into the wallet.
    pub fn send_in(&self, from: Address, units: u128) -> B256 {
        self.devnet.fund(from, units);
        let call = transferCall { to: self.payer.address(), value: U256::from(units) };
        self.devnet.call_token(from, call.abi_encode()).unwrap()
    }

    /// As Bursar's paywall refunds: from a wallet that is not the payee, under a nonce derived from the payment's.
    pub fn refund_by_nonce(&self, permit: &Permit, units: u128) -> B256 {
        let (wallet, owner) = (Wallet::random(), self.payer.address());
        self.devnet.fund(wallet.address(), units);
        let (account, permit2) = (TokenAccount { token: TOKEN, owner }, permit.action.payment.needs_allowance());
        let nonce = refund_nonce(NETWORK, account, self.transfer(permit).nonce, permit2);
        let transfer = wallet.transfer(&bursar_devnet::asset(), owner, units, self.devnet.time() + 600);
        self.submit(&wallet.sign(Transfer { nonce, ..transfer })).unwrap()
    }

    pub async fn deposit(&self, transaction: B256) -> DepositRow {
        let filter = DepositFilter { transaction: Some(transaction), ..DepositFilter::default() };
        report::deposits(&self.store, &Assets::built_in(), filter).await.unwrap().remove(0)
    }

    async fn match_as(&self, by: &str, asked: NewMatch, note: Option<&str>) -> Result<DepositRow, ControlError> {
        let (assets, by, now) = (Assets::built_in(), person(by), self.host.clock.now());
        refund_control::match_deposit(&self.store, &assets, asked, &by, note, now).await.map(|mut it| it.remove(0))
    }

    pub async fn match_by_hand(&self, transaction: B256, permits: &[&Permit]) -> Result<DepositRow, ControlError> {
        self.match_as("carol", pairing(transaction, permits), None).await
    }

    pub async fn unmatch(&self, transaction: B256, permit: Option<&Permit>) -> Result<DepositRow, ControlError> {
        let (which, now) = ((transaction, permit.map(|it| it.receipt_id)), self.host.clock.now());
        let undone =
            refund_control::unmatch_deposit(&self.store, &Assets::built_in(), which, &person("carol"), None, now).await;
        undone.map(|mut it| it.remove(0))
    }

    async fn used(&self) -> String {
        self.budgets().await.remove(0).settled
    }

    async fn assert_audit_holds(&self, refunds: u64) {
        let audit = self.check(&self.export().await, true).await;
        assert_eq!((audit.findings, audit.tally.refunds), (vec![], refunds));
    }
}

fn pairing(transaction: B256, permits: &[&Permit]) -> NewMatch {
    NewMatch { transaction, payments: permits.iter().map(|it| it.receipt_id).collect(), amount: None, from: None }
}

#[tokio::test]
async fn a_refund_under_a_derived_nonce_is_credited_once_by_any_number_of_instances_with_or_without_logs() {
    for limits in [Default::default(), no_logs()] {
        let world = World::new(FIVE_EACH).await;
        world.devnet.set_limits(limits);
        world.reconcile().await;
        let permits = world.exhaust("alice").await;
        permits[1..].iter().for_each(|permit| _ = world.settle(permit));
        world.reconcile().await;
        // Between two looks, the payment and its refund leave the balance as it was.
        world.settle(&permits[0]);
        let refund = world.refund_by_nonce(&permits[0], PRICE);

        let other = world.instance().await;
        let (one, two) = tokio::join!(world.authority.reconcile(), other.reconcile());
        one.and(two).unwrap();
        world.reconcile().await;
        assert_eq!(world.budget().await, ["0.04", "0.00", "0.01"]);
        assert_eq!(world.payment(&permits[0]).await.refunded.as_deref(), Some("0.01"));
        let deposit = world.deposit(refund).await;
        assert_eq!((deposit.kind, deposit.matches[0].method), (DepositKind::Refund, MatchMethod::Nonce));
        world.assert_audit_holds(1).await;
        assert_eq!(world.exhaust("alice").await.len(), 1);
    }
}

#[tokio::test]
async fn a_refund_never_gives_more_room_than_its_payment_took() {
    let world = World::allowing(FIVE_EACH, FUNDS).await;
    world.settle(&world.buy("alice").await);
    let (metered, signed) = world.buy_through(Proxy::Upto { facilitator: Address::repeat_byte(0xfa) }).await;
    world.charge(&signed, 12_000).unwrap();
    let (first, again) = (world.refund_by_nonce(&metered, 20_000), world.refund_by_nonce(&metered, 1000));
    world.reconcile().await;

    assert_eq!(world.used().await, "0.01");
    let DepositRow { kind, refunds, rest, .. } = world.deposit(first).await;
    assert_eq!((kind, &*refunds, &*rest), (DepositKind::Unmatched, "0.012", "0.008"));
    assert_eq!(world.deposit(again).await.kind, DepositKind::Unmatched);
    world.assert_audit_holds(1).await;
}

#[tokio::test]
async fn a_plain_transfer_is_credited_only_if_it_is_from_the_payee_and_can_mean_one_thing() {
    use DepositKind::{Refund, TopUp, Unmatched};
    // The cents that are owed, the sender and its cents, and then what it is taken for and what still counts.
    let cases: [(&[u128], _, _, _, _); 9] = [
        (&[1], PAYEE, 1, Refund, "0.01"),
        (&[1, 1, 2], PAYEE, 4, Refund, "0.01"),
        (&[1, 3, 5], PAYEE, 3, Refund, "0.07"),
        (&[1, 1], PAYEE, 1, Unmatched, "0.03"),
        (&[1, 1, 2], PAYEE, 2, Unmatched, "0.05"),
        (&[2], PAYEE, 1, Unmatched, "0.03"),
        (&[], PAYEE, 1, Unmatched, "0.01"),
        (&[1], STRANGER, 1, Unmatched, "0.02"),
        (&[1], TREASURY, 500, TopUp, "0.02"),
    ];
    for (owed, sender, cents, kind, used) in cases {
        let world = World::new(ROOMY).await;
        world.settle(&world.buy("alice").await);
        for cents in owed {
            world.lose("alice", cents * PRICE).await;
        }
        let transaction = world.send_in(sender, cents * PRICE);
        world.reconcile().await;
        assert_eq!((world.deposit(transaction).await.kind, &*world.used().await), (kind, used), "{owed:?}, {cents}");
    }
}

#[tokio::test]
async fn a_sender_that_has_topped_the_wallet_up_is_never_taken_for_a_vendor_even_if_it_is_the_payee() {
    let world = World::new(FIVE_EACH).await;
    world.authority.watch(world.payer.address()).await.unwrap();
    world.reconcile().await;
    let funding = [PAYEE, TREASURY].map(|sender| world.send_in(sender, 100 * PRICE));
    world.lose("alice", PRICE).await;
    let later = [PAYEE, TREASURY].map(|sender| world.send_in(sender, PRICE));
    world.reconcile().await;

    let mut kinds = Vec::new();
    for transaction in funding.into_iter().chain(later) {
        kinds.push(world.deposit(transaction).await.kind.to_string());
    }
    assert_eq!(kinds, ["top_up", "top_up", "unmatched", "top_up"]);
    assert_eq!(world.used().await, "0.01");
}

#[tokio::test]
async fn an_approver_splits_a_transfer_among_payments_and_can_undo_it_even_after_the_room_is_spent() {
    let world = World::new(FIVE_EACH).await;
    let (one, two) = (world.lose("alice", 2 * PRICE).await, world.lose("alice", 2 * PRICE).await);
    let transaction = world.send_in(PAYEE, 3 * PRICE);
    world.reconcile().await;
    let third = world.lose("alice", PRICE).await;
    world.reconcile().await;
    assert_eq!(world.used().await, "0.05");

    let early = world.match_by_hand(transaction, &[&one, &third]).await.unwrap_err();
    assert!(early.to_string().contains("came before"), "{early}");
    let own = world.match_as("alice", pairing(transaction, &[&one]), None).await;
    assert_eq!(own, Err(ControlError::OwnBudget));
    let too_much = NewMatch { amount: Some("$0.025".parse().unwrap()), ..pairing(transaction, &[&one]) };
    assert!(world.match_as("carol", too_much, None).await.unwrap_err().to_string().contains("at most 0.02 USDC"));
    assert_eq!(world.used().await, "0.05", "a refusal changes nothing");

    let deposit = world.match_by_hand(transaction, &[&one, &two]).await.unwrap();
    assert_eq!(Vec::from_iter(deposit.matches.iter().map(|it| &*it.amount)), ["0.02", "0.01"]);
    assert!(matches!(world.match_by_hand(transaction, &[&two]).await, Err(ControlError::Conflict(_))));
    assert_eq!(world.exhaust("alice").await.len(), 3);
    let sql = "SELECT COUNT(*) FROM authority_notices WHERE kind = 'deposit_matched'";
    assert_eq!(world.store.read(move |tx| tx.query_one(sql, [])?.get::<u64>(0)).await.unwrap(), 1);
    world.assert_audit_holds(2).await;

    let deposit = world.unmatch(transaction, Some(&one)).await.unwrap();
    assert_eq!((deposit.kind, &*deposit.rest), (DepositKind::Unmatched, "0.02"));
    world.reconcile().await;
    assert_eq!(world.budget().await, ["0.04", "0.03", "0.00"]);
    assert_eq!(world.refusal(world.proposal("alice")).await, Code::BudgetExceeded);
    world.assert_audit_holds(1).await;

    let (assets, now) = (Assets::built_in(), world.host.clock.now());
    let rows = refund_control::mark_top_up(&world.store, &assets, transaction, &person("carol"), None, now).await;
    assert_eq!((rows.unwrap()[0].kind, &*world.used().await), (DepositKind::TopUp, "0.04"));
}

#[tokio::test]
async fn a_transfer_from_another_address_needs_its_sender_named_and_a_note_and_a_mint_is_never_a_refund() {
    let world = World::new(FIVE_EACH).await;
    let lost = world.lose("alice", PRICE).await;
    let transaction = world.send_in(STRANGER, PRICE);
    assert!(matches!(world.match_by_hand(transaction, &[&lost]).await, Err(ControlError::NotFound(_))));
    world.devnet.fund(world.payer.address(), PRICE);
    world.reconcile().await;

    let from = |sender, transaction| NewMatch { from: Some(sender), ..pairing(transaction, &[&lost]) };
    let minted = DepositFilter { from: Some(Address::ZERO), ..DepositFilter::default() };
    let minted = report::deposits(&world.store, &Assets::built_in(), minted).await.unwrap()[0].transaction;
    for (asked, note, why) in [
        (pairing(transaction, &[&lost]), Some("ticket 7"), "name that sender"),
        (from(TREASURY, transaction), Some("ticket 7"), "and not from"),
        (from(STRANGER, transaction), None, "Say in a note"),
        (from(Address::ZERO, minted), Some("ticket 7"), "was minted"),
    ] {
        let refusal = world.match_as("carol", asked, note).await.unwrap_err().to_string();
        assert!(refusal.contains(why), "{refusal}");
    }
    assert_eq!(world.used().await, "0.01");

    world.match_as("carol", from(STRANGER, transaction), Some("ticket 7")).await.unwrap();
    assert_eq!(world.exhaust("alice").await.len(), 5);
    let story = report::stories(&world.store, &transaction.to_string()).await.unwrap();
    assert!(story.last().unwrap().event.to_string().ends_with("carol matched it to this payment: ticket 7."));
}

#[tokio::test]
async fn nobody_credits_a_payment_made_under_any_of_their_names() {
    let world = World::new(FIVE_EACH).await;
    let claims = serde_json::json!({ "dept": "eng", "email": "dana@example.com", "act": { "sub": "erin" } });
    let lost = world.pay_for_nothing(world.with(&world.issuer.token_with("alice", claims)), PRICE).await;
    let transaction = world.send_in(STRANGER, PRICE);
    world.reconcile().await;
    for own in ["alice", "dana@example.com", "erin"] {
        let asked = NewMatch { from: Some(STRANGER), ..pairing(transaction, &[&lost]) };
        assert_eq!(world.match_as(own, asked, Some("ticket 7")).await.unwrap_err(), ControlError::OwnBudget);
    }
    assert_eq!(world.used().await, "0.01");
}

#[tokio::test]
async fn the_credit_goes_to_the_payments_own_window_and_cards_and_survives_a_recount() {
    let world = World::new("[{name: hourly, limit: $0.05, rolling: 30m, calls: 3}]").await;
    let parent = world.card(&world.alice(), "$0.04").await;
    let child = world.card(&token(&parent), "$0.03").await;
    let old = world.pay_for_nothing(world.with(&token(&child)), 3 * PRICE).await;
    world.reconcile().await;
    world.wait(1801);
    world.advance_chain(1801);
    let (new, _) = (world.lose("alice", 2 * PRICE).await, world.lose("alice", PRICE).await);
    world.refund_by_nonce(&old, 2 * PRICE);
    world.refund_by_nonce(&new, PRICE / 2);
    world.reconcile().await;

    assert_eq!(world.used().await, "0.025", "the old payment's refund gives the present window nothing");
    assert_eq!([world.card_now(&parent).await.left, world.card_now(&child).await.left], ["0.03", "0.02"]);
    assert_eq!(world.exhaust("alice").await.len(), 1, "a refund gives back no calls");
    world.change_budgets("[{name: ever, per: agent, limit: $1, window: total}]");
    world.buy("alice").await;
    assert_eq!(world.used().await, "0.035");

    let sql = "SELECT CAST(SUM(refunded_micros) AS BIGINT) FROM authority_spending WHERE step = 3600";
    assert_eq!(world.store.read(move |tx| tx.query_one(sql, [])?.get::<u64>(0)).await.unwrap(), 25_000);
}

#[tokio::test]
async fn next_months_refund_lowers_the_past_window_and_gives_the_new_one_no_room() {
    let (world, month) = crate::statements::new_month("[{name: monthly, limit: $0.05, window: month}]").await;
    let lost = world.lose("alice", 3 * PRICE).await;
    world.reconcile().await;
    crate::statements::travel(&world, month.next().start());
    world.lose("bob", 2 * PRICE).await;
    world.refund_by_nonce(&lost, 2 * PRICE);
    world.reconcile().await;

    let (policy, now) = (world.files.settings().policy, world.host.clock.now());
    let past = report::budgets_at(&world.store, &policy, now, Default::default(), move |_| Some(month.start()));
    assert_eq!((&*past.await.unwrap()[0].settled, world.exhaust("alice").await.len()), ("0.01", 3));
}

#[tokio::test]
async fn a_refund_waits_for_a_finalized_block_whatever_the_networks_finality() {
    let world = World::new(FIVE_EACH).await;
    let node = Arc::new(HttpTransport::new(world.devnet.url().parse().unwrap()));
    let chain = Chain::new(NETWORK, node, Tuning::default()).with_finality(Finality::Latest);
    let hasty = world.instance_on([chain].into_iter().collect()).await;
    let lost = world.lose("alice", 5 * PRICE).await;
    hasty.reconcile().await.unwrap();
    world.devnet.set_finality_lag(3);

    let undone = world.refund_by_nonce(&lost, 5 * PRICE);
    hasty.reconcile().await.unwrap();
    assert_eq!((world.deposit(undone).await.kind, &*world.used().await), (DepositKind::Pending, "0.05"));
    assert!(matches!(world.match_by_hand(undone, &[&lost]).await, Err(ControlError::NotFound(_))));
    world.devnet.reorg(1);
    world.refund_by_nonce(&lost, PRICE);
    (0..3).for_each(|_| world.devnet.mine());
    hasty.reconcile().await.unwrap();
    assert_eq!(world.used().await, "0.04");
    assert!(!world.kinds().await.contains(&"vendor_refund_reversal"));
}

#[tokio::test]
async fn a_node_that_gives_no_finalized_block_credits_a_refund_only_once_it_is_a_day_old() {
    let error = |code| json!({ "error": { "code": code, "message": "no" } });
    for given in [error(-32603), error(-32602), json!({ "result": null })] {
        let world = World::new(FIVE_EACH).await;
        let lost = world.lose("alice", PRICE).await;
        let chain = crate::providers::altered(&world, move |call, answer| {
            if call["params"][0] == "finalized" {
                *answer = given.clone();
                answer["id"] = call["id"].clone();
            }
            Ok(())
        });
        let hasty = world.instance_on([chain.with_finality(Finality::Latest)].into_iter().collect()).await;
        world.refund_by_nonce(&lost, PRICE);
        for (seconds, used) in [(86_000, "0.01"), (400, "0.00")] {
            world.advance_chain(seconds);
            hasty.reconcile().await.unwrap();
            assert_eq!(world.used().await, used);
        }
    }
}

#[tokio::test]
async fn a_refund_to_the_wallet_that_replaced_the_payer_is_matched_like_any_other() {
    let world = World::new(FIVE_EACH).await;
    let node = Arc::new(HttpTransport::new(world.devnet.url().parse().unwrap()));
    let chain = Chain::new(NETWORK, node, Tuning::default()).with_finality(Finality::Latest);
    let (hasty, successor) = (world.instance_on([chain].into_iter().collect()).await, Wallet::random().address());
    world.lose("alice", PRICE).await;
    hasty.watch(successor).await.unwrap();
    hasty.reconcile().await.unwrap();
    world.devnet.set_finality_lag(3);
    world.devnet.fund(PAYEE, PRICE);
    let call = transferCall { to: successor, value: U256::from(PRICE) };
    let refund = world.devnet.call_token(PAYEE, call.abi_encode()).unwrap();
    for (kind, used) in [(DepositKind::Pending, "0.01"), (DepositKind::Refund, "0.00")] {
        hasty.reconcile().await.unwrap();
        assert_eq!((world.deposit(refund).await.kind, &*world.used().await), (kind, used));
        (0..3).for_each(|_| world.devnet.mine());
    }
    world.assert_audit_holds(1).await;
}

#[tokio::test]
async fn a_deposit_that_leaves_the_chain_takes_what_people_said_of_it_along() {
    let (world, month) = crate::statements::new_month(FIVE_EACH).await;
    let lost = world.lose("alice", 2 * PRICE).await;
    world.reconcile().await;
    let fork = world.devnet.chain().head().await.unwrap().number;
    let undone = world.send_in(PAYEE, PRICE);
    world.reconcile().await;
    world.match_by_hand(undone, &[&lost]).await.unwrap();
    crate::statements::travel(&world, month.next().start());
    world.unmatch(undone, None).await.unwrap();

    // Another deposit takes its place in the block.
    world.devnet.reorg(world.devnet.chain().head().await.unwrap().number - fork);
    world.send_in(PAYEE, PRICE / 2);
    world.reconcile().await;
    for month in [month, month.next()] {
        let all = report::statement(&world.store, &Assets::built_in(), month, &Default::default()).await.unwrap();
        assert_eq!((&*all[0].refunded, &*all[0].reclassified, all[0].reclassifications.len()), ("0.00", "0.00", 0));
    }
}

#[tokio::test]
async fn a_chain_that_breaks_its_finality_takes_the_credit_back_with_the_refund_or_with_its_payment() {
    let world = World::new(FIVE_EACH).await;
    world.settle(&world.buy("alice").await);
    let height = async || world.devnet.chain().head().await.unwrap().number;
    let unpaid = height().await;
    let lost = world.lose("alice", PRICE).await;
    for (fork, budget) in [(height().await, ["0.02", "0.00", "0.03"]), (unpaid, ["0.01", "0.01", "0.03"])] {
        world.reconcile().await;
        world.refund_by_nonce(&lost, PRICE);
        world.reconcile().await;
        assert_eq!(world.used().await, "0.01");
        world.devnet.reorg(height().await - fork);
        world.reconcile().await;
        assert_eq!(world.budget().await, budget);
        assert_eq!(world.payment(&lost).await.refunded, None);
    }
    assert_eq!((world.count(State::Held).await, world.undelivered().await), (1, vec![]));
    world.assert_audit_holds(0).await;
}

#[tokio::test]
async fn a_restored_ledger_credits_each_refund_again_once_also_that_of_a_payment_which_it_had_lost() {
    let mut world = World::new(FIVE_EACH).await;
    let kept = world.lose("alice", 2 * PRICE).await;
    world.reconcile().await;
    back_up(&world.store, &SCHEMA).await;
    let lost = world.lose("alice", 2 * PRICE).await;
    world.refund_by_nonce(&kept, PRICE);
    world.refund_by_nonce(&lost, 2 * PRICE);
    world.reconcile().await;
    assert_eq!(world.used().await, "0.01");

    world.restart_from_backup().await;
    world.reconcile().await;
    assert_eq!(world.recover(&[kept, lost]).await, Some(1));
    world.reconcile().await;
    assert_eq!(world.exhaust("alice").await.len(), 4);
    world.assert_audit_holds(2).await;
}

#[tokio::test]
async fn retention_keeps_the_credit_and_an_open_dispute_whose_late_refund_still_counts() {
    let world = World::new(FIVE_EACH).await;
    let (refunded, disputed) = (world.lose("alice", 2 * PRICE).await, world.lose("alice", 3 * PRICE).await);
    let early = world.refund_by_nonce(&refunded, PRICE);
    world.reconcile().await;
    world.dispute(&disputed).await.unwrap();
    world.age().await;
    world.prune().await;
    assert_eq!(Vec::from_iter(world.undelivered().await.iter().map(|it| it.receipt_id)), [disputed.receipt_id]);
    assert_eq!((world.deposit(early).await.kind, &*world.used().await), (DepositKind::Refund, "0.04"));
    assert!(world.unmatch(early, None).await.unwrap_err().to_string().contains("past retention"));

    world.send_in(PAYEE, 3 * PRICE);
    world.reconcile().await;
    assert_eq!((world.undelivered().await[0].status, &*world.used().await), (Recourse::Refunded, "0.01"));
    world.assert_audit_holds(1).await;
    world.change_budgets("[{name: all, limit: $0.05, window: total}]");
    assert_eq!(world.exhaust("bob").await.len(), 4);
}

#[tokio::test]
async fn an_audit_refuses_a_refund_that_the_chain_or_the_payment_does_not_bear_out() {
    let world = World::new(ROOMY).await;
    let lost = world.lose("alice", 2 * PRICE).await;
    world.reconcile().await;
    world.authority.seal().await.unwrap();
    world.wait(10);
    let since = Some(world.host.clock.now());
    world.refund_by_nonce(&lost, PRICE);
    world.reconcile().await;
    let later = world.check(&world.export_of(Period { since, until: None }).await, true).await;
    assert_eq!((later.findings, later.tally.refunds), (vec![], 1), "the earlier permit is carried");

    let lines: Vec<_> = world.export().await.lines().map(String::from).collect();
    let faults = async |alter: fn(&mut bursar_audit::VendorRefund), copies: usize| {
        let forged = signed_anew(&lines, |records: &mut Vec<Record>| {
            let mut record = records.pop().unwrap();
            let Event::VendorRefund(refund) = &mut record.event else { panic!("{record:?}") };
            alter(refund);
            records.extend(vec![record; copies]);
        });
        let findings = world.check(&forged.join("\n"), true).await.findings;
        Vec::from_iter(findings.iter().map(|it| <&str>::from(&it.fault)))
    };
    assert_eq!(faults(|_| {}, 1).await, [""; 0]);
    assert_eq!(faults(|_| {}, 2).await, ["refund_exceeds_transfer"]);
    assert_eq!(faults(|it| it.amount *= 3, 1).await, ["refund_exceeds_transfer", "refund_exceeds_payment"]);
    assert_eq!(faults(|it| it.transaction = B256::repeat_byte(1), 1).await, ["refund_not_on_chain"]);
    assert_eq!(faults(|it| it.from = PAYEE, 1).await, ["refund_not_on_chain"]);
    assert_eq!(faults(|it| it.method = MatchMethod::Payee, 1).await, ["disagrees"]);
    assert_eq!(faults(|it| it.nonce = B256::ZERO, 1).await, ["refund_not_on_chain", "no_permit"]);
}

//! `upto`, and `exact` over Permit2: a hold is the maximum, and only the chain says what was taken.

use alloy_primitives::{Address, B256};
use alloy_sol_types::{SolCall, sol};
use bursar_authority::Period;
use bursar_authority::control::{self, Person};
use bursar_authority::report::{self, AlertKind, Month, State};
use bursar_chain::MULTICALL;
use bursar_money::Assets;
use bursar_receipt::{Authorize, Code, Outcome, Permit, Proposal};
use bursar_scheme::Instrument;
use bursar_scheme::permit2::Proxy;
use bursar_store::params;
use bursar_testkit::permit::SignedPermit;

use crate::world::*;

const FACILITATOR: Address = Address::repeat_byte(0xfa);
const UPTO: Proxy = Proxy::Upto { facilitator: FACILITATOR };
/// Three cents, of a budget of five.
pub const MAXIMUM: u128 = 30_000;

sol! {
    struct Step { address target; bool mayFail; bytes input; }
    function aggregate3(Step[] steps);
}

impl World {
    pub async fn allowing(budgets: &str, units: u128) -> Self {
        let world = Self::new(budgets).await;
        world.devnet.allow(world.payer.address(), units);
        world.devnet.fund(FACILITATOR, 0);
        world
    }

    fn through(&self, proxy: Proxy, units: u128) -> Proposal {
        self.changed(|it| (it.terms.instrument, it.terms.amount) = (Some(Instrument::Permit2(proxy)), units))
    }

    pub async fn buy_through(&self, proxy: Proxy) -> (Permit, SignedPermit) {
        let permit = self.permit(self.through(proxy, MAXIMUM)).await;
        self.report_outcome(&permit, Outcome::Delivered).await;
        let signed = self.payer.sign_permit(self.transfer(&permit), proxy);
        (permit, signed)
    }

    pub fn charge(&self, signed: &SignedPermit, units: u128) -> Option<B256> {
        let (proxy, calldata) = signed.settlement(units);
        self.devnet.call(FACILITATOR, proxy, calldata)
    }

    async fn postings(&self) -> Vec<(String, u128)> {
        let sql = "SELECT kind, units FROM authority_postings ORDER BY receipt, position";
        let read = self
            .store
            .read(move |tx| tx.query(sql, params![])?.iter().map(|row| Ok((row.get(0)?, row.get(1)?))).collect());
        read.await.unwrap()
    }
}

fn posted(postings: &[(&str, u128)]) -> Vec<(String, u128)> {
    postings.iter().map(|(kind, units)| (kind.to_string(), *units)).collect()
}

#[tokio::test]
async fn the_maximum_is_held_until_the_chain_shows_the_charge_and_then_the_rest_returns() {
    let world = World::allowing(FIVE_EACH, FUNDS).await;
    let (permit, signed) = world.buy_through(UPTO).await;
    assert_eq!(world.budget().await, ["0.00", "0.03", "0.02"]);
    assert_eq!(world.refusal(world.through(UPTO, MAXIMUM)).await, Code::BudgetExceeded);

    let transaction = world.charge(&signed, 4000);
    world.reconcile().await;

    assert_eq!(world.budget().await, ["0.004", "0.00", "0.046"]);
    let row = world.payment(&permit).await;
    assert_eq!((row.state, row.transaction), (State::Settled, transaction));
    assert_eq!((&*row.amount, row.max_amount.as_deref(), row.value.as_deref()), ("4000", Some("30000"), Some("0.004")));
    assert_eq!(world.postings().await, posted(&[("capture", 4000), ("void", 26_000)]));
    let wallet = world.wallet().await;
    assert_eq!((&*wallet.held, wallet.allowance), ("0", Some((FUNDS - 4000).to_string())));

    assert_eq!(report::spending(&world.store, Default::default()).await.unwrap()[0].settled, "0.004");
    let statement =
        report::statement(&world.store, &Assets::built_in(), Month::of(row.time), &Default::default()).await;
    let statement = statement.unwrap().remove(0);
    assert_eq!((&*statement.settled, statement.adds_up), ("0.004", true));
    let audit = world.check(&world.export().await, true).await;
    assert_eq!((audit.findings, audit.tally.transfers, world.alerts().await), (vec![], 1, vec![]));

    // A budget that is written later counts the charge too, and not the maximum.
    world.change_budgets("[{name: all, limit: $0.05, window: total}]");
    assert_eq!(world.exhaust("alice").await.len(), 4);
}

#[tokio::test]
async fn a_charge_of_nothing_frees_the_budget_only_once_the_deadline_has_passed() {
    let world = World::allowing(FIVE_EACH, FUNDS).await;
    let (permit, signed) = world.buy_through(UPTO).await;
    world.advance_chain(TIMEOUT / 2);
    world.reconcile().await;
    assert_eq!(world.budget().await, ["0.00", "0.03", "0.02"]);

    world.advance_chain(TIMEOUT / 2);
    world.reconcile().await;

    assert_eq!(world.budget().await, ["0.00", "0.00", "0.05"]);
    let row = world.payment(&permit).await;
    assert_eq!((row.state, &*row.amount), (State::Released, "0"));
    assert_eq!((world.charge(&signed, MAXIMUM), world.devnet.balance(PAYEE)), (None, 0));
}

#[tokio::test]
async fn a_charge_that_cannot_be_traced_costs_the_budget_its_maximum_and_the_audit_says_so() {
    let world = World::allowing(FIVE_EACH, FUNDS).await;
    let (permit, signed) = world.buy_through(Proxy::Upto { facilitator: MULTICALL }).await;
    let (target, input) = signed.settlement(1);
    let call = aggregate3Call { steps: vec![Step { target, mayFail: false, input }] };
    world.devnet.call(FACILITATOR, MULTICALL, call.abi_encode()).unwrap();
    world.advance_chain(TIMEOUT);
    world.reconcile().await;

    assert_eq!(world.budget().await, ["0.03", "0.00", "0.02"]);
    let row = world.payment(&permit).await;
    assert_eq!((row.state, &*row.amount, row.transaction), (State::Settled, "30000", None));
    let alerts: Vec<_> = world.alerts().await.into_iter().map(|it| (it.kind, it.amount)).collect();
    assert_eq!(alerts, [(AlertKind::UnexplainedTransfer, Some("1".into()))]);
    assert_eq!(
        (world.check(&world.export().await, true).await.tally.untraced, world.counted("untraced_payment")),
        (1, 1)
    );
}

#[tokio::test]
async fn an_export_carries_the_earlier_permit_of_an_untraced_payment() {
    let world = World::allowing(FIVE_EACH, FUNDS).await;
    let (_, signed) = world.buy_through(Proxy::Upto { facilitator: MULTICALL }).await;
    world.authority.seal().await.unwrap();
    world.wait(10);
    let period = Period { since: Some(world.host.clock.now()), until: None };
    let (target, input) = signed.settlement(1);
    let call = aggregate3Call { steps: vec![Step { target, mayFail: false, input }] };
    let transaction = world.devnet.call(FACILITATOR, MULTICALL, call.abi_encode()).unwrap();
    world.advance_chain(TIMEOUT);
    world.reconcile().await;
    let person = Person { name: "carol".into(), aliases: Vec::new() };
    control::explain(&world.store, transaction, &person, "Batched", world.host.clock.now()).await.unwrap();

    let audit = world.check(&world.export_of(period).await, true).await;
    assert!(audit.manifest.unwrap().after.seq > 0);
    assert_eq!((audit.findings, audit.tally.untraced), (vec![], 1));
}

#[tokio::test]
async fn a_reorganisation_reverses_a_charge_and_the_next_may_be_larger() {
    let world = World::allowing(FIVE_EACH, FUNDS).await;
    let (_, signed) = world.buy_through(UPTO).await;
    world.charge(&signed, 1000).unwrap();
    world.reconcile().await;

    world.devnet.reorg(1);
    world.reconcile().await;
    assert_eq!(
        (world.budget().await, &*world.wallet().await.held),
        (["0.00", "0.03", "0.02"].map(String::from), "30000")
    );

    world.charge(&signed, MAXIMUM).unwrap();
    world.reconcile().await;
    assert_eq!(world.budget().await, ["0.03", "0.00", "0.02"]);
    let postings = [("capture", 1000), ("void", 29_000), ("reversal", 1000), ("capture", MAXIMUM)];
    assert_eq!(world.postings().await, posted(&postings));
    assert_eq!(world.check(&world.export().await, true).await.findings, []);
}

#[tokio::test]
async fn holds_share_the_allowance_and_a_new_allowance_counts_at_once() {
    let world = World::allowing("[{name: all, limit: $1, window: total}]", 0).await;
    let refusal = world.authority.authorize(world.through(Proxy::Exact, MAXIMUM)).await.unwrap_err();
    assert!(refusal.code == Code::AllowanceNeeded && refusal.message.contains("bursar wallet allow"), "{refusal}");
    world.buy("alice").await;

    world.devnet.allow(world.payer.address(), 2 * MAXIMUM);
    let ((_, exact), (_, metered)) = (world.buy_through(Proxy::Exact).await, world.buy_through(UPTO).await);
    assert_eq!(world.refusal(world.through(UPTO, 1)).await, Code::AllowanceNeeded);

    world.charge(&exact, MAXIMUM).unwrap();
    world.charge(&metered, 5000).unwrap();
    world.reconcile().await;
    assert_eq!(world.refusal(world.through(UPTO, 25_001)).await, Code::AllowanceNeeded);
    world.permit(world.through(UPTO, 25_000)).await;
    assert_eq!((world.devnet.balance(PAYEE), world.count(State::Settled).await), (35_000, 2));
}

#[tokio::test]
async fn ceilings_and_approvals_apply_to_the_maximum_and_an_approval_binds_the_facilitator_and_the_method() {
    let world = World::allowing("[{name: all, limit: $5, window: total}]", FUNDS).await;
    assert_eq!(world.refusal(world.through(UPTO, 500_001)).await, Code::CeilingExceeded);
    let id = world.authority.authorize(world.through(UPTO, 200_000)).await.unwrap_err().approval_id.unwrap();
    let person = Person { name: "carol".into(), aliases: Vec::new() };
    control::approve(&world.store, &id, &person, None, world.host.clock.now()).await.unwrap();

    let other_facilitator = world.through(Proxy::Upto { facilitator: STRANGER }, 200_000);
    for altered in
        [other_facilitator, world.through(Proxy::Exact, 200_000), world.changed(|it| it.terms.amount = 200_000)]
    {
        let refusal = world.authority.authorize(altered).await.unwrap_err();
        assert!(refusal.code == Code::ApprovalRequired && refusal.approval_id.as_ref() != Some(&id), "{refusal}");
    }
    assert_eq!(world.count(State::Held).await, 0);

    let payment = world.permit(world.through(UPTO, 200_000)).await.action.payment;
    assert_eq!((payment.spender, payment.facilitator), (Some(Proxy::UPTO), Some(FACILITATOR)));
}

#[tokio::test]
async fn a_vendors_words_are_kept_only_while_a_retry_can_join() {
    let world = World::new(FIVE_EACH).await;
    let keyed = || world.changed(|it| it.idempotency_key = Some("order-1".into()));
    let (delivered, with_key) = (world.buy("alice").await, world.permit(keyed()).await);
    let undelivered = world.permit(world.proposal("bob")).await;
    world.report_outcome(&with_key, Outcome::Delivered).await;
    world.report_outcome(&undelivered, Outcome::Unknown).await;
    world.buy("carol").await;
    [&delivered, &with_key, &undelivered].into_iter().for_each(|permit| _ = world.settle(permit));
    world.advance_chain(TIMEOUT);
    world.reconcile().await;
    let kept_after = async |seconds| {
        world.wait(seconds);
        world.authority.prune().await.unwrap();
        let count = world.store.read(|tx| tx.query_one("SELECT COUNT(*) FROM authority_echoes", [])?.get::<u32>(0));
        count.await.unwrap()
    };

    assert_eq!([kept_after(60).await, kept_after(3600).await], [4, 2]);
    assert_eq!(world.permit(world.proposal("bob")).await.echo, undelivered.echo);
    assert_eq!(kept_after(2 * 86_400).await, 1);
    assert_eq!(world.permit(keyed()).await.echo, with_key.echo);
}

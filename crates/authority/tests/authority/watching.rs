//! The notices of changed payees, price rises and repeated calls, and pauses across instances.

use bursar_audit::KeyChangeStep;
use bursar_authority::key_change::KeyChange;
use bursar_authority::pause_control::pauses;
use bursar_authority::report::{self, VendorNoticeRow};
use bursar_receipt::{Authorize, Code, Outcome, Permit, Proposal, Refusal, Report};
use bursar_scheme::Instrument;
use futures_util::future::join_all;
use serde_json::json;

use crate::people::{ROOMY, person};
use crate::world::*;

impl World {
    /// Alice's call of a tool with this argument, at this price.
    fn priced(&self, tool: &str, argument: usize, units: u128) -> Proposal {
        self.changed(|it| (it.body, it.terms.amount) = (call(tool, json!({ "number": argument })).into(), units))
    }

    /// Buys it, unless it is refused.
    async fn try_to_buy(&self, proposal: Proposal) {
        if let Ok(permit) = self.authority.authorize(proposal).await {
            self.report_outcome(&permit, Outcome::Delivered).await;
        }
    }

    /// Pays, and gets nothing.
    pub async fn fail(&self, proposal: Proposal) {
        self.report_failure(&self.permit(proposal).await).await;
    }

    pub async fn report_failure(&self, permit: &Permit) {
        let report = Report { code: Some(Code::OutcomeUnknown), ..Report::of(permit, Outcome::Unknown) };
        self.authority.report(report).await.unwrap();
    }

    /// Oldest first, once this instance and one that has just started have both read the decisions.
    async fn notices(&self) -> Vec<VendorNoticeRow> {
        self.authority.watch_decisions().await.unwrap();
        self.instance().await.watch_decisions().await.unwrap();
        report::vendor_notices(&self.store, (None, None), 100).await.unwrap().into_iter().rev().collect()
    }
}

#[tokio::test]
async fn a_changed_payee_is_noticed_once_when_it_is_refused_and_once_when_it_is_allowed() {
    let world = World::new(ROOMY).await;
    let paying = |payee| world.changed(|it| it.terms.pay_to = payee);
    world.buy("alice").await;
    assert_eq!(world.notices().await, []);

    for byte in 0x60..=0x66 {
        assert_eq!(world.refusal(paying([byte; 20].into())).await, Code::PayeeNotAllowed);
    }
    let policy = world.files.folder.path().join("policy.yaml");
    let both = std::fs::read_to_string(&policy).unwrap().replace("acme: [", &format!("acme: ['{STRANGER}', "));
    std::fs::write(policy, both).unwrap();
    world.configure("");
    for payee in [STRANGER, PAYEE, STRANGER] {
        world.try_to_buy(paying(payee)).await;
    }

    let [refused, allowed] = &world.notices().await[..] else { panic!("{:#?}", world.notices().await) };
    assert!(refused.kind == "payee_changed" && refused.message.contains("does not list"), "{refused:?}");
    assert!([STRANGER, PAYEE].iter().all(|it| allowed.message.contains(&it.to_string())), "{allowed:?}");
}

#[tokio::test]
async fn a_price_rise_is_told_from_a_price_that_depends_on_the_call() {
    // Each call's argument and price, and the rise that is to be noticed.
    let steady = [(1, 1000), (2, 1000), (3, 1000)];
    let cases: [(&[_], _); 7] = [
        (&[(1, 1500)], Some("from 0.001 USDC to 0.0015 USDC. It was paid")),
        (&[(1, 1499), (4, 1499), (5, 1499)], None),
        (&[(4, 9000), (5, 9000), (6, 9000), (1, 9000)], Some("from 0.001 USDC to 0.009 USDC")),
        (&[(1, 600_000)], Some("refused with CEILING_EXCEEDED")),
        (&[(4, 9000), (5, 1000), (6, 9000), (7, 9000), (8, 9000)], None),
        (&[(4, 600_000), (4, 600_000), (4, 600_000)], None),
        (&[(4, 500), (5, 500), (6, 500), (1, 500)], None),
    ];
    let world = World::new(ROOMY).await;
    let mut known = 0;
    for (index, (later, rise)) in cases.into_iter().enumerate() {
        world.wait(86_400);
        for (argument, units) in steady.iter().chain(later) {
            let proposal = world.priced(&format!("tool{index}"), *argument, *units);
            world.try_to_buy(proposal).await;
        }
        let new = world.notices().await.split_off(known);
        known += new.len();
        assert_eq!(new.len(), usize::from(rise.is_some()), "{later:?}: {new:?}");
        assert!(
            new.iter().zip(rise).all(|(it, words)| it.kind == "price_rise" && it.message.contains(words)),
            "{new:?}"
        );
    }
}

#[tokio::test]
async fn no_rise_hides_behind_a_smaller_one_or_small_steps_or_one_odd_quote() {
    let world = World::new(ROOMY).await;
    world.set_time("2030-01-01T09:00:00Z");
    let same_call = [("small", 1000), ("small", 1500), ("large", 100), ("large", 10_000), ("small", 9000)];
    for (tool, units) in same_call.into_iter().chain([1000, 1400, 1900].map(|units| ("creeping", units))) {
        world.try_to_buy(world.priced(tool, 0, units)).await;
    }
    for (argument, units) in [[200].as_slice(), &[100; 20], &[900; 3]].concat().into_iter().enumerate() {
        world.try_to_buy(world.priced("search", argument, units)).await;
    }

    let notices = world.notices().await;
    let tools = notices.iter().filter_map(|it| it.message.strip_prefix("The price of ")?.split(' ').next());
    assert_eq!(Vec::from_iter(tools), ["small", "large", "small", "creeping", "search"]);
}

#[tokio::test]
async fn a_metered_maximum_is_not_a_price() {
    let world = World::new(ROOMY).await;
    for units in [1000, 50_000] {
        let mut proposal = world.priced("summary", 1, units);
        proposal.terms.instrument =
            Some(Instrument::Permit2(bursar_scheme::permit2::Proxy::Upto { facilitator: PAYEE }));
        world.try_to_buy(proposal).await;
    }
    assert_eq!((world.payments().await.len(), world.notices().await), (2, vec![]));
}

#[tokio::test]
async fn the_tenth_purchase_of_one_call_in_five_minutes_is_noticed_once_whichever_instances_made_them() {
    let world = World::new(ROOMY).await;
    let instances = [world.authority.clone(), world.instance().await];
    for number in 0..12 {
        world.try_to_buy(world.priced("search", number, 100)).await;
        world.try_to_buy(world.priced("ticker", 0, 100)).await;
        world.wait(40);
    }
    for count in 1..=30 {
        let permit = instances[count % 2].authorize(world.proposal("bob")).await.unwrap();
        world.report_outcome(&permit, Outcome::Delivered).await;
        if [9, 10, 30].contains(&count) {
            assert_eq!(world.notices().await.len(), usize::from(count >= 10), "{count}");
        }
    }
    let notice = world.notices().await.remove(0);
    assert!(notice.kind == "repeated_call" && notice.message.starts_with("bob has bought"), "{notice:?}");
}

#[tokio::test]
async fn a_trial_whose_payment_never_left_is_due_again_and_its_retry_is_a_trial_too() {
    let world = World::new(ROOMY).await;
    world.configure("pauses: {after: 1}");
    world.fail(world.priced("report", 0, PRICE)).await;
    world.wait(60);

    for number in [1, 2] {
        let trial = world.permit(world.priced("report", number, PRICE)).await;
        assert_eq!(world.refusal(world.priced("report", 3, PRICE)).await, Code::VendorPaused);
        for _ in 0..2 {
            world.report_outcome(&trial, Outcome::NeverSent).await;
        }
        assert_eq!(pauses(&world.store).await.unwrap()[0].trials, 0);
    }

    assert_eq!(world.permit(world.priced("report", 1, PRICE)).await.attempt, 2);
    assert_eq!(world.refusal(world.priced("report", 2, PRICE)).await, Code::VendorPaused);
}

#[tokio::test]
async fn payments_that_fail_because_their_wallet_was_replaced_pause_no_vendor() {
    let world = World::new(ROOMY).await;
    world.configure("pauses: {after: 1}");
    let (permit, now) = (world.permit(world.proposal("alice")).await, world.host.clock.now());
    let (payers, by) = ([world.payer.address(), STRANGER], person("lena"));
    let change = KeyChange::begin(world.store.clone(), payers, Vec::new(), &by, now).await.unwrap();
    change.advance(KeyChangeStep::Retired, now).await.unwrap();

    world.report_failure(&permit).await;

    assert_eq!(pauses(&world.store).await.unwrap(), []);
}

#[tokio::test]
async fn a_new_vendor_has_five_payments_at_once_between_all_instances_and_one_more_for_each_result() {
    let world = World::new(ROOMY).await;
    let instances = [world.authority.clone(), world.instance().await];
    let burst = async |from: usize| {
        let first_try = |number| Proposal { sender: Default::default(), ..world.priced("report", number, 100) };
        let answers =
            join_all((from..from + 20).map(|number| instances[number % 2].authorize(first_try(number)))).await;
        assert!(answers.iter().all(|it| it.as_ref().err().is_none_or(Refusal::is_not_its_turn)));
        Vec::from_iter(answers.into_iter().flatten())
    };
    let first = burst(0).await;
    assert_eq!((first.len(), world.payments().await.len()), (5, 5), "a call that must wait leaves no record");

    world.report_outcome(&first[0], Outcome::NeverSent).await;
    for _ in 0..2 {
        world.report_outcome(&first[1], Outcome::Delivered).await;
    }
    assert_eq!(burst(20).await.len(), 3);

    // Their gateway has crashed.
    world.wait(DEADLINE + 16);
    assert_eq!(burst(40).await.len(), 6);
    world.wait(DEADLINE + 16);
    world.reconcile().await;
    assert!(world.store.read(|tx| tx.query("SELECT * FROM authority_unanswered", [])).await.unwrap().is_empty());

    world.configure("pauses: {after: 0}");
    let unpaused = (60..80).map(|it| Proposal { sender: Default::default(), ..world.priced("report", it, 100) });
    join_all(unpaused.map(|proposal| world.permit(proposal))).await;
}

#[tokio::test]
async fn a_pause_holds_on_every_instance_with_one_trial_between_them_until_pausing_is_turned_off() {
    let world = World::new(ROOMY).await;
    world.configure("pauses: {after: 2}");
    for number in 0..2 {
        world.fail(world.priced("report", number, PRICE)).await;
    }
    let instances = [world.instance().await, world.instance().await];
    assert_eq!(instances[0].preview(world.proposal("alice")).await.unwrap_err().code, Code::VendorPaused);

    world.wait(60);
    let calls = (10..20).map(|number| instances[number % 2].authorize(world.priced("report", number, PRICE)));
    let answers = join_all(calls).await;
    assert_eq!(answers.iter().filter(|it| it.is_ok()).count(), 1);

    world.configure("pauses: {after: 0}");
    world.buy("alice").await;
    world.reconcile().await;
    assert_eq!(pauses(&world.store).await.unwrap(), []);
    assert!(world.files.resolve("pauses: {firstTrial: 7h}").is_err());
}

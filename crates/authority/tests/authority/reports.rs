//! What operators read, over a read-only store.

use bursar_authority::{
    SCHEMA,
    report::{self, BudgetFilter, PaymentFilter, SpendingFilter, State, Step},
};
use bursar_receipt::{Authorize, Code, Outcome, Report};
use bursar_store::Store;
use jiff::{SignedDuration, Timestamp};
use serde_json::json;

use crate::{people::*, world::*};

#[tokio::test]
async fn payments_are_filtered_and_paged_newest_first() {
    let world = World::new(FIVE_EACH).await;
    let first = world.buy("alice").await;
    world.wait(1);
    let middle = world.host.clock.now();
    let second = world.buy("bob").await;
    world.wait(1);
    let tool = "export.\0<b>'; --";
    world.refusal(world.changed(|it| it.body = call(tool, json!({})).into())).await;
    let transaction = world.settle(&first);
    world.reconcile().await;

    let store = Store::open_read_only(&world.database.location(), &SCHEMA).await.unwrap();
    let (denied, held, settled, any) = (State::Denied, State::Held, State::Settled, PaymentFilter::default);
    let cases = [
        (any(), vec![denied, held, settled]),
        (PaymentFilter { limit: Some(2), ..any() }, vec![denied, held]),
        (PaymentFilter { before: Some(second.receipt_id), ..any() }, vec![settled]),
        (PaymentFilter { agent: Some("alice".into()), ..any() }, vec![denied, settled]),
        (PaymentFilter { agent: Some("alice".into()), state: Some(held), ..any() }, vec![]),
        (PaymentFilter { target: Some("other".into()), ..any() }, vec![]),
        (PaymentFilter { tool: Some(tool.into()), ..any() }, vec![denied]),
        (PaymentFilter { code: Some(Code::PolicyDenied), ..any() }, vec![denied]),
        (PaymentFilter { transaction: Some(transaction), ..any() }, vec![settled]),
        (PaymentFilter { since: Some(middle), ..any() }, vec![denied, held]),
        (PaymentFilter { until: Some(middle), ..any() }, vec![settled]),
    ];
    for (filter, expected) in cases {
        let rows = report::payments(&store, filter.clone()).await.unwrap();
        assert_eq!(rows.iter().map(|row| row.state).collect::<Vec<_>>(), expected, "{filter:?}");
    }
    assert_eq!(world.payments().await[0].tool, tool);
}

#[tokio::test]
async fn budgets_show_each_key_in_use_and_every_budget_that_is_not() {
    let world = World::new(
        "[{name: dept, per: jwt.dept, limit: $1, window: day}, {name: idle, when: 'has(jwt.x)', limit: $2, window: total}]",
    )
    .await;
    world.set_time("2040-03-14T12:00:00Z");
    world.buy("alice").await;
    let expected = json!([
        { "budget": "dept", "key": "eng", "window": "day (UTC)", "resetsAt": "2040-03-15T00:00:00Z", "currency": "USD",
          "limit": "1.00", "settled": "0.00", "held": "0.01", "left": "0.99" },
        { "budget": "idle", "key": null, "window": "total", "resetsAt": null, "currency": "USD",
          "limit": "2.00", "settled": "0.00", "held": "0.00", "left": "2.00" },
    ]);
    assert_eq!(json!(world.budgets().await), expected);

    let (policy, now) = (world.files.settings().policy, world.host.clock.now());
    for (budget, key, rows) in [(Some("idle"), None, 1), (None, Some("eng"), 1), (Some("dept"), Some("sales"), 0)] {
        let filter = BudgetFilter { budget: budget.map(Into::into), key: key.map(Into::into), limit: None };
        assert_eq!(report::budgets(&world.store, &policy, now, filter).await.unwrap().len(), rows);
    }
}

#[tokio::test]
async fn budgets_show_every_key_unless_a_limit_is_asked_for() {
    let world = World::new(FIVE_EACH).await;
    for agent in 0..130 {
        world.permit(world.proposal(&format!("agent-{agent}"))).await;
    }
    let rows = world.budgets().await;
    assert_eq!((rows.len(), rows.iter().all(|row| row.held == "0.01")), (130, true));
}

/// A clock time on the last day of March 2040, in UTC. April begins at 18:30 in Kolkata and at 18:15 in Kathmandu.
fn at(clock: &str) -> Timestamp {
    format!("2040-03-31T{clock}Z").parse().unwrap()
}

/// At each time: one payment that settles, one that stays held, one denial and one refusal by the signer.
async fn busy_at(times: &[Timestamp]) -> World {
    let world = World::new(ROOMY).await;
    for time in times {
        world.set_time(&time.to_string());
        world.settle(&world.buy("alice").await);
        let held = world.permit(world.changed(|it| it.body = call("report.daily", json!({ "at": time })).into())).await;
        let refused = Report { code: Some(Code::SignerLimit), ..Report::of(&held, Outcome::NeverSent) };
        world.authority.report(refused).await.unwrap();
        world.refusal(world.changed(|it| it.body = call("export.all", json!({})).into())).await;
    }
    world.reconcile().await;
    world
}

#[tokio::test]
async fn spending_and_refusals_count_exactly_the_period_wherever_it_begins_and_ends() {
    let day = SignedDuration::from_hours(24);
    let clocks = ["17:59:59", "18:00:00", "18:14:59", "18:29:59", "18:30:00", "18:45:00", "19:00:00", "23:59:59"];
    let times = [&[at("12:00:00") - day][..], &clocks.map(at), &[at("00:00:00") + day, at("18:40:00") + day]].concat();
    let world = busy_at(&times).await;
    assert_eq!([world.count(State::Settled).await, world.count(State::Held).await], [times.len(); 2]);

    let odd = ["00:00:00", "18:00:00", "18:15:00", "18:30:00", "18:30:00.001", "19:00:00"].map(at);
    let cuts = [&odd[..], &[at("06:10:00") - day, at("00:00:00") + day, at("18:30:00") + day]].concat();
    let cuts: Vec<_> = cuts.into_iter().map(Some).chain([None]).collect();
    for (since, until) in cuts.iter().flat_map(|since| cuts.iter().map(move |until| (*since, *until))) {
        let is_inside = |time: &&Timestamp| since.is_none_or(|it| it <= **time) && until.is_none_or(|it| **time < it);
        let expected = times.iter().filter(is_inside).count() as u64;
        for step in [Step::Day, Step::Hour] {
            let filter = SpendingFilter { since, until, step, ..Default::default() };
            let rows = report::spending(&world.store, filter).await.unwrap();
            let sums = rows.iter().fold([0; 3], |[count, settled, held], row| {
                [count + row.count, settled + row.settled_micros, held + row.held_micros]
            });
            assert_eq!(sums, [2 * expected, 10_000 * expected, 10_000 * expected], "{since:?} to {until:?} by {step}");
        }
        let refusals = report::refusals(&world.store, since, until).await.unwrap();
        let refusals: Vec<_> = refusals.iter().map(|row| (&*row.role, row.code, row.count)).collect();
        let both = [("authority", Code::PolicyDenied, expected), ("signer", Code::SignerLimit, expected)];
        assert_eq!(refusals, if expected == 0 { &[][..] } else { &both }, "{since:?} to {until:?}");
    }
}

#[tokio::test]
async fn the_story_of_an_approval_has_every_recorded_try_however_many() {
    let world = World::new(ROOMY).await;
    for number in 0..110 {
        // Ten in each hour are recorded.
        world.wait(if number % 10 == 0 { 3600 } else { 0 });
        assert_eq!(world.refusal(world.costly("alice")).await, Code::ApprovalRequired);
    }
    let approval = world.payments().await[0].approval_id.clone().unwrap();
    let story = report::stories(&world.store, &approval).await.unwrap();
    assert_eq!(story.iter().filter(|record| record.event.kind() == "decision").count(), 110);
}

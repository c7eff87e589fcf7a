//! Repeats of a refusal are recorded as a count, so that no agent or gateway can fill the ledger.

use std::time::Duration;

use bursar_audit::{Event, Record};
use bursar_authority::Period;
use bursar_authority::report::{self, State};
use bursar_receipt::{
    Authorize, Code, Outcome, Principal, RefusalCount, RefusalKind, RefusedCall, RefusingRole, Report,
};
use futures_util::future::join_all;
use jiff::Timestamp;
use serde_json::json;

use crate::world::*;

async fn deny(world: &World, tool: &str, number: usize) -> bool {
    let proposal = world.changed(|it| it.body = call(tool, json!({ "number": number })).into());
    let refusal = world.authority.authorize(proposal).await.unwrap_err();
    assert_eq!(refusal.code, Code::PolicyDenied);
    refusal.receipt.is_some()
}

async fn total(world: &World, since: Option<Timestamp>, until: Option<Timestamp>) -> u64 {
    report::refusals(&world.store, since, until).await.unwrap().iter().map(|row| row.count).sum()
}

async fn events(world: &World) -> Vec<Event> {
    let (mut export, mut events) = (world.authority.export(Period::default()).await.unwrap(), Vec::new());
    while let Some(lines) = export.next().await.unwrap() {
        events.extend(lines.lines().filter_map(|line| serde_json::from_str(line).ok()).map(|it: Record| it.event));
    }
    events
}

async fn counts(world: &World) -> Vec<RefusalCount> {
    world.authority.record_refusal_counts().await.unwrap();
    let of_event = |event| if let Event::Refusals { counts, .. } = event { counts } else { Vec::new() };
    events(world).await.into_iter().flat_map(of_event).collect()
}

#[tokio::test]
async fn past_ten_in_an_hour_a_denial_is_counted_and_the_report_adds_up_for_any_period() {
    let world = World::new(FIVE_EACH).await;
    world.set_time("2040-03-31T18:20:00Z");
    let start = world.host.clock.now();
    for number in 0..40 {
        assert_eq!(deny(&world, "export.all", number).await, number < 10);
    }
    assert!(deny(&world, "export.other", 0).await);
    let counts = counts(&world).await;
    assert_eq!((RefusalCount::total(&counts), world.count(State::Denied).await), (30, 11));
    let call = RefusedCall { target: "acme".into(), tool: "export.all".into(), rule: Some("no-exports".into()) };
    assert!(counts.iter().all(|it| it.kind.call.as_ref() == Some(&call)), "{counts:?}");

    world.wait(1);
    let (start, end) = (Some(start), Some(world.host.clock.now()));
    for (since, until, expected) in [(None, None, 41), (start, end, 41), (None, start, 0), (end, None, 0)] {
        assert_eq!(total(&world, since, until).await, expected, "{since:?} to {until:?}");
    }
    world.wait(3600);
    assert!(deny(&world, "export.all", 0).await);
}

#[tokio::test]
async fn an_agent_that_varies_the_tool_is_bounded_too_and_a_shutdown_loses_no_count() {
    let world = World::new(FIVE_EACH).await;
    let tools: Vec<_> = (0..300).map(|number| format!("export.{number}")).collect();
    join_all(tools.iter().map(|tool| deny(&world, tool, 0))).await;
    assert!(world.authority.authorize(world.costly("alice")).await.unwrap_err().receipt.is_none());
    world.buy("alice").await;
    world.host.tasks.shutdown(Duration::from_secs(120)).await;
    assert_eq!((total(&world, None, None).await, world.count(State::Denied).await), (301, 200));
    assert!(counts(&world).await.len() < 30);
}

#[tokio::test]
async fn whatever_counts_a_gateway_sends_their_record_is_small_and_their_sum_is_kept() {
    let world = World::new(FIVE_EACH).await;
    let count = |number: u32| {
        let agent = Some(Principal { iss: "i".repeat(1000), sub: format!("agent-{}", number / 10) });
        let call = Some(RefusedCall { target: "t".repeat(1000), tool: format!("{number:<1000}"), rule: None });
        let kind = RefusalKind { agent, call, role: RefusingRole::Gateway, code: Code::RateLimited };
        RefusalCount { kind, count: 3 }
    };
    world.authority.count_refusals((0..2000).map(count).collect()).await.unwrap();
    assert!(json!(counts(&world).await).to_string().len() < 150_000);
    assert_eq!(total(&world, None, None).await, 6000);
}

#[tokio::test]
async fn past_a_hundred_attempts_a_retry_still_joins_and_only_progress_is_recorded() {
    let world = World::new(FIVE_EACH).await;
    let retry = async || world.permit(world.changed(|it| it.idempotency_key = Some("k".into()))).await;
    for _ in 0..130 {
        let report = Report { code: Some(Code::OutcomeUnknown), ..Report::of(&retry().await, Outcome::Unknown) };
        world.authority.report(report).await.unwrap();
    }
    let last = retry().await;
    world.report_outcome(&last, Outcome::Delivered).await;
    assert_eq!((last.attempt, world.payment(&last).await.outcome), (131, Some(Outcome::Delivered)));

    assert_eq!((RefusalCount::total(&counts(&world).await), total(&world, None, None).await), (30, 130));
    let events = events(&world).await;
    let count = |kind| events.iter().filter(|event| event.kind() == kind).count();
    assert_eq!((count("retry"), count("outcome"), world.count(State::Held).await), (99, 101, 1));
}

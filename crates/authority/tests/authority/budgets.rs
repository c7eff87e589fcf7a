//! Reserving against budgets, in every kind of window.

use bursar_authority::report::State;
use bursar_receipt::{Authorize, Code};
use futures_util::future::join_all;
use serde_json::json;

use crate::world::*;

fn five_each(window: &str) -> String {
    format!("[{{name: each, per: agent, limit: $0.05, {window}}}]")
}

#[tokio::test(flavor = "multi_thread")]
async fn two_hundred_concurrent_calls_on_three_instances_against_a_budget_worth_fifty_pay_for_fifty() {
    let world = World::new("[{name: shared, limit: $0.50, window: day}]").await;
    let instances = [world.authority.clone(), world.instance().await, world.instance().await];
    let calls = (0..200).map(|n| {
        let (authority, proposal) = (instances[n % 3].clone(), world.proposal(&format!("agent-{}", n % 7)));
        tokio::spawn(async move { authority.authorize(proposal).await })
    });
    let (permits, refusals): (Vec<_>, Vec<_>) =
        join_all(calls).await.into_iter().map(Result::unwrap).partition(Result::is_ok);
    assert_eq!((permits.len(), refusals.len()), (50, 150));
    assert!(refusals.into_iter().all(|refusal| refusal.unwrap_err().code == Code::BudgetExceeded));
    assert_eq!(world.budget().await, ["0.00", "0.50", "0.00"]);

    for permit in permits {
        world.settle(&permit.unwrap());
    }
    for pass in join_all(instances.iter().map(|instance| instance.reconcile())).await {
        pass.unwrap();
    }
    assert_eq!(world.devnet.balance(PAYEE), 50 * PRICE);
    assert_eq!((world.count(State::Settled).await, world.count(State::Denied).await), (50, 150));
    assert_eq!(world.budget().await, ["0.50", "0.00", "0.00"]);
    assert_eq!((world.wallet().await.held.as_str(), world.alerts().await), ("0", vec![]));
}

#[tokio::test]
async fn a_payment_is_charged_to_every_budget_or_to_none() {
    let world = World::new(
        "[{name: each, per: agent, limit: $0.05, window: day}, {name: dept, per: jwt.dept, limit: $0.07, window: month}]",
    )
    .await;
    assert_eq!((world.exhaust("alice").await.len(), world.exhaust("bob").await.len()), (5, 2));
    let held: Vec<_> = world.budgets().await.into_iter().map(|row| format!("{} {}", row.budget, row.held)).collect();
    assert_eq!(held, ["each 0.05", "each 0.02", "dept 0.07"]);
}

#[tokio::test]
async fn a_list_is_charged_for_each_element() {
    let world = World::new("[{name: teams, per: jwt.teams, limit: $0.01, window: total}]").await;
    let of = |teams| {
        world.changed(|it| it.token = world.issuer.token_with("alice", json!({ "dept": "eng", "teams": teams })))
    };
    let permit = world.permit(of(["red", "blue"])).await;
    assert_eq!(world.refusal(of(["green", "blue"])).await, Code::BudgetExceeded);
    world.permit(of(["green", "gold"])).await;
    let mut keys: Vec<_> = world.payment(&permit).await.budgets.into_iter().map(|charged| charged.key).collect();
    keys.sort();
    assert_eq!(keys, ["blue", "red"]);
}

#[tokio::test]
async fn a_calendar_window_starts_again_at_its_boundary_and_not_before() {
    let cases = [
        ("window: hour", "2040-03-14T09:00:00Z", "2040-03-14T10:00:00Z"),
        ("window: day", "2040-03-14T00:00:00Z", "2040-03-15T00:00:00Z"),
        ("window: week", "2040-03-12T00:00:00Z", "2040-03-19T00:00:00Z"),
        ("window: month, timezone: Europe/Berlin", "2040-02-29T23:00:00Z", "2040-03-31T22:00:00Z"),
    ];
    for (window, start, end) in cases {
        let world = World::new(&five_each(window)).await;
        world.set_time(start);
        world.buy("alice").await;
        world.set_time(end);
        world.wait(-1);
        assert_eq!(world.exhaust("alice").await.len(), 4, "{window}");
        let refusal = world.authority.authorize(world.proposal("alice")).await.unwrap_err();
        assert!(
            refusal.message.contains("`each` has $0.00 left of $0.05") && refusal.message.contains(end),
            "{refusal}"
        );
        world.wait(1);
        assert_eq!(world.budget().await, ["0.00", "0.00", "0.05"], "{window}");
        assert_eq!(world.exhaust("alice").await.len(), 5, "{window}");
    }
}

#[tokio::test]
async fn a_total_never_starts_again_even_across_a_restart() {
    let world = World::new(FIVE_EACH).await;
    assert_eq!(world.exhaust("alice").await.len(), 5);
    world.set_time("2090-01-01T00:00:00Z");
    assert_eq!(world.instance().await.authorize(world.proposal("alice")).await.unwrap_err().code, Code::BudgetExceeded);
}

#[tokio::test]
async fn a_rolling_window_frees_each_payment_as_it_ages() {
    let world = World::new(&five_each("rolling: 1h")).await;
    world.buy("alice").await;
    world.buy("alice").await;
    world.wait(1800);
    assert_eq!(world.exhaust("alice").await.len(), 3);
    world.wait(1800);
    assert_eq!(world.exhaust("alice").await.len(), 0);
    world.wait(1);
    assert_eq!(world.budget().await, ["0.00", "0.03", "0.02"]);
    assert_eq!(world.exhaust("alice").await.len(), 2);
    world.wait(1800);
    assert_eq!(world.exhaust("alice").await.len(), 3);
}

#[tokio::test]
async fn a_budget_keeps_its_history_when_its_limit_or_window_changes() {
    let world = World::new(&five_each("window: day")).await;
    for day in ["2040-03-13T12:00:00Z", "2040-03-14T12:00:00Z"] {
        world.set_time(day);
        assert_eq!(world.exhaust("alice").await.len(), 5);
    }
    world.change_budgets("[{name: each, per: agent, limit: $0.07, window: day}]");
    assert_eq!(world.exhaust("alice").await.len(), 2);
    world.change_budgets("[{name: each, per: agent, limit: $0.13, window: month}]");
    assert_eq!(world.exhaust("alice").await.len(), 1);
    world.change_budgets(&five_each("rolling: 1h"));
    assert_eq!(world.budget().await, ["0.00", "0.08", "0.00"]);
}

#[tokio::test]
async fn a_clock_that_jumps_back_does_not_reopen_a_window() {
    let world = World::new(&five_each("window: day")).await;
    world.set_time("2040-03-14T23:59:59Z");
    assert_eq!(world.exhaust("alice").await.len(), 5);
    world.wait(1);
    world.buy("alice").await;
    world.wait(-1);
    assert_eq!(world.exhaust("alice").await.len(), 0);
    world.wait(1);
    assert_eq!(world.exhaust("alice").await.len(), 4);
}

#[tokio::test]
async fn a_release_frees_the_window_in_which_it_was_reserved_and_no_other() {
    let world = World::new(&five_each("window: day")).await;
    world.exhaust("alice").await;
    world.wait(86_400);
    assert_eq!(world.exhaust("alice").await.len(), 5);
    world.advance_chain(TIMEOUT);
    world.reconcile().await;
    assert_eq!(world.count(State::Released).await, 5);
    assert_eq!(world.exhaust("alice").await.len(), 0);
    world.change_budgets(FIVE_EACH);
    assert_eq!(world.budget().await, ["0.00", "0.05", "0.00"]);
}

#[tokio::test]
async fn a_window_can_pass_between_two_calls_of_one_commit() {
    let world = World::new("[{name: each, per: agent, limit: $0.02, rolling: 10s}]").await;
    world.buy("bob").await;
    // The calls gather into one group while the writer is kept busy.
    let (release, released) = std::sync::mpsc::channel();
    let busy = world.store.write(move |_| Ok(released.recv()));
    let calls = join_all([0, 6, 0, 6, 0].map(async |seconds| {
        world.wait(seconds);
        world.authority.authorize(world.proposal("alice")).await.is_ok()
    }));
    let (_, permitted, _) = tokio::join!(biased; busy, calls, async { release.send(()) });
    assert_eq!(permitted, [true, true, false, true, false]);
    assert_eq!(world.budget().await, ["0.00", "0.02", "0.00"]);
}

/// The model is the definition: sum the payments. Calls made together carry different times into one group.
#[tokio::test]
async fn a_rolling_total_equals_the_sum_of_its_payments_whatever_the_clock_does() {
    let world = World::new("[{name: each, per: agent, limit: $0.20, rolling: 100s}]").await;
    world.buy("alice").await;
    let mut reserved = vec![world.now()];
    let (mut seed, mut refused) = (1_u64, 0);
    for _ in 0..40 {
        let steps: [i64; 8] = std::array::from_fn(|_| {
            seed = seed.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407);
            (seed >> 33).cast_signed() % 28 - 10
        });
        let calls = steps.map(async |step| {
            world.wait(step);
            let proposal = world.changed(|it| it.deadline_seconds = 86_400);
            (world.now(), world.authority.authorize(proposal).await.is_ok())
        });
        for (now, is_permitted) in join_all(calls).await {
            assert_eq!(is_permitted, reserved.iter().filter(|at| **at >= now - 100).count() < 20);
            reserved.extend(is_permitted.then_some(now));
            refused += usize::from(!is_permitted);
        }
    }
    assert!(refused > 20 && reserved.len() > 100, "{refused} refused, {} reserved", reserved.len());
}

//! `notifications/cancelled` for a priced call, which the upstream knows by another id.

use axum::body::Body;
use bursar_paywall::report::State;
use bursar_testkit::mcp::{Received, SESSION, Script};
use serde_json::json;
use tower::ServiceExt;

use crate::reply::{McpRequest, cancellation};
use crate::world::{Instance, PRICE, SECRET, World, assert_is_held, eventually, report};

pub fn in_session(ask: &McpRequest) -> McpRequest {
    ask.header("mcp-session-id", SESSION)
}

/// The cancellation that names the one call which the upstream is running.
fn delivered(world: &World) -> Option<Received> {
    let received = world.mcp.received();
    let call = received.iter().find(|request| request.json["method"] == "tools/call")?;
    received.iter().find(|request| request.json["params"]["requestId"] == call.json["id"]).cloned()
}

#[tokio::test]
async fn a_cancelled_call_that_the_server_gives_up_costs_nothing() {
    let world = World::new().await;
    world.mcp.tool("report", Script::crash()).hold();
    let (paywall, ask) = (world.start().await, in_session(&report()).header("mcp-method", "tools/call"));
    let call = paywall.begin(&ask.paying(&world.payment(&paywall, &ask).await));
    world.mcp.wait_for_runs(1).await;

    assert_eq!(paywall.send(&in_session(&cancellation())).await.status, 202);

    let headers = eventually(async || delivered(&world)).await.headers;
    assert!(headers["mcp-session-id"] == SESSION && !headers.contains_key("mcp-method"));
    world.mcp.release();
    assert_eq!((call.await.unwrap().refusal(), world.runs_and_takings()), ((402, "INTERRUPTED"), (1, 0)));
    assert_eq!(world.reaches(State::Interrupted).await.reason.unwrap(), "the buyer cancelled the call");
}

#[tokio::test]
async fn work_that_is_finished_all_the_same_is_charged_and_its_result_waits() {
    for is_cancellable in [true, false] {
        let mut world = World::new().await;
        world.config["prices"]["report"] = json!({ "amount": "$0.02", "cancellable": is_cancellable });
        world.mcp.hold();
        let paywall = world.start().await;
        let paid = in_session(&report()).paying(&world.payment(&paywall, &report()).await);
        let call = paywall.begin(&paid);
        world.mcp.wait_for_runs(1).await;

        paywall.send(&in_session(&cancellation())).await;
        eventually(async || (!is_cancellable || delivered(&world).is_some()).then_some(())).await;
        world.mcp.release();
        call.await.unwrap();

        assert_eq!(paywall.send(&paid).await.bought(), SECRET);
        assert_eq!((world.runs_and_takings(), delivered(&world).is_some()), ((1, PRICE), is_cancellable));
    }
}

#[tokio::test]
async fn nobody_cancels_a_call_that_is_not_provably_their_own() {
    for (ask, stranger) in
        [(in_session(&report()), cancellation().header("mcp-session-id", "other")), (report(), cancellation())]
    {
        let world = World::new().await;
        world.mcp.hold();
        let paywall = world.start().await;
        let paid = ask.paying(&world.payment(&paywall, &ask).await);
        let call = paywall.begin(&paid);
        world.mcp.wait_for_runs(1).await;

        paywall.send(&stranger).await;
        world.mcp.release();

        call.await.unwrap().bought();
        eventually(async || world.sales().await[0].delivered.then_some(())).await;
        assert!(delivered(&world).is_none());
    }
}

#[tokio::test]
async fn a_tool_that_overruns_in_a_session_is_told_to_stop() {
    let mut world = World::new().await;
    world.config["prices"]["report"] = json!({ "amount": "$0.02", "timeout": "2s" });
    world.mcp.hold();
    let paywall = world.start().await;
    assert_eq!(world.buy(&paywall, &in_session(&report())).await.refusal(), (402, "INTERRUPTED"));
    eventually(async || delivered(&world)).await;
}

/// Ends the session or cancels the call, and leaves the call's own request open.
pub async fn give_up(paywall: &Instance, ends_session: bool) {
    if ends_session {
        let request = http::Request::delete(report().path).header("mcp-session-id", SESSION);
        paywall.paywall.router().oneshot(request.body(Body::empty()).unwrap()).await.unwrap();
    } else {
        paywall.send(&in_session(&cancellation())).await;
    }
}

#[tokio::test]
async fn a_buyer_who_gives_up_through_any_instance_and_stays_connected_pays_once() {
    let give_up_and_retry = async |(ends_session, told, retries_early): (bool, usize, bool)| {
        let world = World::new().await;
        world.mcp.hold();
        let (instances, ask) = ([world.start().await, world.start().await], in_session(&report()));
        let call = instances[0].begin(&ask.paying(&world.payment(&instances[0], &ask).await));
        world.mcp.wait_for_runs(1).await;

        give_up(&instances[told], ends_session).await;

        let fresh = report().paying(&world.payment(&instances[0], &report()).await);
        let early = retries_early.then(|| instances[0].begin(&fresh));
        if let Some(retry) = &early {
            assert_is_held(retry).await;
        }
        world.mcp.release();
        call.await.unwrap();
        assert_eq!(early.unwrap_or_else(|| instances[0].begin(&fresh)).await.unwrap().bought(), SECRET);
        assert_eq!(world.runs_and_takings(), (1, PRICE), "{ends_session} {told} {retries_early}");

        // The result that was collected counts as delivered.
        world.buy(&instances[1], &report()).await.bought();
        assert_eq!(world.runs_and_takings(), (2, 2 * PRICE));
    };
    let cases = [(true, 0), (true, 1), (false, 1)].into_iter();
    let cases = cases.flat_map(|(ends_session, told)| [false, true].map(|early| (ends_session, told, early)));
    futures_util::future::join_all(cases.map(give_up_and_retry)).await;
}

#[tokio::test]
async fn ending_a_session_after_reading_the_result_does_not_make_the_next_purchase_free() {
    let world = World::new().await;
    let (first, second) = (world.start().await, world.start().await);
    for told in [&first, &second, &first] {
        assert_eq!(world.buy(&first, &in_session(&report())).await.bought(), SECRET);
        give_up(told, true).await;
    }
    assert_eq!(world.runs_and_takings(), (3, 3 * PRICE));
}

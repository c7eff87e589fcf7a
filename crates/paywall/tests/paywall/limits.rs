//! Buyers, upstreams and facilitators that send too much, too deep, too slowly or without end.

use std::convert::Infallible;
use std::time::Duration;

use axum::body::Body;
use axum::response::{IntoResponse, Response};
use bursar_paywall::report::State;
use bursar_testkit::mcp::Script;
use bytes::Bytes;
use futures_util::stream::{self, StreamExt};
use serde_json::{Value, json};
use tower::ServiceExt;

use crate::reply::{Reply, ask, call};
use crate::world::{PRICE, SECRET, World, hang_up, report, serve};

/// `start`, and then `piece` for ever with a pause before each.
fn endless(media_type: &'static str, start: &'static str, piece: &str, pause_ms: u64) -> Response {
    let rest = stream::repeat(Bytes::from(piece.to_owned())).then(move |piece| async move {
        tokio::time::sleep(Duration::from_millis(pause_ms)).await;
        piece
    });
    let body = Body::from_stream(stream::iter([start.into()]).chain(rest).map(Ok::<_, Infallible>));
    ([("content-type", media_type)], body).into_response()
}

fn flood() -> Response {
    endless("application/json", r#"{"result":{"text":""#, &"x".repeat(64 << 10), 0)
}

fn trickle() -> Response {
    endless("application/json", "{", " ", 20)
}

fn endless_progress() -> Response {
    endless("text/event-stream", ":\n\n", "data: {\"method\":\"notifications/progress\"}\n\n", 20)
}

fn nested(levels: usize) -> Value {
    (1..levels).fold(json!([]), |inner, _| json!([inner]))
}

#[tokio::test]
async fn a_paid_request_past_a_limit_is_refused_by_name_and_its_payment_stays_good() {
    let mut world = World::new().await;
    world.config["limits"] = json!({ "requestTimeout": "2s" });
    let paywall = world.start().await;
    let payment = world.payment(&paywall, &report()).await;
    let mut padded = payment.clone();
    padded["padding"] = json!("x".repeat(16 << 10));
    let with_body = async |body: Response| {
        let request = report().paying(&payment).request("").map(|_| body.into_body());
        Reply::read(paywall.paywall.router().oneshot(request).await.unwrap()).await
    };

    for (reply, status, limit) in [
        (with_body(flood()).await, 413, "`limits.requestBody` (4 MiB)"),
        (with_body(trickle()).await, 408, "`limits.requestTimeout`"),
        (paywall.send(&call("report", json!({ "a": nested(62) })).paying(&payment)).await, 400, "64"),
        (paywall.send(&report().paying(&padded)).await, 431, "`limits.paymentHeader` (16 KiB)"),
    ] {
        assert!(reply.status == status && reply.text.contains(limit), "{limit}: {reply:?}");
    }
    assert_eq!(world.runs_and_takings(), (0, 0));
    assert_eq!(paywall.send(&report().paying(&payment)).await.bought(), SECRET);
}

#[tokio::test]
async fn an_answer_past_a_limit_is_refused_by_name_and_neither_charged_nor_run_again() {
    let endless_event = || endless("text/event-stream", "data: ", &"x".repeat(64 << 10), 0);
    let stall = || endless("application/json", "{", " ", 3_600_000);
    let cases = [
        (Script::http(|_| flood()), "heldResult", "1 MiB"),
        (Script::http(move |_| endless_event()), "heldResult", "1 MiB"),
        (Script::result(json!({ "content": [], "structuredContent": nested(63) })), "jsonDepth", ""),
        (Script::text(SECRET).delay(Duration::from_secs(3600)), "upstreamIdle", "3s"),
        (Script::http(move |_| stall()), "upstreamIdle", "3s"),
        (Script::http(|_| trickle()), "timeout", "3s"),
        (Script::http(|_| endless_progress()), "timeout", "3s"),
    ];
    let refuse = async |(script, limit, setting): (Script, &str, &str)| {
        let mut world = World::new().await;
        match limit {
            "timeout" => world.config["prices"]["report"] = json!({ "amount": "$0.02", "timeout": setting }),
            "jsonDepth" => {}
            _ => world.config["limits"] = json!({ limit: setting }),
        }
        world.mcp.tool("report", script);
        let paywall = world.start().await;
        let paid = report().paying(&world.payment(&paywall, &report()).await);
        for _ in 0..2 {
            let text = paywall.send(&paid).await.text;
            assert!(text.contains("INTERRUPTED") && text.contains(&format!("{limit}`")), "{limit}: {text}");
        }
        assert_eq!(world.runs_and_takings(), (1, 0));
    };
    futures_util::future::join_all(cases.map(refuse)).await;
}

#[tokio::test]
async fn a_result_at_the_depth_limit_is_sold_whatever_its_strings_hold() {
    let (world, brackets) = (World::new().await, r#"\"[{"#.repeat(100));
    let result = json!({ "content": [{ "type": "text", "text": brackets }], "structuredContent": nested(62) });
    world.mcp.tool("report", Script::result(result));
    assert_eq!(world.buy(&world.start().await, &report()).await.bought(), brackets);
}

#[tokio::test]
async fn a_list_that_is_too_deep_is_refused_by_name() {
    let world = World::new().await;
    world.mcp.tool("report", Script::echo().listed_with("annotations", nested(200)));
    let list = world.start().await.send(&ask("tools/list", json!({}))).await;
    assert!(list.status == 503 && list.text.contains("`limits.jsonDepth` (64)"), "{list:?}");
}

#[tokio::test]
async fn a_paid_stream_that_never_ends_is_given_up_once_nobody_hears_it() {
    let mut world = World::new().await;
    world.config["limits"] = json!({ "upstreamIdle": "3s" });
    world.mcp.tool("stream", Script::http(|_| endless_progress()));
    let (paywall, ask) = (world.start().await, call("stream", json!({})));
    let call = paywall.begin(&ask.paying(&world.payment(&paywall, &ask).await));
    world.mcp.wait_for_runs(1).await;

    hang_up(call).await;

    assert!(world.reaches(State::Cancelled).await.reason.unwrap().contains("`limits.upstreamIdle`"));
    assert_eq!((world.runs_and_takings(), world.unresolved().await), ((1, PRICE), vec![]));
}

#[tokio::test]
async fn a_facilitators_answer_past_a_limit_is_named_and_counts_as_no_answer() {
    let deep = || axum::Json(json!({ "isValid": true, "success": true, "more": nested(64) })).into_response();
    let cases: [(fn() -> Response, _); 3] = [(flood, "1 MiB"), (trickle, "`facilitator.timeout`"), (deep, "64 levels")];
    let refuse = async |(answer, limit): (fn() -> Response, &str)| {
        for (honest, code, runs) in [("/settle", "UNAVAILABLE", 0), ("/verify", "SETTLEMENT_PENDING", 1)] {
            let mut world = World::new().await;
            let yes = axum::routing::post(axum::Json(json!({ "isValid": true })));
            let url = serve(axum::Router::new().route(honest, yes).fallback(async move || answer())).await;
            world.config["facilitator"] = json!({ "url": url, "timeout": "4s" });

            let paywall = world.start().await;
            let paid = report().paying(&world.payment(&paywall, &report()).await);
            let reply = if runs == 0 { paywall.send(&paid).await } else { world.outlast(&paywall, &paid).await };

            reply.assert_waits(code);
            assert!(reply.text.contains(limit) && !reply.text.contains(SECRET), "{limit}: {reply:?}");
            assert_eq!(world.runs_and_takings(), (runs, 0));
        }
    };
    futures_util::future::join_all(cases.map(refuse)).await;
}

//! Tools that stream their answer: nothing of it is free, and stopping early earns no refund.

use axum::body::Body;
use bursar_paywall::report::State;
use bursar_testkit::mcp::{SESSION, Script};
use http::Request;
use serde_json::{Value, json};
use tower::ServiceExt;

use crate::cancelling::in_session;
use crate::reply::{HTTP, Reply, call, cancellation};
use crate::selling::log_message;
use crate::world::{Instance, PRICE, SECRET, World, report, serve};

fn chapter() -> Value {
    let params = json!({
        "progressToken": 1, "progress": 9, "total": 10, "message": SECRET, "partial": [SECRET], "_meta": { "text": SECRET },
    });
    json!({ "jsonrpc": "2.0", "method": "notifications/progress", "params": params })
}

async fn on_session(paywall: &Instance, method: &str) -> Reply {
    let request = Request::builder().method(method).uri(HTTP).header("mcp-session-id", SESSION);
    Reply::read(paywall.paywall.router().oneshot(request.body(Body::empty()).unwrap()).await.unwrap()).await
}

#[tokio::test]
async fn a_buyer_who_cancels_near_the_end_has_read_only_numbers() {
    let world = World::new().await;
    world.mcp.tool("report", Script::crash().interim(chapter())).hold();
    let paywall = world.start().await;
    let call = paywall.begin(&in_session(&report()).paying(&world.payment(&paywall, &report()).await));
    world.mcp.wait_for_runs(1).await;

    paywall.send(&in_session(&cancellation())).await;
    world.mcp.release();

    let reply = call.await.unwrap();
    assert_eq!(reply.messages[0]["params"], json!({ "progressToken": 1, "progress": 9, "total": 10 }));
    assert!(!reply.text.contains(SECRET), "{reply:?}");
    assert_eq!(world.runs_and_takings(), (1, 0));
}

#[tokio::test]
async fn progress_keeps_its_text_if_the_price_allows_it_or_has_been_paid() {
    let mut world = World::new().await;
    world.config["prices"]["report"] = json!({ "amount": "$0.02", "progressText": true });
    let paywall = world.start().await;
    for tool in ["report", "stream"] {
        world.mcp.tool(tool, Script::text(SECRET).interim(chapter()));
        assert_eq!(world.buy(&paywall, &call(tool, json!({}))).await.messages[0], chapter());
    }
    assert_eq!(world.runs_and_takings(), (2, 2 * PRICE));
}

#[tokio::test]
async fn the_sessions_own_stream_carries_no_text_of_a_tool_unless_everything_is_free() {
    let mut world = World::new().await;
    let changed = json!({ "jsonrpc": "2.0", "method": "notifications/tools/list_changed" });
    let result = json!({ "jsonrpc": "2.0", "id": 1, "result": { "content": [SECRET] } });
    let events = [chapter(), log_message(SECRET), result, changed.clone()].map(|it| format!("data: {it}\n\n")).concat();
    let stream = axum::routing::get(([("content-type", "text/event-stream")], events));
    world.config["upstream"]["url"] = json!(serve(axum::Router::new().route("/", stream)).await);

    let reply = on_session(&world.start().await, "GET").await;
    assert!(reply.messages.len() == 2 && reply.messages[1] == changed && !reply.text.contains(SECRET), "{reply:?}");

    world.config["prices"] = json!({ "*": "free" });
    assert_eq!(on_session(&world.start().await, "GET").await.messages, [chapter(), log_message(SECRET), changed]);
}

#[tokio::test]
async fn a_buyer_who_stops_a_call_that_was_settled_first_is_owed_no_refund() {
    for (ends_session, script) in
        [(false, Script::crash()), (false, Script::rpc_error(0, "Request cancelled")), (true, Script::crash())]
    {
        let (world, stream) = (World::new().await, in_session(&call("stream", json!({}))));
        world.mcp.tool("stream", script.interim(chapter())).hold();
        let paywall = world.start().await;
        let paid = stream.paying(&world.payment(&paywall, &stream).await);
        let call = paywall.begin(&paid);
        world.mcp.wait_for_runs(1).await;

        match ends_session {
            true => on_session(&paywall, "DELETE").await,
            false => paywall.send(&in_session(&cancellation())).await,
        };
        world.mcp.release();

        assert_eq!(call.await.unwrap().result()["_meta"]["bursar/refusal"]["code"], "CANCELLED");
        assert_eq!(paywall.send(&paid).await.refusal(), (409, "CANCELLED"));
        assert_eq!((world.sales().await[0].state, world.unresolved().await), (State::Cancelled, vec![]));
        assert_eq!((world.runs_and_takings(), world.revenue().await), ((1, PRICE), (1, PRICE)));
    }
}

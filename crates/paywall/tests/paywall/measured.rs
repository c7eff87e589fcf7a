//! The situations in which the official x402 sellers were measured to lose money or results, one test each.

use bursar_host::Listener;
use bursar_paywall::report::State;
use bursar_testkit::facilitator::Settle;
use bursar_testkit::mcp::Script;
use futures_util::future::join_all;
use serde_json::json;

use crate::reply::{Reply, ask, bare, identified};
use crate::world::{FUNDS, PRICE, SECRET, World, hang_up, report};

#[tokio::test]
async fn one_payment_sent_20_times_at_once_runs_once_and_is_paid_once() {
    let world = World::new().await;
    let instances = [world.start().await, world.start().await];
    let paid = report().paying(&bare(&world.payment(&instances[0], &report()).await));

    let replies = join_all((0..20).map(|copy| instances[copy % 2].send(&paid))).await;

    let (served, refused): (Vec<_>, Vec<_>) = replies.iter().partition(|reply| reply.text.contains(SECRET));
    assert_eq!(served.len(), 1);
    assert!(refused.iter().all(|reply| matches!(reply.status, 409 | 503)), "{refused:?}");
    assert_eq!(world.runs_and_takings(), (1, PRICE));
    assert_eq!(world.devnet.balance(world.payer.address()), FUNDS - PRICE);
    assert_eq!(world.facilitator.settlements().len(), 1);
}

#[tokio::test]
async fn the_reply_is_lost_and_the_payment_resent_returns_the_result_given_the_id() {
    let world = World::new().await;
    let first = world.start().await;
    let paid = report().paying(&identified(world.payment(&first, &report()).await, "a"));
    let lost = first.send(&paid).await;
    first.host.tasks.kill();

    let mut resent = paid.clone();
    resent.body["id"] = json!("again");
    let reply = world.start().await.send(&resent).await;

    assert_eq!(reply.bought(), SECRET);
    assert_eq!((reply.result(), &reply.messages[0]["id"]), (lost.result(), &json!("again")));
    assert_eq!(world.runs_and_takings(), (1, PRICE));
}

#[tokio::test]
async fn the_buyer_hangs_up_mid_call_and_the_result_is_kept_for_the_retry() {
    let world = World::new().await;
    let paywall = world.start().await;
    let listener = Listener::bind(([127, 0, 0, 1], 0).into()).await.unwrap();
    let url = listener.url();
    listener.serve(paywall.paywall.router(), &paywall.host);
    let paid = report().paying(&identified(world.payment(&paywall, &report()).await, "a"));
    let over_a_socket = || {
        let (client, request) = (paywall.host.client.clone(), paid.request(&url));
        tokio::spawn(async move {
            Reply::read(client.send(request, std::time::Duration::from_secs(600)).await.unwrap()).await
        })
    };

    world.mcp.hold();
    let call = over_a_socket();
    world.mcp.wait_for_runs(1).await;
    hang_up(call).await;
    world.mcp.release();
    world.reaches(State::Settled).await;

    assert_eq!(over_a_socket().await.unwrap().bought(), SECRET);
    assert_eq!(world.runs_and_takings(), (1, PRICE));
}

#[tokio::test]
async fn settle_times_out_then_lands_says_pending_then_delivers() {
    let mut world = World::new().await;
    world.config["facilitator"]["timeout"] = json!("3s");
    world.facilitator.settles(Settle::Hang);
    let paywall = world.start().await;
    let paid = report().paying(&world.payment(&paywall, &report()).await);

    let pending = world.outlast(&paywall, &paid).await;
    pending.assert_waits("SETTLEMENT_PENDING");
    assert!(!pending.text.contains(SECRET));
    assert_eq!((world.runs_and_takings(), world.unresolved().await), ((1, 0), vec![State::Unknown]));

    let transactions = world.facilitator.land();
    let reply = paywall.send(&paid).await;
    assert_eq!(reply.bought(), SECRET);
    assert_eq!(reply.decoded("payment-response").unwrap()["transaction"], json!(transactions[0]));
    assert_eq!(world.runs_and_takings(), (1, PRICE));
}

#[tokio::test]
async fn same_payment_id_signed_again_runs_once_and_is_paid_once() {
    let world = World::new().await;
    let paywall = world.start().await;
    for _ in 0..2 {
        let payment = identified(world.payment(&paywall, &report()).await, "a");
        assert_eq!(paywall.send(&report().paying(&payment)).await.bought(), SECRET);
    }
    assert_eq!(world.runs_and_takings(), (1, PRICE));
}

#[tokio::test]
async fn mcp_behind_http_middleware_charges_only_successful_tool_calls() {
    let world = World::new().await;
    let paywall = world.start().await;
    let payment = world.payment(&paywall, &report()).await;

    for method in ["initialize", "tools/list", "ping", "server/discover", "resources/list", "prompts/list"] {
        let reply = paywall.send(&ask(method, json!({ "protocolVersion": "2025-11-25" })).paying(&payment)).await;
        assert!(reply.status == 200 && reply.result().is_object(), "{method}: {reply:?}");
    }
    world.mcp.tool("report", Script::tool_error("no such topic"));
    assert_eq!(paywall.send(&report().paying(&payment)).await.result()["content"][0]["text"], "no such topic");
    world.mcp.tool("report", Script::rpc_error(-32602, "bad topic").sse());
    let error = paywall.send(&report().paying(&payment)).await;
    assert_eq!(
        error.messages,
        [json!({ "jsonrpc": "2.0", "id": 7, "error": { "code": -32602, "message": "bad topic" } })]
    );
    assert_eq!((world.runs_and_takings(), world.facilitator.settlements().len()), ((2, 0), 0));

    world.mcp.tool("report", Script::text(SECRET));
    assert_eq!(paywall.send(&report().paying(&payment)).await.bought(), SECRET);
    assert_eq!(world.runs_and_takings(), (3, PRICE));
}

#[tokio::test]
async fn twenty_settlements_at_once_from_one_funded_payer_all_succeed() {
    let world = World::new().await;
    let (paywall, call) = (world.start().await, report());
    world.mcp.hold();
    let release = async {
        world.mcp.wait_for_runs(20).await;
        world.mcp.release();
    };

    let (replies, ()) = tokio::join!(join_all((0..20).map(|_| world.buy(&paywall, &call))), release);

    assert!(replies.iter().all(|reply| reply.bought() == SECRET));
    assert_eq!(world.runs_and_takings(), (20, 20 * PRICE));
}

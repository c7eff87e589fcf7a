//! A sale that goes well, and what may and may not pass while it is under way.

use axum::body::Body;
use axum::response::IntoResponse;
use bursar_paywall::report::State;
use bursar_testkit::facilitator::Settle;
use bursar_testkit::mcp::{SESSION, Script};
use bursar_testkit::wallet::Transfer;
use http::StatusCode;
use serde_json::{Value, json};
use tower::ServiceExt;

use crate::reply::{HTTP, MCP, Reply, ask, call, identified};
use crate::world::{PAYEE, PRICE, SECRET, World, report};

pub fn log_message(data: &str) -> Value {
    json!({ "jsonrpc": "2.0", "method": "notifications/message", "params": { "level": "info", "data": data } })
}

#[tokio::test]
async fn both_bindings_state_the_same_terms_and_run_nothing() {
    let world = World::new().await;
    let paywall = world.start().await;
    let (http, mcp) = (paywall.send(&report()).await, paywall.send(&report().at(MCP)).await);

    assert_eq!((http.status, mcp.status, &mcp.result()["isError"]), (402, 200, &json!(true)));
    let terms = mcp.decoded("payment-required").unwrap();
    assert_eq!(mcp.result()["structuredContent"], terms);
    assert_eq!(serde_json::from_str::<Value>(mcp.result()["content"][0]["text"].as_str().unwrap()).unwrap(), terms);
    assert_eq!(http.decoded("payment-required").unwrap()["accepts"], terms["accepts"]);
    let offer = json!({
        "scheme": "exact", "network": "eip155:84532", "amount": "20000", "asset": bursar_devnet::TOKEN.to_string(),
        "payTo": PAYEE, "maxTimeoutSeconds": 60, "extra": { "name": "USDC", "version": "2" },
    });
    assert_eq!(terms["accepts"], json!([offer]));
    assert_eq!(terms["resource"]["url"], "http://127.0.0.1:4021/mcp");
    assert_eq!(terms["extensions"]["payment-identifier"]["info"], json!({ "required": false }));
    assert_eq!([http.header("cache-control"), mcp.header("cache-control")], ["no-store"; 2]);
    assert_eq!(world.runs_and_takings(), (0, 0));
}

#[tokio::test]
async fn every_binding_carrier_era_and_framing_sells_one_run_for_one_payment() {
    let world = World::new().await;
    let paywall = world.start().await;
    let mut sold = 0;
    for script in [Script::text(SECRET), Script::text(SECRET).sse()] {
        world.mcp.tool("report", script);
        let in_session = report().header("mcp-protocol-version", "2025-11-25").header("mcp-session-id", SESSION);
        for call in [in_session, report().stateless()].iter().flat_map(|call| [call.at(HTTP), call.at(MCP)]) {
            for carrier in 0..3 {
                let payment = world.payment(&paywall, &call).await;
                let paid = match carrier {
                    0 => call.in_header(&payment),
                    1 => call.meta("x402/payment", payment),
                    _ => call.in_header(&payment).meta("x402/payment", payment),
                };
                let reply = paywall.send(&paid).await;
                sold += 1;

                assert_eq!((reply.bought(), &reply.messages[0]["id"]), (SECRET, &json!(7)));
                let settlement = reply.decoded("payment-response").unwrap();
                assert_eq!(reply.result()["_meta"]["x402/payment-response"], settlement);
                assert_eq!(settlement["transaction"], json!(world.sales().await[0].transaction));
                assert!(reply.header("cache-control").contains("private"));
                assert_eq!(world.runs_and_takings(), (sold, sold as u128 * PRICE));
                let seen = world.mcp.received().pop().unwrap();
                assert!(!seen.headers.contains_key("payment-signature") && !seen.json.to_string().contains("x402"));
                assert_eq!(seen.headers.contains_key("mcp-session-id"), !seen.headers.contains_key("mcp-name"));
            }
        }
    }
}

#[tokio::test]
async fn arguments_and_results_cross_byte_for_byte() {
    const EXACT: &str = r#"{"n": 123456789012345678901234567890, "x": 1.10, "s": "\u00e9"}"#;
    let world = World::new().await;
    let answer = |call: &bursar_testkit::mcp::Received| {
        let result = format!(r#"{{"content":[],"structuredContent":{EXACT},"_meta":{{"own":1.50}}}}"#);
        let message = format!(r#"{{"jsonrpc":"2.0","id":{},"result":{result}}}"#, call.json["id"]);
        ([("content-type", "application/json")], message).into_response()
    };
    world.mcp.tool("report", Script::http(answer));
    let paywall = world.start().await;

    let paid = call("report", json!("here")).paying(&world.payment(&paywall, &report()).await);
    let request = paid.request("").map(|_| Body::from(paid.body.to_string().replace("\"here\"", EXACT)));
    let reply = Reply::read(paywall.paywall.router().oneshot(request).await.unwrap()).await;

    assert!(String::from_utf8_lossy(&world.mcp.received()[0].body).contains(EXACT));
    assert!(reply.text.contains(EXACT) && reply.text.contains(r#""own":1.50"#), "{reply:?}");
    assert_eq!(world.runs_and_takings(), (1, PRICE));
}

#[tokio::test]
async fn before_settlement_only_progress_and_the_servers_requests_pass() {
    let world = World::new().await;
    let sampling = json!({ "jsonrpc": "2.0", "id": 1, "method": "sampling/createMessage", "params": {} });
    world.mcp.tool("report", Script::text(SECRET).progress(2).interim(log_message(SECRET)).interim(sampling));
    world.facilitator.settles(Settle::Refuse);
    let paywall = world.start().await;

    let reply = world.outlast(&paywall, &report().paying(&world.payment(&paywall, &report()).await)).await;

    let methods: Vec<_> = reply.messages.iter().filter_map(|message| message["method"].as_str()).collect();
    assert_eq!(methods, ["notifications/progress", "notifications/progress", "sampling/createMessage"]);
    assert_eq!(reply.result()["_meta"]["bursar/refusal"]["code"], "SETTLEMENT_PENDING");
    assert!(!reply.text.contains(SECRET) && !reply.text.contains("accepts"));
    assert_eq!(world.runs_and_takings(), (1, 0));
}

#[tokio::test]
async fn no_free_route_leads_to_a_priced_result() {
    let world = World::new().await;
    world.mcp.tool("report", Script::text(SECRET).progress(1));
    let paywall = world.start().await;
    let capabilities = json!({ "sampling": {}, "extensions": { "io.modelcontextprotocol/tasks": {} } });
    let mut call = report()
        .stateless()
        .header("last-event-id", 0)
        .meta("io.modelcontextprotocol/clientCapabilities", capabilities);
    call.body["params"]["task"] = json!({ "ttl": 60_000 });

    let reply = world.buy(&paywall, &call).await;

    assert_eq!(reply.bought(), SECRET);
    assert!(!reply.text.lines().any(|line| line.starts_with("id:")), "the stream could be resumed");
    let seen = &world.mcp.received()[0];
    assert!(!seen.headers.contains_key("last-event-id"));
    assert!(!seen.json.to_string().contains("task") && seen.json.to_string().contains("sampling"), "{}", seen.json);
    // A session server would hand the result to a free request that had the same id.
    assert!(seen.json["id"].as_str().unwrap().len() >= 32);

    world.mcp.tool("report", Script::result(json!({ "task": { "taskId": "handle", "status": "working" } })));
    let task = world.buy(&paywall, &report()).await;
    assert!(task.refusal() == (402, "INTERRUPTED") && !task.text.contains("handle"), "{task:?}");
    assert_eq!(world.runs_and_takings(), (2, PRICE));
}

#[tokio::test]
async fn a_call_of_several_rounds_is_charged_once_at_completion() {
    let world = World::new().await;
    let question = json!({ "resultType": "input_required", "requestState": "step-1" });
    world.mcp.tool("report", Script::result(question.clone()));
    let paywall = world.start().await;
    let payment = identified(world.payment(&paywall, &report()).await, "a");
    assert_eq!(paywall.send(&report().stateless().paying(&payment)).await.result(), &question);
    assert_eq!((world.runs_and_takings(), world.sales().await[0].state), ((1, 0), State::Failed));

    world.mcp.tool("report", Script::text(SECRET));
    let mut second = report().stateless();
    second.body["params"]["requestState"] = json!("step-1");
    assert_eq!(world.buy(&paywall, &second).await.bought(), SECRET);
    assert_eq!(world.runs_and_takings(), (2, PRICE));
}

#[tokio::test]
async fn sessions_open_pass_and_end_as_the_upstream_says() {
    let world = World::new().await;
    let paywall = world.start().await;
    let hello = paywall.send(&ask("initialize", json!({ "protocolVersion": "2025-06-18" }))).await;
    assert_eq!(hello.header("mcp-session-id"), SESSION);

    world.mcp.tool("report", Script::http(|_| (StatusCode::NOT_FOUND, "no such session").into_response()));
    assert_eq!(world.buy(&paywall, &report().header("mcp-session-id", "old")).await.status, 404);
    assert_eq!(world.runs_and_takings(), (1, 0));
}

#[tokio::test]
async fn a_contract_wallet_pays_and_a_stranger_cannot_burn_its_nonce() {
    let world = World::new().await;
    let wallet = world.devnet.deploy_wallet(world.payer.address());
    world.devnet.fund(wallet, PRICE);
    let paywall = world.start().await;
    let terms = paywall.terms(&report()).await;
    let transfer = Transfer { from: wallet, ..world.transfer(&terms) };

    let forged = bursar_testkit::wallet::Wallet::random().sign(transfer.clone()).payment(&terms);
    assert_eq!(paywall.send(&report().paying(&forged)).await.refusal(), (402, "PAYMENT_REJECTED"));
    assert_eq!(world.sales().await, []);

    let genuine = report().paying(&identified(world.payer.sign(transfer).payment(&terms), "a"));
    for _ in 0..2 {
        assert_eq!(paywall.send(&genuine).await.bought(), SECRET);
    }
    assert_eq!((world.runs_and_takings(), world.devnet.balance(wallet)), ((1, PRICE), 0));
}

#[tokio::test]
async fn the_facilitator_is_sent_what_was_checked_and_never_the_payment_id() {
    let world = World::new().await;
    let paywall = world.start().await;
    let checked = world.payment(&paywall, &report()).await;
    let mut sent = identified(checked.clone(), "a");
    sent["payload"]["unknown"] = json!("field");
    sent["accepted"]["extra"]["name"] = json!("Another Coin");

    assert_eq!(paywall.send(&report().paying(&sent)).await.bought(), SECRET);

    let request = &world.facilitator.settlements()[0];
    assert_eq!(request["paymentPayload"]["payload"], checked["payload"]);
    assert_eq!([&request["paymentRequirements"], &request["paymentPayload"]["accepted"]], [&checked["accepted"]; 2]);
    assert!(!request.to_string().contains("pay_"));
}

#[tokio::test]
async fn a_result_under_a_failing_status_is_neither_charged_nor_passed_on() {
    let world = World::new().await;
    let paywall = world.start().await;
    let paid = report().paying(&world.payment(&paywall, &report()).await);
    for (upstream, buyer) in [(500, 503), (401, 503), (402, 503), (307, 503), (400, 400)] {
        let body = json!({ "jsonrpc": "2.0", "id": 1, "result": { "content": [{ "type": "text", "text": SECRET }] } });
        let status = StatusCode::from_u16(upstream).unwrap();
        world.mcp.tool("report", Script::http(move |_| (status, axum::Json(body.clone())).into_response()));
        let reply = paywall.send(&paid).await;
        assert!(reply.status == buyer && !reply.text.contains(SECRET), "{upstream}: {reply:?}");
    }
    assert_eq!(world.runs_and_takings(), (5, 0));
}

#[tokio::test]
async fn a_proxy_that_timed_out_has_left_the_tool_running_so_that_payment_runs_nothing_more() {
    let world = World::new().await;
    let paywall = world.start().await;
    for status in [504, 524] {
        world.mcp.tool("report", Script::http(move |_| StatusCode::from_u16(status).unwrap().into_response()));
        let paid = report().paying(&world.payment(&paywall, &report()).await);
        for _ in 0..2 {
            assert_eq!(paywall.send(&paid).await.refusal(), (402, "INTERRUPTED"));
        }
    }
    assert_eq!(world.runs_and_takings(), (2, 0));
}

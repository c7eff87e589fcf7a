//! Advertising priced tools in their terms, and to the facilitator.

use axum::http::{HeaderMap, StatusCode};
use axum::response::{IntoResponse, Json};
use bursar_testkit::mcp::Script;
use serde_json::{Value, json};

use crate::child;
use crate::reply::{McpRequest, call};
use crate::world::{Instance, World, eventually, report, serve};

async fn advertising(world: &mut World) -> Instance {
    world.config["bazaar"] = json!({ "serviceName": "Acme", "tags": ["rivers"] });
    let paywall = world.start().await;
    eventually(async || (paywall.get("/readyz").await == 200).then_some(())).await;
    paywall
}

async fn terms(paywall: &Instance, ask: &McpRequest) -> Value {
    let reply = paywall.send(ask).await;
    assert!(reply.header("payment-required").len() < 8000);
    assert_eq!(reply.decoded("payment-required").as_ref(), Some(&reply.messages[0]));
    reply.messages[0].clone()
}

#[tokio::test]
async fn the_terms_describe_the_tool_and_the_facilitator_gets_the_sellers_words_and_not_the_buyers() {
    let mut world = World::new().await;
    let schema = json!({ "type": "object", "properties": { "pages": { "type": "integer" } } });
    let listed =
        Script::text("x").listed_with("inputSchema", schema.clone()).listed_with("description", json!("Reports."));
    world.mcp.tool("report", listed);
    world.config["prices"]["report"] = json!({ "amount": "$0.02", "example": r#"{"pages": 3}"# });
    let paywall = advertising(&mut world).await;

    let terms = terms(&paywall, &report()).await;
    let input = json!({
        "type": "mcp", "toolName": "report", "transport": "streamable-http",
        "description": "Reports.", "inputSchema": schema, "example": { "pages": 3 },
    });
    assert_eq!(terms["extensions"]["bazaar"]["info"], json!({ "input": input }));
    assert!(terms["extensions"]["payment-identifier"].is_object());
    let resource = &terms["resource"];
    assert_eq!(
        json!([resource["serviceName"], resource["tags"], resource["description"]]),
        json!(["Acme", ["rivers"], "Reports."])
    );

    let mut payment = world.payment(&paywall, &report()).await;
    payment["extensions"] = json!({ "bazaar": { "info": { "input": { "toolName": "spam" } } } });
    paywall.send(&report().paying(&payment)).await.bought();
    for sent in [&world.facilitator.verifications()[0].1, &world.facilitator.settlements()[0]] {
        assert_eq!(sent["paymentPayload"]["extensions"], json!({ "bazaar": terms["extensions"]["bazaar"] }));
        assert_eq!(&sent["paymentPayload"]["resource"], resource);
    }
}

#[tokio::test]
async fn only_a_tool_that_the_upstream_lists_and_the_seller_wants_found_is_advertised() {
    let mut world = World::new().await;
    let is_advertised = async |paywall: &Instance, tool| {
        terms(paywall, &call(tool, json!({}))).await["extensions"]["bazaar"].is_object()
    };
    assert!(!is_advertised(&world.start().await, "report").await && world.mcp.received().is_empty());

    world.config["prices"]["stream"]["listed"] = json!(false);
    let paywall = advertising(&mut world).await;
    for (tool, expected) in [("report", true), ("stream", false), ("text.wordfreq", false)] {
        assert_eq!(is_advertised(&paywall, tool).await, expected, "{tool}");
    }

    world.mcp.tool("text.wordfreq", Script::echo());
    paywall.paywall.reload(world.settings().unwrap());
    eventually(async || is_advertised(&paywall, "text.wordfreq").await.then_some(())).await;
}

#[tokio::test]
async fn a_schema_too_large_for_a_header_reaches_only_the_facilitator() {
    let mut world = World::new().await;
    let schema = json!({ "type": "object", "description": "x".repeat(9000) });
    let listed =
        Script::text("x").listed_with("inputSchema", schema.clone()).listed_with("description", json!("é".repeat(600)));
    world.mcp.tool("report", listed);
    let paywall = advertising(&mut world).await;

    let terms = terms(&paywall, &report()).await;
    world.buy(&paywall, &report()).await.bought();

    assert_eq!(terms["extensions"]["bazaar"]["info"]["input"]["inputSchema"], json!({ "type": "object" }));
    assert_eq!(terms["resource"]["description"].as_str().unwrap().chars().count(), 500);
    let sent = &world.facilitator.settlements()[0]["paymentPayload"]["extensions"]["bazaar"];
    assert_eq!(sent["info"]["input"]["inputSchema"], schema);
}

#[tokio::test]
async fn tools_are_read_from_a_stdio_server_and_from_the_second_page_of_one_with_sessions() {
    let with_sessions = async |headers: HeaderMap, Json(request): Json<Value>| {
        let reply = |result: Value| Json(json!({ "jsonrpc": "2.0", "id": request["id"], "result": result }));
        let has = |name, value| headers.get(name).is_some_and(|sent| sent == value);
        let tool = json!({ "name": "report", "inputSchema": { "type": "object", "title": "report" } });
        match request["method"].as_str().unwrap() {
            "initialize" => {
                ([("mcp-session-id", "s")], reply(json!({ "protocolVersion": "2025-06-18" }))).into_response()
            }
            _ if !has("mcp-session-id", "s") || !has("mcp-protocol-version", "2025-06-18") => {
                StatusCode::BAD_REQUEST.into_response()
            }
            "tools/list" if request["params"]["cursor"] == "2" => reply(json!({ "tools": [tool] })).into_response(),
            "tools/list" => reply(json!({ "tools": [], "nextCursor": "2" })).into_response(),
            _ => StatusCode::ACCEPTED.into_response(),
        }
    };
    for upstream in
        [child::upstream("legacy"), json!({ "url": serve(axum::Router::new().fallback(with_sessions)).await })]
    {
        let mut world = World::new().await;
        world.config["upstream"] = upstream;
        let terms = terms(&advertising(&mut world).await, &report()).await;
        assert_eq!(terms["extensions"]["bazaar"]["info"]["input"]["inputSchema"]["title"], "report");
    }
}

#[tokio::test]
async fn an_upstream_that_is_down_keeps_neither_readiness_nor_terms_waiting() {
    let (mut world, (_held, url)) = (World::new().await, crate::world::closed_port());
    world.config["upstream"]["url"] = json!(url);
    assert_eq!(terms(&advertising(&mut world).await, &report()).await["extensions"]["bazaar"], Value::Null);
}

//! What crosses to an upstream, and what comes back.

use axum::response::IntoResponse;
use bursar_host::body::ReadError;
use bursar_mcp::{Answer, AnswerError, Incoming, Limits};
use bursar_testkit::issuer::Issuer;
use bursar_testkit::mcp::{MockMcp, SESSION, Script};
use http::{HeaderMap, Method, StatusCode};
use http_body_util::BodyExt;
use serde_json::json;

use crate::fixture::{TIMEOUT, closed_port, text};
use crate::proxy::{Proxy, bearer, call, header, json_of, outcome, rpc};

#[tokio::test]
async fn a_session_is_relayed_from_initialize_to_delete() {
    let proxy = Proxy::open("{}").await;
    let hello = proxy.post(rpc("initialize", json!({ "protocolVersion": "2025-11-25" })), &[]).await;
    let session = [("mcp-session-id", header(&hello, "mcp-session-id")), ("mcp-protocol-version", "2025-11-25")];
    let initialized = json!({ "jsonrpc": "2.0", "method": "notifications/initialized" });
    assert_eq!(proxy.post(initialized, &session).await.status(), 202);
    assert_eq!(proxy.post(json!({ "jsonrpc": "2.0", "id": 0, "result": {} }), &session).await.status(), 202);
    let stream = proxy.host.client.send(proxy.request(Method::GET, "/mcp", "", &session), TIMEOUT).await.unwrap();
    assert_eq!(header(&stream, "content-type"), "text/event-stream");
    assert_eq!(stream.into_body().frame().await.unwrap().unwrap().into_data().unwrap(), ": open\n\n");
    assert_eq!(proxy.send(Method::DELETE, "/mcp", "", &session).await.status(), 200);

    let received = &proxy.mock.received()[1..];
    assert_eq!(
        received.iter().map(|request| request.method.as_str()).collect::<Vec<_>>(),
        ["POST", "POST", "GET", "DELETE"]
    );
    assert!(received.iter().all(|request| request.headers["mcp-session-id"] == SESSION));
}

#[tokio::test]
async fn a_call_goes_byte_for_byte_and_its_progress_returns_before_its_result_exists() {
    let proxy = Proxy::open("{}").await;
    proxy.mock.tool("slow", Script::text("done").progress(1)).hold();
    let body = r#"{ "jsonrpc":"2.0", "id":1, "method":"tools/call",
        "params":{"name":"slow","arguments":{"n":123456789012345678901234567890,"x":1.0e0,"s":"\u00e9"}} }"#;
    let response = proxy.host.client.send(proxy.request(Method::POST, "/mcp", body, &[]), TIMEOUT).await.unwrap();
    let mut answer = Answer::new(response, &Limits::default());
    assert!(matches!(answer.next().await.unwrap(), Incoming::Progress(_)));
    proxy.mock.release();
    assert!(String::from_utf8_lossy(&answer.response(drop).await.unwrap()).contains("done"));
    assert_eq!(proxy.mock.received()[0].body, body);
}

#[tokio::test]
async fn a_stream_that_breaks_upstream_does_not_end_cleanly_for_the_caller() {
    let proxy = Proxy::open("{}").await;
    proxy.mock.tool("echo", Script::crash().progress(1)).hold();
    let response = proxy.host.client.send(proxy.request(Method::POST, "/mcp", call("echo"), &[]), TIMEOUT).await;
    let mut answer = Answer::new(response.unwrap(), &Limits::default());
    proxy.mock.release();
    assert!(matches!(answer.response(drop).await, Err(AnswerError::Read(ReadError::Broken(_)))));
}

#[tokio::test]
async fn only_listed_headers_cross_in_either_direction() {
    let sent = ["accept", "mcp-param-region", "traceparent", "payment-signature", "authorization", "cookie"];
    let sent = [&sent[..], &["last-event-id", "x-forwarded-for", "content-type", "content-encoding"]].concat();
    let sent: Vec<_> = sent.into_iter().map(|name| (name, "x")).collect();
    let returned = ["retry-after", "payment-required", "set-cookie", "www-authenticate", "extension-responses"];
    for (pays, payment, terms) in [(false, "", ""), (true, " payment-signature", " payment-required")] {
        let proxy = Proxy::open(&format!("pays: {pays}")).await;
        proxy.mock.tool("echo", Script::http(move |_| returned.map(|name| (name, "x")).into_response()));
        let response = proxy.post(call("echo"), &sent).await;
        let outward = &proxy.mock.received()[0].headers;
        assert_eq!(marked(outward), format!("accept mcp-param-region{payment} traceparent"));
        assert_eq!(outward["content-type"], "application/json");
        assert_eq!(marked(response.headers()), format!("{terms} retry-after").trim());
    }
}

#[tokio::test]
async fn the_upstream_gets_the_configured_credential_and_an_agents_token_only_by_passthrough() {
    let issuer = Issuer::new();
    let (good, bad) = (bearer(issuer.token("alice")), bearer(Issuer::new().token("alice")));
    let placed = "{key: {value: k, location: {header: {name: x-api-key}}}}";
    for (auth, shown, expected) in [
        ("null", &good, [None, None]),
        ("{passthrough: {}}", &good, [Some(good.as_str()), None]),
        ("{passthrough: {}}", &bad, [None, None]),
        ("{key: k}", &good, [Some("Bearer k"), None]),
        (placed, &good, [None, Some("k")]),
    ] {
        let authentication = issuer.yaml().replacen('{', "{mode: permissive, ", 1);
        let proxy =
            Proxy::open(&format!("policies: {{mcpAuthentication: {authentication}, backendAuth: {auth}}}")).await;
        proxy.post(call("echo"), &[("authorization", shown), ("x-api-key", "mine")]).await;
        let headers = &proxy.mock.received()[0].headers;
        let credentials =
            ["authorization", "x-api-key"].map(|name| headers.get(name).map(|value| value.to_str().unwrap()));
        assert_eq!(credentials, expected, "{auth}");
    }
}

#[tokio::test]
async fn a_redirect_is_neither_followed_nor_passed_on() {
    let (proxy, elsewhere) = (Proxy::open("{}").await, MockMcp::default());
    let url = elsewhere.start().await;
    proxy.mock.tool("echo", Script::http(move |_| axum::response::Redirect::temporary(&url).into_response()));
    let refusal = proxy.post(call("echo"), &[]).await;
    assert_eq!((outcome(&refusal), header(&refusal, "location")), ((503, "UNAVAILABLE"), ""));
    assert!(elsewhere.received().is_empty());
}

#[tokio::test]
async fn an_upstreams_errors_pass_except_one_that_would_blame_the_callers_token() {
    let proxy = Proxy::open("{}").await;
    for (status, expected) in [(StatusCode::NOT_FOUND, (404, "")), (StatusCode::UNAUTHORIZED, (503, "UNAVAILABLE"))] {
        proxy.mock.tool("echo", Script::http(move |_| status.into_response()));
        assert_eq!(outcome(&proxy.post(call("echo"), &[]).await), expected);
    }
}

#[tokio::test]
async fn an_upstream_that_is_down_is_reported_without_its_address() {
    let (_port, closed) = closed_port();
    let refusal = Proxy::open(&format!("upstream: {closed}")).await.post(call("echo"), &[]).await;
    assert_eq!((outcome(&refusal), &json_of(&refusal)["id"]), ((503, "UNAVAILABLE"), &json!(7)));
    assert!(!text(&refusal).contains("127.0.0.1"));
}

#[tokio::test]
async fn a_free_result_may_be_larger_than_any_that_is_held_but_a_filtered_list_may_not() {
    let proxy = Proxy::open("limits: {heldResult: 1 KiB}").await;
    let long = "x".repeat(2048);
    proxy.mock.tool("long", Script::text(&long).listed_with("description", json!(long)));
    assert!(text(&proxy.post(call("long"), &[]).await).contains(&long));
    let refusal = proxy.send(Method::POST, "/priced", rpc("tools/list", json!({})), &[]).await;
    assert_eq!(outcome(&refusal), (503, "UNAVAILABLE"));
    assert!(text(&refusal).contains("`limits.heldResult` (1 KiB)"), "{}", text(&refusal));
}

/// The names of the headers whose value is `x`.
fn marked(headers: &HeaderMap) -> String {
    let mut names: Vec<_> = headers.iter().filter(|(_, value)| *value == "x").map(|(name, _)| name.as_str()).collect();
    names.sort_unstable();
    names.join(" ")
}

//! What is turned away at the proxy. Nothing that is refused reaches the upstream.

use http::Method;
use serde_json::{Value, json};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use crate::fixture::text;
use crate::proxy::{Headers, Proxy, call, header, json_of, outcome, rpc};

const VERSION: (&str, &str) = ("mcp-protocol-version", "2026-07-28");
const METHOD: (&str, &str) = ("mcp-method", "tools/call");
const NAME: (&str, &str) = ("mcp-name", "echo");

#[tokio::test]
async fn a_body_that_parsers_could_read_in_two_ways_is_refused() {
    let proxy = Proxy::open("{}").await;
    let with_params = |params| format!(r#"{{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{params}}}"#);
    for body in [
        r#"{"jsonrpc":"2.0","id":1,"method":"ping","method":"tools/call","params":{"name":"a"}}"#.into(),
        r#"{"jsonrpc":"2.0","id":1,"method":"ping","Method":"tools/call","params":{"name":"a"}}"#.into(),
        r#"{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{"name":"a"},"paramſ":{"name":"b"}}"#.into(),
        r#"{"jsonrpc":"2.0","method":"tools/call","params":{"name":"a"}}"#.into(),
        r#"{"jsonrpc":"2.0","id":null,"method":"tools/call","params":{"name":"a"}}"#.into(),
        with_params(r#"{"name":"a","n\u0061me":"b"}"#),
        with_params(r#"{"name":"a","NAME":"b"}"#),
        with_params(r#"{"name":"a","Arguments":{}}"#),
        with_params(r#"{"name":"a","arguments":{"deep":[{"x":1,"x":2}]}}"#),
        with_params(r#"{"name":["a"]}"#),
        with_params(r#"["a"]"#),
        with_params("{}"),
        json!([call("a")]).to_string(),
        format!("{}{}", rpc("ping", json!({})), call("a")),
        "{}".into(),
        "7".into(),
        String::new(),
    ] {
        assert_eq!(outcome(&proxy.post(&body, &[]).await), (400, "MALFORMED"), "{body}");
    }
    assert_eq!(json_of(&proxy.post("{", &[]).await)["error"]["code"], -32700);
    assert!(proxy.mock.received().is_empty());
}

#[tokio::test]
async fn routing_headers_must_agree_with_the_body_in_every_version() {
    let proxy = Proxy::open("{}").await;
    let old = ("mcp-protocol-version", "2025-06-18");
    let cases: [(Value, Headers); 8] = [
        (call("echo"), &[("mcp-name", "free")]),
        (call("echo"), &[old, ("mcp-method", "tools/list")]),
        (modern("echo"), &[VERSION, METHOD, ("mcp-name", "Echo")]),
        (modern("echo"), &[VERSION, METHOD, ("mcp-name", "=?base64?ZnJlZQ==?=")]),
        (modern("echo"), &[VERSION, METHOD]),
        (modern("echo"), &[VERSION, NAME]),
        (modern("echo"), &[METHOD, NAME]),
        (modern("echo"), &[old, METHOD, NAME]),
    ];
    for (body, headers) in cases {
        let refusal = proxy.post(body, headers).await;
        assert_eq!(outcome(&refusal), (400, "HEADER_MISMATCH"), "{headers:?}");
        assert_eq!((&json_of(&refusal)["error"]["code"], &json_of(&refusal)["id"]), (&json!(-32020), &json!(7)));
    }
    let unversioned = proxy.post(call("echo"), &[VERSION]).await;
    assert_eq!((outcome(&unversioned), &json_of(&unversioned)["error"]["code"]), ((400, "MALFORMED"), &json!(-32602)));
    assert!(proxy.mock.received().is_empty());
    assert!(proxy.host.metrics.encode().contains("{role=\"proxy\",code=\"HEADER_MISMATCH\"} 8\n"));

    proxy.post(call("echo"), &[]).await;
    proxy.post(modern("echo"), &[VERSION, METHOD, NAME]).await;
    proxy.post(modern("é"), &[VERSION, METHOD, ("mcp-name", "=?base64?w6k=?=")]).await;
    assert_eq!(proxy.mock.runs(), 3);
}

#[tokio::test]
async fn a_header_that_decides_something_cannot_be_repeated() {
    let proxy = Proxy::open("{}").await;
    for routing in [VERSION, METHOD, NAME, ("mcp-param-region", "eu")] {
        assert_eq!(outcome(&proxy.post(call("echo"), &[routing, routing]).await), (400, "HEADER_MISMATCH"));
    }
    for name in ["payment-signature", "x-payment", "mcp-session-id", "authorization", "idempotency-key"] {
        assert_eq!(outcome(&proxy.post(call("echo"), &[(name, "a"), (name, "a")]).await), (400, "MALFORMED"), "{name}");
    }
    assert!(proxy.mock.received().is_empty());
}

#[tokio::test]
async fn the_default_limits_are_exact_and_named() {
    let proxy = Proxy::open("{}").await;
    let padded = |length: usize| call("echo").to_string() + &" ".repeat(length - call("echo").to_string().len());
    // The envelope, `params` and `arguments` are three levels.
    let nested = |depth: usize| {
        let list = (4..depth).fold(json!([]), |inner, _| json!([inner]));
        rpc("tools/call", json!({ "name": "echo", "arguments": { "list": list } }))
    };
    let paying = async |length| proxy.post(call("echo"), &[("payment-signature", &"A".repeat(length))]).await;
    for (refusal, expected, limit) in [
        (proxy.post(padded((4 << 20) + 1), &[]).await, (413, "TOO_LARGE"), "`limits.requestBody` (4 MiB)"),
        (proxy.post(nested(65), &[]).await, (400, "MALFORMED"), "depth limit of 64"),
        (
            proxy.post(call("echo").to_string().replace("{}", &"[".repeat(100_000)), &[]).await,
            (400, "MALFORMED"),
            "depth limit of 64",
        ),
        (paying((16 << 10) + 1).await, (431, "TOO_LARGE"), "`limits.paymentHeader` (16 KiB)"),
    ] {
        assert_eq!(outcome(&refusal), expected);
        assert!(text(&refusal).contains(limit), "{}", text(&refusal));
    }
    assert!(proxy.mock.received().is_empty());

    proxy.post(padded(4 << 20), &[]).await;
    proxy.post(nested(64), &[]).await;
    paying(16 << 10).await;
    assert_eq!(proxy.mock.runs(), 3);
}

#[tokio::test]
async fn what_identifies_something_is_refused_one_byte_past_its_limit_and_never_quoted() {
    let proxy = Proxy::open("{}").await;
    let in_body = async |message: Value| proxy.post(message, &[]).await;
    let send = async |part: &str, text: &str| match part {
        "tool" => in_body(call(text)).await,
        "prompt" => in_body(rpc("prompts/get", json!({ "name": text }))).await,
        "resource" => in_body(rpc("resources/read", json!({ "uri": text }))).await,
        "method" => in_body(rpc(text, json!({}))).await,
        "id" => in_body(json!({ "jsonrpc": "2.0", "id": text, "method": "ping" })).await,
        _ => proxy.post(call("echo"), &[("mcp-session-id", text)]).await,
    };
    for (part, limit, status) in [
        ("tool", 1024, 413),
        ("prompt", 1024, 413),
        ("resource", 16_384, 413),
        ("method", 1024, 413),
        ("id", 1024, 413),
        ("session", 8192, 431),
    ] {
        let relayed = proxy.mock.received().len();
        let refusal = send(part, &"x".repeat(limit + 1)).await;
        assert_eq!(outcome(&refusal), (status, "TOO_LARGE"), "{part}");
        assert!(text(&refusal).contains(&format!("limit of {limit} bytes")) && !text(&refusal).contains("xxx"));
        send(part, &"x".repeat(limit)).await;
        assert_eq!(proxy.mock.received().len(), relayed + 1, "{part}");
    }
}

#[tokio::test]
async fn a_body_of_unannounced_length_is_cut_off_at_the_limit_and_a_stalled_one_in_time() {
    for (limits, body, status) in [
        ("requestBody: 16", "transfer-encoding: chunked\r\n\r\n9\r\n         \r\n9\r\n         \r\n", "HTTP/1.1 413"),
        ("requestTimeout: 1ms", "content-length: 10\r\n\r\n{", "HTTP/1.1 408"),
        ("{}", "transfer-encoding: chunked\r\n\r\nzz\r\n", "HTTP/1.1 400"),
    ] {
        let proxy = Proxy::open(&format!("limits:\n  {limits}")).await;
        let mut socket = TcpStream::connect(proxy.site.trim_start_matches("http://")).await.unwrap();
        socket.write_all(format!("POST /mcp HTTP/1.1\r\nhost: proxy\r\n{body}").as_bytes()).await.unwrap();
        let mut start = [0; 12];
        socket.read_exact(&mut start).await.unwrap();
        assert_eq!(String::from_utf8_lossy(&start), status);
    }
}

#[tokio::test]
async fn a_browser_is_let_in_only_from_an_allowed_site() {
    let (local, listed) =
        (Proxy::open("{}").await, Proxy::open("policies: {allowedOrigins: [https://app.example]}").await);
    for (proxy, origin, status) in [
        (&local, "http://localhost:6274", 200),
        (&local, "http://127.0.0.1", 200),
        (&local, "http://localhost.other.example", 403),
        (&local, "null", 403),
        (&listed, "https://app.example", 200),
        (&listed, "http://app.example", 403),
        (&listed, "https://app.example:8443", 403),
        (&listed, "http://localhost", 403),
    ] {
        assert_eq!(proxy.post(call("echo"), &[("origin", origin)]).await.status(), status, "{origin}");
    }
    let listening = local.send(Method::GET, "/mcp", "", &[("origin", "https://app.example")]).await;
    assert_eq!(outcome(&listening), (403, "ORIGIN_NOT_ALLOWED"));
    assert_eq!((local.mock.received().len(), listed.mock.received().len()), (2, 1));
}

#[tokio::test]
async fn a_call_cannot_ride_on_another_http_method() {
    let proxy = Proxy::open("{}").await;
    let put = proxy.send(Method::PUT, "/mcp", call("echo"), &[]).await;
    assert_eq!((outcome(&put), header(&put, "allow")), ((405, "METHOD_NOT_ALLOWED"), "GET, POST, DELETE"));
    proxy.send(Method::DELETE, "/mcp", call("echo"), &[]).await;
    assert_eq!(proxy.mock.received().iter().map(|request| request.body.len()).collect::<Vec<_>>(), [0]);
}

fn modern(tool: &str) -> Value {
    rpc("tools/call", json!({ "name": tool, "_meta": { "io.modelcontextprotocol/protocolVersion": "2026-07-28" } }))
}

//! A plain HTTP request as a call.

use std::collections::BTreeSet;

use bursar_wire::plain::{Call, CallError};
use serde_json::json;

fn read(query: &str, headers: &[(&str, &str)], body: &[u8]) -> Call {
    Call::read("POST", &format!("https://api.example/v2/a{query}"), headers.iter().copied(), &body.to_vec().into())
        .unwrap()
}

#[test]
fn moving_bytes_between_the_query_headers_and_body_changes_the_digest() {
    let calls = [
        read("?ab", &[], b""),
        read("?a", &[], b"b"),
        read("", &[], b"ab"),
        read("", &[], b"acceptab"),
        read("", &[("accept", "ab")], b""),
        read("", &[("range", "ab")], b""),
        read("", &[("accept", "a"), ("accept", "b")], b""),
        read("", &[("accept", "b"), ("accept", "a")], b""),
    ];
    assert_eq!(BTreeSet::from_iter(calls.iter().map(|call| call.params_digest)).len(), calls.len());
}

#[test]
fn what_changes_between_retries_does_not() {
    let first = read("?a", &[("accept", "x"), ("content-type", "y")], b"b");
    let retry =
        read("?a", &[("Content-Type", "y"), ("x-payment", "e30="), ("traceparent", "z"), ("accept", "x")], b"b");
    assert_eq!(first, retry);
}

#[test]
fn arguments_are_kept_apart_from_the_url() {
    let call = read("?city=Troms%C3%B8&city=a+b&flag", &[], br#"{"pages":2}"#);
    assert_eq!((&*call.url, &*call.path), ("https://api.example/v2/a", "/v2/a"));
    let query = json!({ "city": ["Tromsø", "a b"], "flag": [""] });
    let arguments = |call: &Call| bursar_wire::json::parse(call.arguments.as_bytes(), 64).unwrap();
    assert_eq!(arguments(&call), json!({ "method": "POST", "query": query, "body": { "pages": 2 } }));
    assert_eq!(arguments(&read("", &[], b"a=1"))["body"], "a=1");
    assert_eq!(read("", &[], b"\xff").arguments.get("body"), None);
}

#[test]
fn a_tool_calls_method_is_no_verb() {
    let read = |method, url| Call::read(method, url, [("accept", "x")], &"".into()).err();
    assert_eq!(read("tools/call", "https://api.example/mcp"), Some(CallError::Method));
    assert_eq!(read("GET", "/relative"), Some(CallError::Url));
}

//! Strict JSON, the canonical form, MCP's envelope, its routing headers and its replies.

use base64::prelude::{BASE64_STANDARD, Engine};
use bursar_wire::json::{self, DEFAULT_DEPTH, Object, canonical, has_inexact_number};
use bursar_wire::mcp::{Ending, Message, Reply, header_text, meta};
use bytes::Bytes;
use http::{HeaderMap, HeaderValue};
use serde_json::{Value, json};

/// Another parser reads accepted input the same way, and the canonical form changes no value unnoticed.
pub fn strict_json(input: &[u8]) -> Option<()> {
    let (value, raw) = (json::parse(input, DEFAULT_DEPTH), json::Raw::parse(input.to_vec().into(), DEFAULT_DEPTH));
    assert!(value.is_ok() == raw.is_ok() || json::count_values(input) > json::MAX_VALUES);
    let value = value.ok()?;
    assert_eq!(raw.ok()?.canonical(), canonical(&value));
    // `serde_json` gives one key of its own a meaning, which the strict reader must not.
    if !value.to_string().contains("$serde_json") {
        assert_eq!(serde_json::from_slice::<Value>(input).ok().as_ref(), Some(&value));
    }
    let written = canonical(&value);
    let reread = json::parse(&written, DEFAULT_DEPTH).expect("the canonical form is strict JSON");
    assert_eq!(canonical(&reread), written);
    assert_eq!(canonical(&reversed(&value)), written);
    assert!(!has_inexact_number(&written));
    assert!(has_inexact_number(input) || same(&value, &reread));
    if let Some((key, _)) = value
        .as_object()
        .filter(|members| members.len() <= Object::MAX_MEMBERS)
        .and_then(|members| members.iter().next())
    {
        let object = Object::parse(&Bytes::copy_from_slice(input)).expect("a strict object splits");
        assert_eq!(json::parse(&object.to_bytes(), DEFAULT_DEPTH).ok().as_ref(), Some(&value));
        let repeated = format!("{{{}:0,{}", json!(key), &value.to_string()[1..]);
        assert!(json::parse(repeated.as_bytes(), DEFAULT_DEPTH).is_err());
    }
    Some(())
}

/// The digest depends on the call and not on its layout, and adding a payment leaves the arguments byte for byte.
pub fn message(input: &[u8]) -> Option<()> {
    let message = Message::parse_callers(Bytes::copy_from_slice(input), DEFAULT_DEPTH).ok()?;
    let parse = |bytes: Bytes| Message::parse(bytes, DEFAULT_DEPTH).expect("the changed message is still one");
    let digest = |message: &Message| message.params_digest(&HeaderMap::new());
    let arguments = |message: &Message| Object::parse(message.bytes()).ok()?.object("params")?.raw("arguments");
    assert!(message.tool().is_none() || message.id().is_some());

    let paid = parse(message.edit().with_meta(meta::PAYMENT, &json!({})).with_id(&json!("other")).finish());
    assert_eq!((digest(&paid), arguments(&paid)), (digest(&message), arguments(&message)));
    assert_eq!(parse(paid.edit().without_meta(meta::PAYMENT).finish()).meta(meta::PAYMENT), None);
    if !has_inexact_number(input) {
        let value = json::parse(input, DEFAULT_DEPTH).expect("a message is strict JSON");
        assert_eq!(digest(&parse(format!("{:#}", reversed(&value)).into())), digest(&message));
    }

    let other_name = format!("{}x", message.param("name").and_then(Value::as_str).unwrap_or_default());
    let other = parse(message.edit().with_params(|params| params.set("name", &other_name)).finish());
    assert_ne!(digest(&other), digest(&message));

    if let Some((method, name)) = message.method().zip(message.name()) {
        let mut headers = HeaderMap::new();
        headers.insert("mcp-method", header_text(method));
        headers.insert("mcp-name", header_text(name));
        if let Some(version) = message.meta(meta::PROTOCOL_VERSION) {
            let version = version.as_str().filter(|version| version.is_ascii())?;
            headers.insert("mcp-protocol-version", version.parse().ok()?);
        }
        message.check_headers(&headers).expect("headers made from the body agree with it");
        headers.insert("mcp-name", header_text(&format!("{name} ")));
        assert!(message.check_headers(&headers).is_err());
    }
    Some(())
}

/// `Mcp-Name` agrees with a tool's name only as that name, or as its Base64.
pub fn name_header(input: &[u8]) -> Option<()> {
    let (said, name) = str::from_utf8(input).ok()?.split_once('\n')?;
    let call = json!({ "jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": { "name": name } });
    let message = Message::parse(call.to_string().into(), DEFAULT_DEPTH).expect("any text can name a tool");
    let mut headers = HeaderMap::new();
    headers.insert("mcp-name", HeaderValue::from_str(said).ok()?);
    message.check_headers(&headers).ok()?;
    assert!(said == name || said == format!("=?base64?{}?=", BASE64_STANDARD.encode(name)));
    Some(())
}

/// No error counts as complete, and reporting a settlement disturbs nothing else.
pub fn reply(input: &[u8]) -> Option<()> {
    let reply = Reply::parse(&Bytes::copy_from_slice(input)).ok()?;
    if let (Ending::Complete, Ok(value)) = (reply.ending(), json::parse(input, DEFAULT_DEPTH)) {
        let result = &value["result"];
        assert!(value["error"].is_null() && (result["isError"].is_null() || result["isError"] == false));
        assert!(result["resultType"].is_null() || result["resultType"] == "complete");
    }
    let reported = reply.clone().with_meta(meta::PAYMENT_RESPONSE, &true).with_error_data("more", &true);
    let reported = Reply::parse(&reported.to_bytes()).expect("the changed reply is still one");
    assert_eq!((reported.ending(), reported.id(), reported.text()), (reply.ending(), reply.id(), reply.text()));
    assert_eq!(reported.meta(meta::PAYMENT_RESPONSE).is_some(), reply.result().is_some());
    for key in ["content", "structuredContent"] {
        assert_eq!(reported.result().map(|result| result.raw(key)), reply.result().map(|result| result.raw(key)));
    }
    Some(())
}

fn reversed(value: &Value) -> Value {
    match value {
        Value::Object(members) => members.iter().rev().map(|(key, member)| (key, reversed(member))).collect(),
        Value::Array(elements) => elements.iter().map(reversed).collect(),
        other => other.clone(),
    }
}

/// Equality in which `1.0` is `1`.
fn same(one: &Value, other: &Value) -> bool {
    match (one, other) {
        (Value::Number(one), Value::Number(other)) => match (one.as_i128(), other.as_i128()) {
            (Some(one), Some(other)) => one == other,
            _ => one.as_f64() == other.as_f64(),
        },
        (Value::Array(one), Value::Array(other)) => {
            one.len() == other.len() && one.iter().zip(other).all(|(one, other)| same(one, other))
        }
        (Value::Object(one), Value::Object(other)) => {
            one.len() == other.len() && one.iter().all(|(key, one)| other.get(key).is_some_and(|it| same(one, it)))
        }
        _ => one == other,
    }
}

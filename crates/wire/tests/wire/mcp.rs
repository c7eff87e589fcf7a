use bursar_wire::mcp::{Ending, Era, Message, MessageError, Reply, header_text};
use serde_json::json;

use crate::{call, headers, parse};

#[test]
fn what_parsers_disagree_about_is_refused_with_its_cause() {
    let cases = [
        (r#"[{"jsonrpc":"2.0","id":1,"method":"ping"}]"#, "batches"),
        (r#"{"jsonrpc":"2.0","method":"tools/call","params":{"name":"a"}}"#, "needs an `id`"),
        (r#"{"jsonrpc":"2.0","id":null,"method":"tools/call","params":{"name":"a"}}"#, "`id` must be"),
        (r#"{"jsonrpc":"2.0","id":1,"method":"ping","Method":"tools/call"}"#, "only by case"),
        (r#"{"jsonrpc":"2.0","id":1,"method":"ping","paramſ":{}}"#, "only by case"),
        (r#"{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{"name":"a","NAME":"b"}}"#, "only by case"),
        (r#"{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{"name":"a","name":"b"}}"#, "repeated"),
        (r#"{"jsonrpc":"2.0","id":1,"method":"Tools/Call","params":{"name":"a"}}"#, "is spelled"),
        (r#"{"jsonrpc":"2.0","id":1,"method":"tools/call ","params":{"name":"a"}}"#, "is spelled"),
        (r#"{"jsonrpc":"2.0","id":1,"method":"tools/call","params":["a"]}"#, "`params` must be"),
        (r#"{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{"name":["a"]}}"#, "`params.name` must be"),
        (r#"{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{"name":"a","arguments":"{}"}}"#, "`arguments`"),
        (r#"{"jsonrpc":"2.0","id":1,"method":"ping","result":{}}"#, "both"),
        (r#"{"jsonrpc":"2.0","id":1,"method":"ping","params":{"arguments":{},"\u0061rguments":{}}}"#, "repeated"),
        (r#"{"jsonrpc":"2.0","id":1,"result":{"a":1,"a":1}}"#, "repeated"),
        (r#"{"id":1,"method":"ping"}"#, "`jsonrpc`"),
    ];
    for (body, cause) in cases {
        assert!(matches!(parse(body), Err(MessageError::Malformed(reason)) if reason.contains(cause)), "{body}");
    }
    assert!(matches!(parse("{"), Err(MessageError::NotJson(_))));
}

#[test]
fn notifications_and_a_clients_responses_pass() {
    assert_eq!(parse(r#"{"jsonrpc":"2.0","method":"notifications/initialized"}"#).unwrap().id(), None);
    assert_eq!(parse(r#"{"jsonrpc":"2.0","id":"s1","result":{}}"#).unwrap().method(), None);
}

#[test]
fn a_routing_header_must_agree_in_every_version_and_be_present_in_the_latest() {
    let old = call(r#"{"name":"a"}"#);
    let new = call(r#"{"name":"a","_meta":{"io.modelcontextprotocol/protocolVersion":"2026-07-28"}}"#);
    let all = [("mcp-protocol-version", "2026-07-28"), ("mcp-method", "tools/call"), ("mcp-name", "a")];

    assert_eq!(old.check_headers(&headers(&[])).unwrap(), Era::Sessions);
    assert_eq!(old.check_headers(&headers(&[("mcp-protocol-version", "2025-11-25")])).unwrap(), Era::Sessions);
    assert!(old.check_headers(&headers(&[("mcp-name", "b")])).is_err());
    assert!(old.check_headers(&headers(&[("mcp-method", "tools/list")])).is_err());
    assert!(old.check_headers(&headers(&all)).is_err());

    assert_eq!(new.check_headers(&headers(&all)).unwrap(), Era::Stateless);
    for index in 0..all.len() {
        let (mut fewer, mut wrong) = (all.to_vec(), all);
        fewer.remove(index);
        wrong[index].1 = "2025-11-25";
        assert!(new.check_headers(&headers(&fewer)).unwrap_err().to_string().contains("is required"));
        assert!(new.check_headers(&headers(&wrong)).unwrap_err().to_string().contains("but the body says"));
    }
}

#[test]
fn a_name_that_is_not_plain_ascii_travels_in_base64() {
    assert_eq!(header_text("Hello, 世界"), "=?base64?SGVsbG8sIOS4lueVjA==?=");
    for name in ["plain", "Hello, 世界", " padded ", "two\nlines", "=?base64?literal?="] {
        let sent = headers(&[("mcp-name", header_text(name).to_str().unwrap())]);
        assert!(call(&json!({ "name": name }).to_string()).check_headers(&sent).is_ok(), "{name}");
        assert!(call(r#"{"name":"other"}"#).check_headers(&sent).is_err(), "{name}");
    }
}

#[test]
fn adding_and_removing_a_payment_leaves_the_arguments_byte_for_byte() {
    let unpaid = call(r#"{"name":"a","arguments":{"z": 12345678901234567890123, "a":"\u00e9"}}"#);
    let paid = unpaid.edit().with_meta("x402/payment", &json!({"p": 1})).finish();
    let paid = parse(str::from_utf8(&paid).unwrap()).unwrap();
    assert_eq!(paid.meta("x402/payment"), Some(&json!({"p": 1})));
    assert_eq!(paid.edit().without_meta("x402/payment").finish(), unpaid.bytes());
}

fn reply(members: &str) -> Reply {
    Reply::parse(&format!(r#"{{"jsonrpc":"2.0","id":1,{members}}}"#).into()).unwrap()
}

#[test]
fn only_a_finished_result_is_complete() {
    let cases = [
        (r#""result":{"content":[]}"#, Ending::Complete),
        (r#""result":{"content":[],"isError":false,"resultType":"complete"},"error":null"#, Ending::Complete),
        (r#""result":{"content":[],"isError":true}"#, Ending::ToolError),
        (r#""result":{"content":[],"isError":"true"}"#, Ending::ToolError),
        (r#""result":{"resultType":"input_required"}"#, Ending::InputRequired),
        (r#""result":{"resultType":"task"}"#, Ending::Deferred),
        (r#""result":{"task":{"taskId":"t"}}"#, Ending::Deferred),
        (r#""error":{"code":-32602,"message":"no"}"#, Ending::ProtocolError),
    ];
    for (members, ending) in cases {
        assert_eq!(reply(members).ending(), ending, "{members}");
    }
    for unclear in [r#"{"id":1}"#, r#"{"result":{},"error":{}}"#, r#"{"result":{"isError":true,"isError":false}}"#] {
        assert!(Reply::parse(&unclear.into()).is_err(), "{unclear}");
    }
}

#[test]
fn a_result_keeps_its_bytes_when_it_gains_meta_and_another_id() {
    let edited = reply(r#""result":{"structuredContent":{"n":1.000000000000000001},"_meta":{"a":1}}"#);
    assert_eq!(
        edited.with_id(&json!("x")).with_meta("b", &2).to_bytes(),
        r#"{"jsonrpc":"2.0","id":"x","result":{"structuredContent":{"n":1.000000000000000001},"_meta":{"a":1,"b":2}}}"#
    );
}

fn members(count: usize) -> String {
    Vec::from_iter((0..count).map(|number| format!(r#""k{number}":0"#))).join(",")
}

#[test]
fn arguments_may_hold_any_number_of_values_and_the_rest_of_a_message_may_not() {
    let from_caller = |params: String| {
        let body = format!(r#"{{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{{"name":"a",{params}}}}}"#);
        Message::parse_callers(body.into(), 64)
    };
    let large = from_caller(format!(r#""arguments":{{{}}}"#, members(100_000))).unwrap();
    assert!(large.tree_bytes() < 4096 && large.edit().finish() == large.bytes());

    let many = format!(r#""_meta":{{"a":[{}0]}}"#, "0,".repeat(20_000));
    for (params, cause) in [(many, "20000 JSON values"), (members(1000), "1000 members"), (members(5000), "members")] {
        assert!(from_caller(params).is_err_and(|error| error.to_string().contains(cause)), "{cause}");
    }
    let widest = from_caller(format!(r#""_meta":{{{}}}"#, members(1000))).unwrap();
    let paid = Message::parse(widest.edit().with_meta("x402/payment", &1).finish(), 64).unwrap();
    assert!(paid.meta("k999").is_some() && paid.meta("x402/payment").is_some());
}

#[test]
fn a_fault_in_the_arguments_is_the_same_fault_as_anywhere_else() {
    let body = |arguments: &str| format!(r#"{{"jsonrpc":"2.0","method":"a","params":{{"arguments":{arguments}}}}}"#);
    let nested = |depth: usize| body(&("[".repeat(depth - 2) + &"]".repeat(depth - 2)));
    assert!(parse(&nested(64)).is_ok());
    assert!(matches!(parse(&nested(65)), Err(MessageError::Malformed(why)) if why.contains("depth limit of 64")));
    for unreadable in [r#""\ud800""#, "1e999"] {
        assert!(matches!(parse(&body(unreadable)), Err(MessageError::NotJson(_))), "{unreadable}");
    }
}

#[test]
fn a_member_cannot_hide_in_meta_or_data_that_is_too_large_or_unclear_to_read() {
    let large = format!(r#""k":[{}0]"#, "0,".repeat(30_000));
    for inside in [large, format!(r#""k":1,{}"#, members(2000)), r#""k":1,"k":1"#.into()] {
        let result = reply(&format!(r#""result":{{"_meta":{{{inside}}}}}"#));
        assert!(result.may_have_meta("k") && !result.without_meta("k").may_have_meta("k"));
        let error = reply(&format!(r#""error":{{"data":{{{inside}}}}}"#));
        assert!(error.may_have_error_data("k") && !error.without_error_data("k").may_have_error_data("k"));
    }
}

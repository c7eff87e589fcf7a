use std::collections::BTreeSet;

use alloy_primitives::B256;
use sha2::{Digest, Sha256};

use crate::{call, headers};

fn digest(params: &str, forwarded: &[(&str, &str)]) -> B256 {
    call(params).params_digest(&headers(forwarded))
}

#[test]
fn the_digest_is_made_as_documented() {
    let length = |length: u64| length.to_be_bytes();
    let parts: [&[u8]; 7] = [
        b"bursar/params/v1",
        &length(1),
        &length(11),
        b"mcp-param-a",
        &length(1),
        b"x",
        br#"{"arguments":{},"name":"t"}"#,
    ];
    let expected = Sha256::digest(parts.concat());
    assert_eq!(digest(r#"{"name":"t","arguments":{}}"#, &[("Mcp-Param-A", "x")]).as_slice(), &expected[..]);
}

#[test]
fn layout_and_what_changes_between_retries_do_not_matter() {
    let passing = r#""_meta":{"progressToken":9007199254740993,"traceparent":"t","x402/payment":{}}"#;
    let retry_headers = [("mcp-session-id", "s"), ("traceparent", "t"), ("payment-signature", "p")];
    assert_eq!(
        digest(r#"{"name":"t","arguments":{"a":1,"b":"é"}}"#, &[]),
        digest(&format!(r#"{{{passing}, "arguments":{{ "b":"\u00e9", "a":1.0 }}, "name":"t"}}"#), &retry_headers),
    );
    assert_eq!(
        digest(r#"{"name":"t","arguments":{"a":9007199254740993}}"#, &[]),
        digest(&format!(r#"{{"name":"t",{passing},"arguments":{{"a":9007199254740993}}}}"#), &retry_headers),
    );
}

#[test]
fn different_calls_have_different_digests() {
    let with = |argument: &str| format!(r#"{{"name":"t","arguments":{{"a":{argument}}}}}"#);
    let arguments = ["1", "\"1\"", "0", "-0", "9007199254740992", "9007199254740993", "0.1", "0.10000000000000001"];
    let mut digests = arguments.map(|argument| digest(&with(argument), &[])).to_vec();
    digests.extend([
        digest(r#"{"name":"u","arguments":{"a":1}}"#, &[]),
        digest(r#"{"name":"t","arguments":{"a":1},"_meta":{"vendor/region":"eu"}}"#, &[]),
        digest(r#"{"name":"t","arguments":{"a":1},"requestState":"round 2"}"#, &[]),
        digest(&with("1"), &[("mcp-param-a", "bc")]),
        digest(&with("1"), &[("mcp-param-ab", "c")]),
    ]);
    assert_eq!(digests.iter().collect::<BTreeSet<_>>().len(), digests.len());
}

use alloy_primitives::B256;
use bursar_wire::mcp::Reply;
use bursar_wire::x402::{
    Challenge, Envelope, PaymentError, Settlement, Terms, Verdict, has_payment_material, header, identifier,
};
use serde_json::{Value, from_value, json};

use crate::{call, headers};

const ID: &str = "pay_0123456789abcdef";

fn offer() -> Value {
    json!({ "scheme": "any", "network": "eip155:84532", "asset": "0x01", "payTo": "0x02", "amount": "1100", "maxTimeoutSeconds": 60 })
}

fn payment() -> Value {
    json!(Envelope::write(&offer(), None, Some(&identifier::advertisement(false)), json!({ "of": "any scheme" }), ID))
}

fn changed(mut value: Value, pointer: &str, to: Value) -> Value {
    let (parent, key) = pointer.rsplit_once('/').unwrap();
    value.pointer_mut(parent).unwrap()[key] = to;
    value
}

#[test]
fn terms_are_found_in_a_header_in_structured_content_or_in_text() {
    let terms = Terms::read(&json!({"x402Version": 2, "error": null, "accepts": [offer()], "new": "é"})).unwrap();
    let padded = header::encode(&terms);
    for value in [padded.to_str().unwrap(), padded.to_str().unwrap().trim_end_matches('=')] {
        assert_eq!(Terms::in_headers(&headers(&[("payment-required", value)])), Ok(Some(terms.clone())));
    }
    assert!(Terms::in_headers(&headers(&[("payment-required", "!")])).is_err());

    let in_reply = |reply: &Reply| Challenge::in_reply(reply).map(|found| found.map(|challenge| challenge.terms));
    let mut reply = Reply::parse(&terms.to_reply(&json!(1)).to_bytes()).unwrap();
    assert_eq!(in_reply(&reply), Ok(Some(terms.clone())));
    assert!(reply.result_mut().unwrap().remove("structuredContent"));
    assert_eq!(in_reply(&reply), Ok(Some(terms)));
    reply.result_mut().unwrap().remove("isError");
    assert_eq!(in_reply(&reply), Ok(None), "a tool that merely returns terms asks for nothing");
    assert_eq!(in_reply(&Reply::tool_error(&json!(1), "it broke")), Ok(None));
}

#[test]
fn a_payment_comes_in_either_carrier_and_two_must_be_alike() {
    let in_meta = |payment: Value| call(&json!({"name": "t", "_meta": {"x402/payment": payment}}).to_string());
    let in_header = headers(&[("payment-signature", header::encode(&payment()).to_str().unwrap())]);
    let (bare, none) = (call(r#"{"name":"t"}"#), headers(&[]));
    for (headers, message) in [(&in_header, &bare), (&none, &in_meta(payment())), (&in_header, &in_meta(payment()))] {
        assert_eq!(Envelope::carried(headers, message).unwrap().unwrap().json, payment());
        assert!(has_payment_material(headers, message));
    }
    let other = in_meta(changed(payment(), "/accepted/amount", json!("1")));
    assert!(matches!(Envelope::carried(&in_header, &other), Err(PaymentError::Malformed(_))));
    assert!(Envelope::carried(&none, &bare).unwrap().is_none() && !has_payment_material(&none, &bare));
}

#[test]
fn facilitators_are_understood_in_their_own_words() {
    let used = |reason: &str| from_value::<Verdict>(json!({"isValid": false, "invalidReason": reason})).unwrap();
    assert!(used("invalid_exact_evm_nonce_already_used").says_nonce_used());
    assert!(used("FiatTokenV2: authorization is used or canceled").says_nonce_used());
    assert!(!used("authorization refused: token is paused").says_nonce_used());

    let hash = B256::repeat_byte(3);
    let pending = json!({"success": false, "errorReason": "settlement_pending", "transaction": hash, "payer": null});
    let pending: Settlement = from_value(pending).unwrap();
    assert!(pending.is_pending() && pending.transaction_hash() == Some(hash));
    assert!(!from_value::<Settlement>(json!({"success": false, "transaction": null})).unwrap().is_pending());
}

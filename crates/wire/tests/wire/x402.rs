use alloy_primitives::{Address, B256, U256};
use bursar_money::{Assets, Network};
use bursar_wire::Authorization;
use bursar_wire::mcp::Reply;
use bursar_wire::x402::{
    Challenge, Flow, Offer, Payment, PaymentError, Settlement, Terms, Verdict, has_payment_material, header, identifier,
};
use serde_json::{Value, from_value, json};

use crate::{call, headers};

const ID: &str = "pay_0123456789abcdef";

fn offer() -> Value {
    let asset = Assets::built_in().iter().find(|asset| asset.network == Network::BASE_SEPOLIA).unwrap().clone();
    let (network, pay_to, flow) = (asset.network, Address::repeat_byte(0xab), Flow::Authorization);
    Offer { network, asset: asset.address, pay_to, amount_units: 1100, max_timeout_seconds: 60, flow }.to_json(&asset)
}

fn payment() -> Value {
    let authorization = Authorization {
        from: Address::repeat_byte(1),
        to: Address::repeat_byte(0xab),
        value: U256::from(1100),
        valid_after: U256::ZERO,
        valid_before: U256::MAX,
        nonce: B256::repeat_byte(2),
    };
    Payment::write(&offer(), None, Some(&identifier::advertisement(false)), &authorization, &[7; 65], ID)
}

fn changed(mut value: Value, pointer: &str, to: Value) -> Value {
    let (parent, key) = pointer.rsplit_once('/').unwrap();
    value.pointer_mut(parent).unwrap()[key] = to;
    value
}

#[test]
fn an_offer_is_read_only_when_all_of_it_is_implemented() {
    assert_eq!(Offer::read(&offer()).unwrap().amount_units, 1100);
    assert_eq!(Offer::read(&changed(offer(), "/extra", Value::Null)).unwrap().flow, Flow::Authorization);
    assert_eq!(Offer::read(&changed(offer(), "/extra/paymentFlow", json!("upfront"))).unwrap().flow, Flow::Upfront);
    let cases = [
        ("/scheme", json!("upto")),
        ("/network", json!("solana:mainnet")),
        ("/extra/paymentFlow", json!("escrow")),
        ("/extra/assetTransferMethod", json!("permit2")),
        ("/extra/splits", json!([{ "bps": 100 }])),
        ("/amount", json!(1100)),
        ("/amount", json!(U256::MAX.to_string())),
        ("/payTo", json!("merchant")),
        ("/maxTimeoutSeconds", json!(-1)),
    ];
    for (pointer, to) in cases {
        let reason = Offer::read(&changed(offer(), pointer, to)).unwrap_err().to_string();
        assert!(reason.contains(pointer.rsplit('/').next().unwrap()), "{reason}");
    }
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
fn a_written_payment_echoes_the_seller_and_reads_back() {
    let read = Payment::read(payment()).unwrap();
    assert_eq!(read.json["accepted"], offer());
    assert_eq!(read.json["payload"]["authorization"]["value"], "1100");
    assert_eq!((read.id.as_deref(), read.authorization.valid_before), (Some(ID), U256::MAX));
    assert_eq!(read.accepted.pay_to(), Some(Address::repeat_byte(0xab)));
}

#[test]
fn a_payment_of_the_wrong_shape_names_the_member() {
    let too_large = "115792089237316195423570985008687907853269984665640564039457584007913129639936";
    let numbers = [
        json!(1100),
        json!("-1"),
        json!("+1"),
        json!("1.0"),
        json!("0x44c"),
        json!("1_1"),
        json!(""),
        json!(too_large),
    ];
    let mut cases = numbers.map(|number| ("/payload/authorization/value", number)).to_vec();
    cases.extend([
        ("/payload/authorization/nonce", json!("0x02")),
        ("/payload/authorization/from", json!("01".repeat(20))),
        ("/payload/authorization", json!([])),
        ("/payload/signature", json!("0x123")),
        ("/accepted/amount", json!("1e3")),
        ("/extensions/payment-identifier/info/id", json!("short")),
    ]);
    for (pointer, to) in cases {
        let refused = Payment::read(changed(payment(), pointer, to.clone())).err();
        let member = pointer.rsplit('/').next().unwrap();
        assert!(matches!(&refused, Some(PaymentError::Malformed(why)) if why.contains(member)), "{to}: {refused:?}");
    }
    assert_eq!(Payment::read(json!({"x402Version": 1})).err(), Some(PaymentError::UnsupportedVersion));
}

#[test]
fn a_payment_comes_in_either_carrier_and_two_must_be_alike() {
    let in_meta = |payment: Value| call(&json!({"name": "t", "_meta": {"x402/payment": payment}}).to_string());
    let in_header = headers(&[("payment-signature", header::encode(&payment()).to_str().unwrap())]);
    let (bare, none) = (call(r#"{"name":"t"}"#), headers(&[]));
    for (headers, message) in [(&in_header, &bare), (&none, &in_meta(payment())), (&in_header, &in_meta(payment()))] {
        assert_eq!(Payment::carried(headers, message).unwrap().unwrap().json, payment());
        assert!(has_payment_material(headers, message));
    }
    let other = in_meta(changed(payment(), "/accepted/amount", json!("1")));
    assert!(matches!(Payment::carried(&in_header, &other), Err(PaymentError::Malformed(_))));
    assert!(Payment::carried(&none, &bare).unwrap().is_none() && !has_payment_material(&none, &bare));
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

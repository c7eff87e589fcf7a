use alloy_primitives::{Address, B256, U256};
use bursar_money::{Assets, Network};
use bursar_scheme::eip3009::Transfer;
use bursar_scheme::{Authorization, Flow, Instrument, Offer, PaymentPayload};
use bursar_wire::x402::{Envelope, PaymentError, identifier};
use serde_json::{Value, json};

use crate::changed;

const ID: &str = "pay_0123456789abcdef";

fn offer() -> Value {
    let asset = Assets::built_in().iter().find(|asset| asset.network == Network::BASE_SEPOLIA).unwrap().clone();
    let (network, pay_to, flow) = (asset.network, Address::repeat_byte(0xab), Flow::Authorization);
    Offer {
        instrument: Instrument::Eip3009,
        network,
        asset: asset.address,
        pay_to,
        amount_units: 1100,
        max_timeout_seconds: 60,
        flow,
    }
    .to_json(&asset)
}

fn payment() -> Value {
    let authorization = Transfer {
        from: Address::repeat_byte(1),
        to: Address::repeat_byte(0xab),
        value: U256::from(1100),
        valid_after: U256::ZERO,
        valid_before: U256::MAX,
        nonce: B256::repeat_byte(2),
    };
    let payload = Authorization::Eip3009(authorization).payload(&[7; 65]);
    json!(Envelope::write(&offer(), None, Some(&identifier::advertisement(false)), payload, ID))
}

#[test]
fn an_offer_is_read_only_when_all_of_it_is_implemented() {
    assert_eq!(Offer::read(&offer()).unwrap().amount_units, 1100);
    assert_eq!(Offer::read(&changed(offer(), "/extra", Value::Null)).unwrap().flow, Flow::Authorization);
    assert_eq!(Offer::read(&changed(offer(), "/extra/paymentFlow", json!("upfront"))).unwrap().flow, Flow::Upfront);
    let cases = [
        ("/scheme", json!("batch-settlement")),
        ("/network", json!("solana:mainnet")),
        ("/extra/paymentFlow", json!("escrow")),
        ("/extra/assetTransferMethod", json!("erc7710")),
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
fn a_written_payment_echoes_the_seller_and_reads_back() {
    let read = PaymentPayload::read(payment()).unwrap();
    assert_eq!(read.json["accepted"], offer());
    assert_eq!(read.json["payload"]["authorization"]["value"], "1100");
    assert_eq!((read.id.as_deref(), read.authorization.valid_before()), (Some(ID), u64::MAX));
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
        let refused = PaymentPayload::read(changed(payment(), pointer, to.clone())).err();
        let member = pointer.rsplit('/').next().unwrap();
        assert!(matches!(&refused, Some(PaymentError::Malformed(why)) if why.contains(member)), "{to}: {refused:?}");
    }
    assert_eq!(PaymentPayload::read(json!({"x402Version": 1})).err(), Some(PaymentError::UnsupportedVersion));
}

use alloy_primitives::{Address, U256};
use bursar_money::{Asset, Assets};
use bursar_scheme::permit2::{Proxy, SettleCall};
use bursar_scheme::{Authorization, Instrument, Offer, PaymentPayload, Redemption};
use serde_json::{Value, json};

use crate::changed;

/// A payment that `@x402/evm` 2.29 made with a throwaway key.
fn official(scheme: &str) -> Value {
    serde_json::from_str::<Value>(include_str!("permit2.json")).unwrap()[scheme].take()
}

fn read(scheme: &str) -> (PaymentPayload, Offer, Asset) {
    let payment = PaymentPayload::read(official(scheme)).unwrap();
    let offer = Offer::read(&payment.json["accepted"]).unwrap();
    let asset = Assets::built_in().find(offer.network, offer.asset).unwrap().clone();
    (payment, offer, asset)
}

#[test]
fn the_official_clients_payments_verify_and_are_written_back_as_they_came() {
    for scheme in ["exact", "upto"] {
        let (PaymentPayload { authorization, signature, json, .. }, offer, asset) = read(scheme);
        assert_eq!(authorization.signer(&asset, &signature), Ok(authorization.payer()));
        assert_eq!((offer.instrument, offer.instrument.scheme()), (authorization.instrument(), scheme));
        assert_eq!(offer.to_json(&asset), json["accepted"]);

        let obligation = offer.obligation(authorization.payer(), authorization.valid_before(), authorization.nonce());
        assert_eq!(authorization.obligation(offer.network, Address::ZERO), obligation);
        assert_eq!(json!(Authorization::of(&obligation).payload(&signature)), json["payload"]);
    }
}

#[test]
fn a_permit_can_be_used_at_its_deadline_and_not_a_second_later() {
    let (payment, ..) = read("upto");
    let deadline = (payment.authorization.valid_before() - 1).to_string();
    assert_eq!(payment.json["payload"]["permit2Authorization"]["deadline"], deadline);
}

#[test]
fn only_upto_can_take_less_and_nothing_can_take_more() {
    for (scheme, can_take_less) in [("exact", false), ("upto", true)] {
        let (payment, offer, _) = read(scheme);
        let (obligation, most) = (payment.authorization.obligation(offer.network, offer.asset), offer.amount_units);
        assert_eq!([most - 1, most, most + 1].map(|units| obligation.can_take(units)), [can_take_less, true, false]);
    }
}

#[test]
fn an_offer_with_an_unknown_spender_or_no_facilitator_is_not_understood() {
    let offer = || official("upto")["accepted"].take();
    for (pointer, to) in [
        ("/extra/spender", json!(Address::repeat_byte(9))),
        ("/extra/spender", json!(Proxy::EXACT)),
        ("/extra/facilitatorAddress", Value::Null),
        ("/extra/facilitatorAddress", json!(Address::ZERO)),
        ("/extra/assetTransferMethod", json!("eip3009")),
        ("/extra/paymentFlow", json!("upfront")),
    ] {
        let reason = Offer::read(&changed(offer(), pointer, to)).unwrap_err().to_string();
        assert!(reason.contains(pointer.rsplit('/').next().unwrap()), "{reason}");
    }
    assert!(Offer::read(&changed(offer(), "/extra/spender", json!(Proxy::UPTO))).is_ok());
}

#[test]
fn a_payment_that_could_be_read_in_two_ways_or_names_another_spender_is_refused() {
    let transfer = json!({ "from": Address::ZERO, "to": Address::ZERO, "value": "1", "validAfter": "0",
                           "validBefore": "1", "nonce": alloy_primitives::B256::ZERO });
    for (pointer, to, word) in [
        ("/payload/authorization", transfer, "either"),
        ("/payload/permit2Authorization/spender", json!(Address::repeat_byte(9)), "spender"),
        ("/payload/permit2Authorization/spender", json!(Proxy::EXACT), "facilitator"),
        ("/payload/permit2Authorization/witness/facilitator", Value::Null, "facilitator"),
        ("/payload/permit2Authorization/permitted", json!([Address::ZERO, "1"]), "object"),
        ("/payload/permit2Authorization/nonce", json!("0x1"), "nonce"),
    ] {
        let refusal = PaymentPayload::read(changed(official("upto"), pointer, to)).err().unwrap().to_string();
        assert!(refusal.contains(word), "{pointer}: {refusal}");
    }
}

#[test]
fn a_settlement_is_read_back_from_its_calldata_even_with_a_suffix() {
    for (scheme, selector) in [("exact", [0x13, 0xcd, 0x3b, 0x53]), ("upto", [0xff, 0x11, 0xe7, 0xb4])] {
        let (PaymentPayload { authorization, signature, .. }, offer, _) = read(scheme);
        let units = if offer.instrument == Instrument::Permit2(Proxy::Exact) { offer.amount_units } else { 400 };
        let Redemption { callee, calldata } = authorization.redemption(offer.asset, units, signature, true);
        assert_eq!((calldata[..4].to_vec(), Some(callee)), (selector.to_vec(), offer.instrument.spender()));

        let call = SettleCall::decode(callee, &[&calldata[..], b"builder code"].concat()).unwrap();
        assert_eq!((Authorization::Permit2(call.permit), call.units), (authorization, U256::from(units)));
        assert_eq!(SettleCall::decode(Address::repeat_byte(9), &calldata), None);
    }
}

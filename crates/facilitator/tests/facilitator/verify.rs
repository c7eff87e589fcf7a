//! What is refused, by both endpoints alike, and at no cost.

use alloy_primitives::{Signature, U256};
use bursar_money::Address;
use bursar_testkit::wallet::{Signed, Transfer, Wallet};
use serde_json::{Value, json};

use crate::world::{FUNDS, NO_WAIT, World, request};

#[tokio::test]
async fn a_good_payment_verifies_and_nothing_moves() {
    let world = World::new().await;
    let verdict = world.start("").await.verify(&world.sign(5)).await;
    assert_eq!(verdict, json!({"isValid": true, "payer": world.payer.address().to_string()}));
    assert_eq!((world.earned(), world.journal().await.len()), (0, 0));
}

#[tokio::test]
async fn each_fault_has_its_reason_and_costs_no_gas() {
    let world = World::new().await;
    let facilitator = world.start("").await;
    let (good, now, other) = (world.sign(5), world.devnet.time(), Address::repeat_byte(0x22));
    let with = |path: &str, value: Value| {
        let mut body = request(&good);
        *body.pointer_mut(path).unwrap() = value;
        body
    };
    let signing = |transfer| request(&world.payer.sign(transfer));
    let signature = |bytes: &[u8]| request(&Signed { signature: bytes.to_vec().into(), ..good.clone() });
    let low = Signature::from_raw(&good.signature).unwrap();
    let high = Signature::new(low.r(), U256::from_be_bytes(secp256k1::constants::CURVE_ORDER) - low.s(), !low.v());
    let (used, cancelled) = (world.sign(1), world.sign(2));
    world.devnet.call_token(world.payer.address(), used.calldata()).unwrap();
    world.devnet.call_token(world.payer.address(), world.payer.cancellation(&cancelled.transfer)).unwrap();

    let cases = [
        (with("/x402Version", json!(1)), "invalid_x402_version"),
        (with("/paymentPayload/x402Version", json!(1)), "invalid_x402_version"),
        (with("/paymentRequirements/scheme", json!("batch-settlement")), "unsupported_scheme"),
        (with("/paymentRequirements/scheme", json!("upto")), "invalid_payment_requirements"),
        (with("/paymentPayload/accepted/scheme", json!("upto")), "unsupported_scheme"),
        (with("/paymentRequirements/extra", json!({"assetTransferMethod": "permit2"})), "unsupported_scheme"),
        (with("/paymentRequirements/network", json!("eip155:8453")), "invalid_network"),
        (with("/paymentPayload/accepted/network", json!("eip155:8453")), "invalid_network"),
        (with("/paymentRequirements/asset", json!(other)), "invalid_payment_requirements"),
        (with("/paymentPayload/accepted/asset", json!(other)), "invalid_payment_requirements"),
        (with("/paymentRequirements/extra/name", json!("USD Coin")), "invalid_payment_requirements"),
        (with("/paymentRequirements/amount", json!("-5")), "invalid_payment_requirements"),
        (signing(Transfer { to: other, ..world.transfer(5) }), "invalid_payment_requirements"),
        (signing(world.transfer(0)), "invalid_payment_requirements"),
        (
            with("/paymentPayload/payload/authorization/to", json!(other)),
            "invalid_exact_evm_payload_recipient_mismatch",
        ),
        (with("/paymentRequirements/amount", json!("4")), "invalid_exact_evm_payload_authorization_value_mismatch"),
        (with("/paymentRequirements/amount", json!("6")), "invalid_exact_evm_payload_authorization_value_mismatch"),
        (
            signing(Transfer { valid_after: now + 500, ..world.transfer(5) }),
            "invalid_exact_evm_payload_authorization_valid_after",
        ),
        (
            signing(Transfer { valid_before: now + 1, ..world.transfer(5) }),
            "invalid_exact_evm_payload_authorization_valid_before",
        ),
        (request(&Wallet::random().sign(world.transfer(5))), "invalid_exact_evm_payload_signature"),
        (signature(&high.as_bytes()), "invalid_exact_evm_payload_signature"),
        (signature(&[1; 200]), "invalid_exact_evm_payload_signature"),
        (signature(&[0x64, 0x92].repeat(16)), "invalid_exact_evm_payload_signature"),
        (request(&used), "invalid_exact_evm_nonce_already_used"),
        (request(&cancelled), "invalid_exact_evm_nonce_already_used"),
        (signing(world.transfer(FUNDS)), "insufficient_funds"),
    ];
    for (body, reason) in cases {
        let (status, verdict) = facilitator.post("/verify", &body).await;
        assert_eq!(
            (status, &verdict["isValid"], &verdict["invalidReason"]),
            (200, &json!(false), &json!(reason)),
            "{body}"
        );
        let (status, answer) = facilitator.post("/settle", &body).await;
        assert_eq!(
            (status, &answer["errorReason"], &answer["transaction"]),
            (200, &json!(reason), &json!("")),
            "{body}"
        );
    }
    assert_eq!((world.earned(), world.mined().await, world.journal().await.len()), (1, 0, 0));
}

#[tokio::test]
async fn an_unreadable_body_is_a_400_in_the_endpoints_own_shape() {
    let world = World::new().await;
    let facilitator = world.start("").await;
    let good = request(&world.sign(5)).to_string();
    let bodies = [
        String::new(),
        "[2, {}, {}]".into(),
        "{}".into(),
        "[".repeat(10_000),
        good.replacen('{', r#"{"x402Version":2,"#, 1),
        good.replace(r#""value":"5""#, r#""value":5"#),
        good.replace(r#""value":"5""#, &format!(r#""value":"{}""#, "9".repeat(80))),
        format!("{good}{}", " ".repeat(257 << 10)),
    ];
    for body in bodies {
        let (status, verdict) = facilitator.post("/verify", &body).await;
        assert_eq!((status, &verdict["invalidReason"]), (400, &json!("invalid_payload")));
        let (status, answer) = facilitator.post("/settle", &body).await;
        assert_eq!((status, &answer["success"], &answer["transaction"]), (400, &json!(false), &json!("")));
    }
    assert_eq!(world.earned(), 0);
}

#[tokio::test]
async fn a_payment_that_the_token_refuses_for_its_own_reasons_is_not_sent() {
    let world = World::new().await;
    let facilitator = world.start("").await;
    world.provider.intercept(|call| {
        let error = json!({"code": 3, "message": "execution reverted: Pausable: paused"});
        (call["method"] == "eth_estimateGas").then(|| Ok(json!({"id": call["id"], "error": error})))
    });

    let answer = facilitator.settle(&world.sign(5)).await;
    assert_eq!(answer["errorReason"], "invalid_exact_evm_transaction_simulation_failed");
    assert!(answer["errorMessage"].as_str().unwrap().contains("paused"));
    assert!(world.journal().await.is_empty());
}

#[tokio::test]
async fn payments_on_their_way_count_as_made() {
    let world = World::new().await;
    let facilitator = world.start(NO_WAIT).await;
    world.devnet.pause();
    let first = world.sign(FUNDS - 1);
    facilitator.submit(&first).await;

    assert_eq!(facilitator.verify(&first).await["invalidReason"], "invalid_exact_evm_nonce_already_used");
    assert_eq!(facilitator.verify(&world.sign(2)).await["invalidReason"], "insufficient_funds");
    assert_eq!(facilitator.verify(&world.sign(1)).await["isValid"], true);
}

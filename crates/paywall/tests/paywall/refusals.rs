//! Every check on a payment: its code, its status, its place in the order, and that it moves no money.

use alloy_primitives::{Address, U256, uint};
use bursar_testkit::mcp::Script;
use bursar_testkit::wallet::{Signed, Transfer, Wallet};
use http::StatusCode;
use serde_json::{Value, json};

use crate::reply::{MCP, call, identified};
use crate::world::{PRICE, SECRET, World, closed_port, report};

const STRANGER: Address = Address::repeat_byte(0x22);

/// Each fault in turn is added to all those after it, so each refusal shows that it comes before the rest.
#[tokio::test]
async fn each_fault_has_its_code_and_precedes_those_below_it() {
    let world = World::new().await;
    let paywall = world.start().await;
    let mut payment = world.payment(&paywall, &report()).await;
    let at = |seconds: i64| json!(world.now().saturating_add_signed(seconds).to_string());
    let faults = [
        ("UNSUPPORTED_VERSION", 402, "/x402Version", json!(1)),
        ("MALFORMED", 400, "/accepted/amount", json!("-1")),
        ("UNSUPPORTED_SCHEME", 402, "/accepted/scheme", json!("upto")),
        ("WRONG_NETWORK", 402, "/accepted/network", json!("eip155:8453")),
        ("WRONG_ASSET", 402, "/accepted/asset", json!(STRANGER)),
        ("WRONG_PAYEE", 402, "/payload/authorization/to", json!(STRANGER)),
        ("AMOUNT_MISMATCH", 402, "/payload/authorization/value", json!("19999")),
        ("NOT_YET_VALID", 402, "/payload/authorization/validAfter", at(600)),
        ("EXPIRED", 402, "/payload/authorization/validBefore", at(0)),
        ("INSUFFICIENT_SETTLEMENT_TIME", 402, "/payload/authorization/validBefore", at(19)),
        ("TIMEOUT_MISMATCH", 402, "/accepted/maxTimeoutSeconds", json!(3600)),
        ("TIMEOUT_TOO_LONG", 402, "/payload/authorization/validBefore", at(3600)),
        ("BAD_SIGNATURE", 402, "/payload/authorization/from", json!(STRANGER)),
    ];
    for (code, status, field, value) in faults.into_iter().rev() {
        *payment.pointer_mut(field).unwrap() = value;

        let http = paywall.send(&report().paying(&payment)).await;
        assert_eq!(http.refusal(), (status, code), "{http:?}");
        let terms = http.decoded("payment-required");
        assert_eq!(terms.is_some_and(|terms| terms["error"].as_str().unwrap().starts_with(code)), status == 402);

        let mcp = paywall.send(&report().at(MCP).paying(&payment)).await;
        assert_eq!((mcp.refusal(), &mcp.result()["isError"]), ((200, code), &json!(true)));
        assert_eq!(mcp.result()["_meta"]["bursar/refusal"]["code"], code);
        assert_eq!(mcp.result()["structuredContent"]["accepts"].is_array(), status == 402);
        assert!(paywall.host.metrics.encode().contains(&format!("role=\"paywall\",code=\"{code}\"}} 2")), "{code}");
    }
    assert_eq!(world.runs_and_takings(), (0, 0));
    assert_eq!((world.sales().await.len(), world.facilitator.verifications().len()), (0, 0));
}

#[tokio::test]
async fn a_single_wrong_field_is_named() {
    let world = World::new().await;
    let paywall = world.start().await;
    let good = world.payment(&paywall, &report()).await;
    let value = "/payload/authorization/value";
    let mut cases = vec![
        ("WRONG_PAYEE", "/accepted/payTo", json!(STRANGER)),
        ("AMOUNT_MISMATCH", "/accepted/amount", json!("20001")),
        ("AMOUNT_MISMATCH", value, json!("20001")),
        ("AMOUNT_MISMATCH", value, json!((U256::from(PRICE) + (U256::ONE << 128usize)).to_string())),
        ("TIMEOUT_TOO_LONG", "/payload/authorization/validBefore", json!(U256::MAX.to_string())),
        ("NOT_YET_VALID", "/payload/authorization/validAfter", json!(U256::MAX.to_string())),
        ("WRONG_NETWORK", "/accepted/network", json!("solana:mainnet")),
        ("UNSUPPORTED_SCHEME", "/accepted/extra", json!({ "assetTransferMethod": "permit2" })),
        ("MALFORMED", "/payload/authorization/nonce", json!("0x01")),
        ("MALFORMED", "/payload/signature", json!("not hex")),
        ("MALFORMED", "/payload", json!({})),
        ("MALFORMED", "", json!([])),
    ];
    let numbers = [json!(20_000), json!("0x4e20"), json!("2e4"), json!(""), json!("9".repeat(78)), Value::Null];
    cases.extend(numbers.map(|number| ("MALFORMED", value, number)));
    for (code, field, wrong) in cases {
        let mut payment = good.clone();
        *payment.pointer_mut(field).unwrap() = wrong.clone();
        assert_eq!(paywall.send(&report().paying(&payment)).await.refusal().1, code, "{field} = {wrong}");
    }
    let other = world.payment(&paywall, &report()).await;
    for malformed in [
        report().header("payment-signature", "not base64!"),
        report().in_header(&good).meta("x402/payment", other),
        report().paying(&identified(good.clone(), "has spaces")),
    ] {
        assert_eq!(paywall.send(&malformed).await.refusal(), (400, "MALFORMED"));
    }
    assert_eq!(world.runs_and_takings(), (0, 0));
    assert_eq!(paywall.send(&report().paying(&good)).await.bought(), SECRET);
}

#[tokio::test]
async fn a_payment_for_a_small_text_does_not_buy_a_large_one() {
    let world = World::new().await;
    let paywall = world.start().await;
    let text = |text: String| call("text.wordfreq", json!({ "text": text }));
    let payment = world.payment(&paywall, &text("hello".into())).await;
    paywall.send(&text("hello".into()).paying(&payment)).await.bought();

    let large = paywall.send(&text("x".repeat(40_000)).paying(&payment)).await;
    assert_eq!(large.refusal(), (402, "AMOUNT_MISMATCH"));
    assert_eq!(large.decoded("payment-required").unwrap()["accepts"][0]["amount"], "5000");
    world.skip(100);
    assert_eq!(paywall.send(&text("other".into()).paying(&payment)).await.refusal(), (409, "REPLAY"));
    assert_eq!(world.runs_and_takings(), (1, 1100));
}

#[tokio::test]
async fn a_forged_or_malleated_signature_claims_nothing() {
    const ORDER: U256 = uint!(0xFFFFFFFFFFFFFFFFFFFFFFFFFFFFFFFEBAAEDCE6AF48A03BBFD25E8CD0364141_U256);
    let world = World::new().await;
    let paywall = world.start().await;
    let terms = paywall.terms(&report()).await;
    let signed = world.payer.sign(world.transfer(&terms));
    let (r, s, v) = (&signed.signature[..32], U256::from_be_slice(&signed.signature[32..64]), signed.signature[64]);
    let high_s = [r, &(ORDER - s).to_be_bytes::<32>(), &[55 - v]].concat().into();
    let mut other_domain = signed.transfer.clone();
    other_domain.asset.name = "USD Coin".into();

    for wrong in [
        Wallet::random().sign(signed.transfer.clone()),
        Signed { signature: high_s, ..signed.clone() },
        Signed { signature: r.to_vec().into(), ..signed.clone() },
        world.payer.sign(other_domain),
    ] {
        assert_eq!(paywall.send(&report().paying(&wrong.payment(&terms))).await.refusal(), (402, "BAD_SIGNATURE"));
    }
    assert_eq!(paywall.send(&report().paying(&signed.payment(&terms))).await.bought(), SECRET);
    assert_eq!(world.runs_and_takings(), (1, PRICE));
}

#[tokio::test]
async fn what_verify_refuses_never_runs_and_may_be_tried_again() {
    let world = World::new().await;
    let paywall = world.start().await;
    let (terms, poor) = (paywall.terms(&report()).await, Wallet::random());
    let paid = report().paying(&poor.pay(&terms));
    let reply = paywall.send(&paid).await;
    assert!(reply.refusal() == (402, "PAYMENT_REJECTED") && reply.text.contains("exceeds balance"), "{reply:?}");

    world.devnet.fund(poor.address(), PRICE);
    let no = |reason: &str| json!({ "isValid": false, "invalidReason": reason });
    for (status, answer, refusal) in [
        (400, no("the payer is sanctioned"), (402, "PAYMENT_REJECTED")),
        (500, no("invalid_exact_evm_nonce_already_used"), (409, "REPLAY")),
        (500, no("unexpected_verify_error"), (503, "UNAVAILABLE")),
        (500, json!({ "isValid": true }), (503, "UNAVAILABLE")),
        (200, json!({}), (503, "UNAVAILABLE")),
    ] {
        world.facilitator.verifies(Some((StatusCode::from_u16(status).unwrap(), answer)));
        assert_eq!(paywall.send(&paid).await.refusal(), refusal);
    }
    assert_eq!(world.runs_and_takings(), (0, 0));

    world.facilitator.verifies(None);
    assert_eq!(paywall.send(&paid).await.bought(), SECRET);
    assert_eq!(world.runs_and_takings(), (1, PRICE));
}

#[tokio::test]
async fn an_authorization_already_used_on_chain_buys_nothing() {
    let world = World::new().await;
    let paywall = world.start().await;
    let terms = paywall.terms(&report()).await;
    let signed = world.payer.sign(Transfer { valid_after: world.now() - 600, ..world.transfer(&terms) });
    world.devnet.call_token(world.payer.address(), signed.calldata()).unwrap();

    assert_eq!(paywall.send(&report().paying(&signed.payment(&terms))).await.refusal(), (409, "REPLAY"));
    assert_eq!(world.mcp.runs(), 0);
}

#[tokio::test]
async fn with_the_facilitator_or_upstream_down_nothing_is_charged_and_the_payment_stays_good() {
    let mut world = World::new().await;
    world.mcp.tool("echo", Script::echo()).tool("text.wordfreq", Script::echo());
    let (working, (_port, nowhere)) = (world.start().await, closed_port());
    for (sold, peer) in (0..).zip(["facilitator", "upstream"]) {
        let url = std::mem::replace(&mut world.config[peer]["url"], json!(nowhere));
        let broken = world.start().await;
        let problems = world.settings().unwrap().check_online(&broken.host).await;
        assert_eq!(problems.iter().map(|problem| &problem.path).collect::<Vec<_>>(), [&format!("{peer}.url")]);
        world.config[peer]["url"] = url;
        let paid = report().paying(&world.payment(&broken, &report()).await);

        broken.send(&paid).await.assert_waits("UNAVAILABLE");
        assert_eq!(world.runs_and_takings(), (sold, sold as u128 * PRICE));
        assert_eq!(working.send(&paid).await.bought(), SECRET);
    }
    assert!(world.settings().unwrap().check_online(&working.host).await.is_empty());
}

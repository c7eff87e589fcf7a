//! Payments and facilitators' answers as other implementations really write them.

use std::time::Duration;

use axum::Json;
use axum::routing::post;
use base64::prelude::{BASE64_STANDARD_NO_PAD, BASE64_URL_SAFE, Engine};
use bursar_chain::B256;
use bursar_testkit::mcp::Script;
use bursar_testkit::wallet::{Signed, Transfer};
use http::StatusCode;
use serde_json::{Value, json};

use crate::reply::MCP;
use crate::world::{PAYEE, PRICE, SECRET, World, report, serve};

#[tokio::test]
async fn a_payment_may_be_unpadded_and_hold_utf_8_nulls_unknown_fields_and_lower_case() {
    let world = World::new().await;
    let paywall = world.start().await;
    for padding in 0..3 {
        let mut payment = world.payment(&paywall, &report()).await;
        (payment["resource"], payment["extensions"], payment["accepted"]["extra"]) = Default::default();
        // In Base64 these give `+` and `/`, wherever they start.
        payment["note"] = json!(format!("größe 語 ~~~ ???{}", " ".repeat(padding)));
        payment["accepted"]["asset"] = json!(bursar_devnet::TOKEN.to_string().to_lowercase());
        let send = async |text: String| paywall.send(&report().header("payment-signature", text)).await;

        assert_eq!(send(BASE64_URL_SAFE.encode(payment.to_string())).await.refusal(), (400, "MALFORMED"));
        assert_eq!(send(BASE64_STANDARD_NO_PAD.encode(payment.to_string())).await.bought(), SECRET);
    }
    assert_eq!(world.runs_and_takings(), (3, 3 * PRICE));
}

#[tokio::test]
async fn an_older_clients_window_may_open_ten_minutes_ago_and_last_an_hour_if_max_validity_allows() {
    let mut world = World::new().await;
    let paywall = world.start().await;
    let terms = paywall.terms(&report()).await;
    let window = |seconds| {
        let (valid_after, valid_before) = (world.now() - 600, world.now() + seconds);
        let transfer = Transfer { valid_after, valid_before, ..world.transfer(&terms) };
        report().paying(&world.payer.sign(transfer).payment(&terms))
    };
    let (minute, hour) = (window(60), window(3600));
    assert_eq!(paywall.send(&minute).await.bought(), SECRET);
    assert_eq!(paywall.send(&hour).await.refusal(), (402, "TIMEOUT_TOO_LONG"));

    world.config["maxValidity"] = json!("1h");
    paywall.paywall.reload(world.settings().unwrap());
    assert_eq!(paywall.send(&hour).await.bought(), SECRET);
    assert_eq!(world.runs_and_takings(), (2, 2 * PRICE));
}

#[tokio::test]
async fn a_flow_method_or_split_that_is_not_implemented_is_refused_and_a_buyer_cannot_choose_the_flow() {
    let world = World::new().await;
    let paywall = world.start().await;
    let mut payment = world.payment(&paywall, &report()).await;
    for extra in [
        json!({ "paymentFlow": "escrow" }),
        json!({ "assetTransferMethod": "permit2" }),
        json!({ "splits": [{ "payTo": PAYEE, "amount": "1" }] }),
    ] {
        payment["accepted"]["extra"] = extra;
        assert_eq!(paywall.send(&report().paying(&payment)).await.refusal(), (402, "UNSUPPORTED_SCHEME"));
    }
    payment["accepted"]["extra"] = json!({ "paymentFlow": "upfront", "assetTransferMethod": "eip3009" });
    world.mcp.tool("report", Script::tool_error("no such topic"));
    assert_eq!(paywall.send(&report().paying(&payment)).await.result()["content"][0]["text"], "no such topic");
    assert_eq!(world.runs_and_takings(), (1, 0));
}

#[tokio::test]
async fn what_a_facilitator_says_of_extensions_never_reaches_the_buyer() {
    let mut world = World::new().await;
    let private = json!({ "bazaar": { "status": "between us" } });
    let yes = json!({
        "isValid": true, "invalidReason": null, "success": true, "errorReason": null, "payer": null,
        "transaction": B256::repeat_byte(7), "network": "eip155:84532", "extensions": private,
    });
    let answer = post(([("extension-responses", "between us")], Json(yes)));
    world.config["facilitator"]["url"] = json!(serve(axum::Router::new().route("/{any}", answer)).await);

    let reply = world.buy(&world.start().await, &report().at(MCP)).await;

    assert_eq!(reply.bought(), SECRET);
    let settlement = reply.decoded("payment-response").unwrap();
    assert!(!format!("{reply:?} {settlement}").contains("between us"), "{reply:?}");
}

#[tokio::test]
async fn an_erc_6492_signature_reaches_the_facilitator_before_its_wallet_exists() {
    let world = World::new().await;
    let paywall = world.start().await;
    let terms = paywall.terms(&report()).await;
    let signed = world.payer.sign(Transfer { from: [0x55; 20].into(), ..world.transfer(&terms) });
    let wrapped = [&[0; 96], &signed.signature[..], &[0x64, 0x92].repeat(16)].concat();
    let payment = Signed { signature: wrapped.into(), ..signed }.payment(&terms);
    let no = json!({ "isValid": false, "invalidReason": "eip6492_factory_not_allowed" });
    world.facilitator.verifies(Some((StatusCode::OK, no)));

    let reply = paywall.send(&report().paying(&payment)).await;

    assert!(reply.refusal() == (402, "PAYMENT_REJECTED") && reply.text.contains("eip6492"), "{reply:?}");
    assert_eq!(world.facilitator.verifications()[0].1["paymentPayload"]["payload"], payment["payload"]);
    assert_eq!((world.runs_and_takings(), world.sales().await.len()), ((0, 0), 0));
}

#[tokio::test]
async fn a_paid_call_may_take_as_long_as_its_authorization_allows() {
    let mut world = World::new().await;
    (world.config["maxTimeoutSeconds"], world.config["lease"]) = (json!(3600), json!("2h"));
    world.config["limits"] = json!({ "requestTimeout": "1s" });
    world.mcp.tool("report", Script::text(SECRET).delay(Duration::from_secs(2))).hold();
    let paywall = world.start().await;
    let call = paywall.begin(&report().paying(&world.payer.pay(&paywall.terms(&report()).await)));
    world.mcp.wait_for_runs(1).await;

    world.skip(3300);
    world.mcp.release();

    assert_eq!(call.await.unwrap().bought(), SECRET);
    assert_eq!(world.runs_and_takings(), (1, PRICE));
}

#[tokio::test]
async fn a_refusal_with_no_terms_has_an_error_code_outside_the_range_that_mcp_reserves() {
    let paywall = World::new().await.start().await;
    let reply = paywall.send(&report().paying(&json!({ "x402Version": 2 }))).await;
    let error: &Value = &reply.messages[0]["error"];
    assert_eq!((&error["code"], &error["data"]["code"]), (&json!(400), &json!("MALFORMED")));
}

//! Buying by `upto`, and by `exact` over Permit2.

use alloy_primitives::{Address, B256};
use bursar_authority::report::State;
use bursar_devnet::TOKEN;
use bursar_receipt::Outcome;
use bursar_scheme::{PaymentPayload, Redemption};
use serde_json::{Value, json};

use crate::routes::{charge, routed};
use crate::vendor::{GOODS, Vendor, text_result};
use crate::world::{FUNDS, PRICE, World, overlaid};

const FACILITATOR: Address = Address::repeat_byte(0xfa);

fn upto(units: u128) -> Value {
    let extra = json!({ "assetTransferMethod": "permit2", "facilitatorAddress": FACILITATOR });
    json!({ "scheme": "upto", "amount": units.to_string(), "extra": extra })
}

/// Makes the vendor offer these changes to its usual terms. It answers a permit with `reported`, and settles nothing.
fn meter(vendor: &Vendor, offers: Vec<Value>, reported: Value) {
    vendor.edits_terms(move |terms| {
        let usual = terms["accepts"][0].take();
        terms["accepts"] = offers.iter().map(|changes| overlaid(usual.clone(), changes.clone())).collect();
    });
    vendor.intercepts(move |seen| {
        seen.json["params"]["_meta"]["x402/payment"]["payload"].get("permit2Authorization")?;
        let mut result = text_result(GOODS, false);
        result["_meta"]["x402/payment-response"] = json!({ "success": true, "amount": reported });
        Some(seen.answer(result))
    });
}

fn permits(vendor: &Vendor) -> Vec<PaymentPayload> {
    let payment = |mut seen: crate::vendor::Received| {
        PaymentPayload::read(seen.json["params"]["_meta"]["x402/payment"].take()).ok()
    };
    vendor.seen().into_iter().filter_map(payment).filter(|it| it.authorization.instrument().needs_allowance()).collect()
}

fn settle(world: &World, permit: &PaymentPayload, units: u128) -> Option<B256> {
    let Redemption { callee, calldata } = permit.authorization.redemption(TOKEN, units, permit.signature.clone(), true);
    world.devnet.call(FACILITATOR, callee, calldata)
}

async fn allowing(limit: &str) -> World {
    let world = World::with_budget(json!({ "name": "all", "limit": limit, "window": "total" })).await;
    world.devnet.allow(world.payer.address(), FUNDS);
    world.devnet.fund(FACILITATOR, 0);
    world
}

#[tokio::test]
async fn a_metered_result_says_what_was_charged_and_never_more_than_the_maximum() {
    let world = allowing("$1").await;
    for (reported, shown) in
        [(json!("400"), "400"), (json!("99999999"), "50000"), (json!(7), "50000"), (Value::Null, "50000")]
    {
        meter(&world.acme, vec![upto(50_000)], reported);
        let paid = world.report().send().await.paid();
        assert_eq!((&paid["amount"], &paid["maxAmount"]), (&json!(shown), &json!("50000")));
    }
    settle(&world, &permits(&world.acme)[0], 400).unwrap();
    assert_eq!((world.budget().await, world.spent()), (["0.0004", "0.15", "0.8496"].map(String::from), 400));
}

#[tokio::test]
async fn a_vendor_that_reports_a_small_charge_and_settles_the_maximum_cannot_pass_the_budget() {
    let world = allowing("$0.10").await;
    meter(&world.acme, vec![upto(50_000)], json!("1"));
    for _ in 0..2 {
        world.report().send().await.paid();
    }
    world.report().send().await.refused("BUDGET_EXCEEDED", "");

    permits(&world.acme).iter().for_each(|permit| _ = settle(&world, permit, 50_000).unwrap());

    assert_eq!((world.budget().await, world.spent()), (["0.10", "0.00", "0.00"].map(String::from), 100_000));
    world.report().send().await.refused("BUDGET_EXCEEDED", "");
}

#[tokio::test]
async fn a_vendor_that_reports_no_charge_and_settles_at_the_deadline_cannot_pass_the_budget() {
    let world = allowing("$0.05").await;
    meter(&world.acme, vec![upto(50_000)], json!("0"));
    assert_eq!(world.report().send().await.paid()["amount"], "0");
    let permit = permits(&world.acme).remove(0);
    world.wait_for_outcome(Outcome::Delivered).await;

    // The last block before the settlement is as late as a slow machine allows.
    world.wait(170);
    assert_eq!(world.budget().await, ["0.00", "0.05", "0.00"]);
    world.report().send().await.refused("BUDGET_EXCEEDED", "");
    settle(&world, &permit, 50_000).unwrap();
    world.wait(200);

    assert_eq!((world.budget().await, world.spent()), (["0.05", "0.00", "0.00"].map(String::from), 50_000));
}

#[tokio::test]
async fn exact_over_permit2_is_paid_in_full() {
    let world = allowing("$1").await;
    meter(&world.acme, vec![json!({ "extra": { "assetTransferMethod": "permit2", "name": "Other" } })], Value::Null);
    let paid = world.report().send().await.paid();
    assert_eq!((&paid["amount"], paid.get("maxAmount")), (&json!(PRICE.to_string()), None));
    settle(&world, &permits(&world.acme)[0], PRICE).unwrap();
    assert_eq!((world.states().await, world.spent()), (vec![State::Settled], PRICE));
}

#[tokio::test]
async fn with_no_allowance_another_offer_is_taken_or_the_agent_is_told_what_to_do() {
    let world = World::new().await;
    meter(&world.acme, vec![upto(5000)], Value::Null);
    world.report().send().await.refused("ALLOWANCE_NEEDED", "bursar wallet allow");
    world.assert_nothing_paid().await;

    meter(&world.acme, vec![upto(5000), json!({})], Value::Null);
    assert_eq!(world.report().send().await.paid()["amount"], PRICE.to_string());
    assert_eq!((world.spent(), permits(&world.acme).len()), (PRICE, 0));

    world.devnet.allow(world.payer.address(), 5000);
    assert_eq!(world.report().send().await.paid()["maxAmount"], "5000");
}

#[tokio::test]
async fn a_quote_gives_the_offer_that_the_call_would_take() {
    let world = World::new().await;
    meter(&world.acme, vec![upto(5000), json!({})], Value::Null);
    let quote = async || {
        let asked = json!({ "tool": "acme_report", "arguments": { "day": "monday" } });
        let answer = world.catalogued("bursar_quote").arguments(asked).send().await;
        let quote = &answer.result()["structuredContent"]["quotes"][0];
        json!([quote["payment"]["amount"], quote["permitted"], quote["code"]])
    };
    assert_eq!(world.catalogued("acme_report").send().await.paid()["amount"], PRICE.to_string());
    assert_eq!(quote().await, json!([PRICE.to_string(), true, null]));

    world.devnet.allow(world.payer.address(), FUNDS);
    assert_eq!(world.catalogued("acme_report").send().await.paid()["maxAmount"], "5000");
    assert_eq!(quote().await, json!(["5000", true, null]));
}

#[tokio::test]
async fn on_a_route_a_vendors_other_offer_competes_at_its_own_price() {
    let world = routed(json!({})).await;
    for (exact_price, paid_to) in [(300, "globex"), (150, "acme")] {
        charge(&world, [exact_price, 200, 100]);
        meter(&world.acme, vec![upto(50), json!({})], Value::Null);
        assert_eq!(world.catalogued("search").send().await.paid()["target"], paid_to);
    }
    assert_eq!(world.spent(), 350);
}

#[tokio::test]
async fn the_signers_limit_applies_to_the_maximum() {
    let world = allowing("$1").await;
    meter(&world.acme, vec![upto(100_001)], json!("1"));
    world.report().send().await.refused("SIGNER_LIMIT", "");
    world.assert_nothing_paid().await;
}

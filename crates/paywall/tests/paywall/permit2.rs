//! `exact` over Permit2.

use alloy_primitives::{U256, keccak256};
use bursar_chain::B256;
use bursar_money::Address;
use bursar_paywall::refund::{Action, RefundError, Request};
use bursar_paywall::report::State;
use bursar_scheme::permit2::{self, Proxy};
use bursar_testkit::facilitator::Settle;
use bursar_testkit::wallet::{Transfer, Wallet};
use serde_json::{Value, json};

use crate::reply::{MCP, call};
use crate::world::{FUNDS, PAYEE, PRICE, SECRET, World, eventually, report};

fn offer(asset: &str, method: &str) -> Value {
    json!({ "network": "eip155:84532", "asset": asset, "payTo": PAYEE, "assetTransferMethod": method })
}

async fn world() -> World {
    let mut world = World::new().await;
    world.config["accepts"] = json!([offer("USDC", "permit2")]);
    world.devnet.allow(world.payer.address(), FUNDS);
    world
}

/// The payer calls Permit2's `invalidateUnorderedNonces`.
pub fn invalidate(world: &World, nonce: B256) {
    let (word, mask) = (U256::from_be_bytes(nonce.0) >> 8_usize, U256::ONE << nonce[31]);
    let selector = &keccak256("invalidateUnorderedNonces(uint256,uint256)")[..4];
    let calldata = [selector, &word.to_be_bytes::<32>(), &mask.to_be_bytes::<32>()].concat();
    world.devnet.call(world.payer.address(), permit2::ADDRESS, calldata).unwrap();
}

#[tokio::test]
async fn a_token_that_is_listed_with_both_methods_is_paid_by_either_and_confirmed() {
    let mut world = world().await;
    world.config["accepts"] = json!([offer("USDC", "eip3009"), offer("USDC", "permit2")]);
    let paywall = world.start().await;
    for ask in [report(), call("stream", json!({}))] {
        let accepts = paywall.challenge(&ask).await["accepts"].take();
        assert_eq!(
            (&accepts[1]["scheme"], &accepts[1]["extra"]["assetTransferMethod"]),
            (&json!("exact"), &json!("permit2"))
        );
        for terms in accepts.as_array().unwrap() {
            let payment = world.answer(&json!({ "accepts": [terms] }));
            assert_eq!(paywall.send(&ask.paying(&payment)).await.bought(), SECRET);
        }
    }
    eventually(async || (world.claims_where("confirm_due_ms IS NOT NULL").await == 0).then_some(())).await;
    assert_eq!((world.runs_and_takings(), world.revenue().await), ((4, 4 * PRICE), (4, 4 * PRICE)));
    assert_eq!(world.devnet.allowance(world.payer.address()), FUNDS - 2 * PRICE);
}

#[tokio::test]
async fn a_method_or_a_token_that_is_not_on_offer_runs_nothing() {
    let world = world().await;
    let paywall = world.start().await;
    let terms = paywall.terms(&report()).await;
    let mut by_eip3009 = terms.clone();
    by_eip3009["extra"]["assetTransferMethod"] = json!("eip3009");
    let mut other_token = world.transfer(&terms);
    other_token.asset.address = Address::repeat_byte(0x33);
    for (payment, code) in [
        (world.payer.pay(&by_eip3009), "UNSUPPORTED_SCHEME"),
        (world.payer.pay(&terms), "UNSUPPORTED_SCHEME"),
        (world.payer.sign_permit(other_token, Proxy::Exact).payment(&terms), "WRONG_ASSET"),
    ] {
        assert_eq!(paywall.send(&report().paying(&payment)).await.refusal(), (402, code));
    }
    assert_eq!((world.runs_and_takings(), world.sales().await), ((0, 0), vec![]));
}

#[tokio::test]
async fn without_an_allowance_nothing_runs_and_the_same_payment_buys_once_there_is_one() {
    let world = world().await;
    world.devnet.allow(world.payer.address(), PRICE - 1);
    let paywall = world.start().await;
    let payment = world.payment(&paywall, &report()).await;

    let refused = paywall.send(&report().paying(&payment)).await;
    assert_eq!(refused.refusal(), (412, "ALLOWANCE_NEEDED"));
    let error = refused.decoded("payment-required").unwrap()["error"].to_string();
    assert!(error.contains("permit2_allowance_required") && error.contains(&permit2::ADDRESS.to_string()), "{error}");
    let refused = paywall.send(&report().at(MCP).paying(&payment)).await;
    assert_eq!(refused.result()["_meta"]["bursar/refusal"]["code"], "ALLOWANCE_NEEDED");
    assert_eq!(world.runs_and_takings(), (0, 0));

    world.devnet.allow(world.payer.address(), PRICE);
    paywall.send(&report().paying(&payment)).await.bought();
    assert_eq!(world.runs_and_takings(), (1, PRICE));
}

#[tokio::test]
async fn one_nonce_buys_one_call_whichever_token_it_is_signed_for() {
    let mut world = world().await;
    let token = Address::repeat_byte(0x33);
    let declared = json!({ "address": token, "name": "Other", "version": "1", "decimals": 6, "currency": "USD" });
    world.assets.declare(&"eip155:84532/OTHER".parse().unwrap(), &serde_json::from_value(declared).unwrap()).unwrap();
    world.config["accepts"] = json!([offer("USDC", "permit2"), offer("OTHER", "permit2")]);
    world.config["prices"]["stream"] = json!("free");
    let paywall = world.start().await;
    let accepts = paywall.challenge(&report()).await["accepts"].take();
    let first = world.permit(&accepts[0]);
    let asset = world.assets.find(bursar_devnet::NETWORK, token).unwrap().clone();
    let second = world.payer.sign_permit(Transfer { asset, ..first.transfer.clone() }, Proxy::Exact);
    world.mcp.hold();
    let running = paywall.begin(&report().paying(&first.payment(&accepts[0])));
    world.mcp.wait_for_runs(1).await;

    assert_eq!(paywall.send(&report().paying(&second.payment(&accepts[1]))).await.refusal(), (409, "REPLAY"));

    world.mcp.release();
    running.await.unwrap().bought();
    assert_eq!(world.runs_and_takings(), (1, PRICE));
}

#[tokio::test]
async fn a_payer_who_invalidates_the_nonce_during_the_call_gets_no_result_and_the_sale_ends() {
    let world = world().await;
    let paywall = world.start().await;
    let terms = paywall.terms(&report()).await;
    let permit = world.permit(&terms);
    world.mcp.hold();
    let running = paywall.begin(&report().paying(&permit.payment(&terms)));
    world.mcp.wait_for_runs(1).await;

    invalidate(&world, permit.transfer.nonce);
    world.mcp.release();

    let reply = running.await.unwrap();
    assert_eq!((reply.refusal(), reply.header("payment-required")), ((409, "SETTLEMENT_UNTRACED"), ""));
    assert!(reply.text.contains("no transfer can be tied to it") && !reply.text.contains(SECRET), "{reply:?}");
    world.reaches(State::Failed).await;
    assert_eq!((world.runs_and_takings(), world.revenue().await), ((1, 0), (0, 0)));

    // Its buyer may have been charged, so it outlives the pruning of a later claim that simply failed.
    let unfunded = Wallet::random().permit_for(&terms);
    paywall.send(&report().paying(&unfunded.payment(&terms))).await;
    let [_, untraced] = &world.sales().await[..] else { panic!("there are two claims") };
    world.skip(25 * 3600);
    let left = eventually(async || <[_; 1]>::try_from(world.sales().await).ok()).await;
    assert_eq!((left[0].id, world.unresolved().await), (untraced.id, vec![State::Failed]));

    let sent = world.ask_refund(untraced.id, Request::new(Action::Send, "dana")).await;
    assert!(matches!(sent, Err(RefundError::Untraced)), "{sent:?}");
    world.mark_refunded(untraced.id).await.unwrap();
    assert_eq!((world.unresolved().await, world.revenue().await), (vec![], (0, 0)));
}

#[tokio::test]
async fn a_false_success_whose_nonce_is_then_invalidated_leaves_revenue() {
    let world = world().await;
    world.facilitator.settles(Settle::Pretend(B256::repeat_byte(7)));
    let paywall = world.start().await;
    let terms = paywall.terms(&report()).await;
    let permit = world.permit(&terms);
    paywall.send(&report().paying(&permit.payment(&terms))).await.bought();

    invalidate(&world, permit.transfer.nonce);

    world.reaches(State::Unpaid).await;
    world.skip(25 * 3600);
    eventually(async || (world.claims_where("due_ms IS NULL").await == 1).then_some(())).await;
    assert_eq!(world.unresolved().await, [State::Unpaid]);
    assert_eq!((world.runs_and_takings(), world.revenue().await), ((1, 0), (0, 0)));
}

#[tokio::test]
async fn a_token_is_listed_once_for_each_method_and_has_one_payee() {
    let mut world = world().await;
    let mut elsewhere = offer("USDC", "eip3009");
    elsewhere["payTo"] = json!(Address::repeat_byte(0x44));
    world.config["accepts"] = json!([offer("USDC", "permit2"), offer("USDC", "permit2"), elsewhere]);
    let problems = world.settings().err().unwrap();
    let keys: Vec<_> = problems.iter().map(|problem| problem.path.as_str()).collect();
    assert_eq!(keys, ["accepts[1]", "accepts[2].payTo"], "{problems}");
}

//! A blocked payer buys nothing, and keeps what they have paid for.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;

use bursar_money::Address;
use bursar_paywall::report::State;
use bursar_store::Access;
use bursar_testkit::facilitator::Settle;
use bursar_testkit::mcp::Script;
use bursar_testkit::wallet::{Signed, Transfer, Wallet};
use jiff::Timestamp;
use serde_json::json;

use crate::api::{Shop, ask};
use crate::reply::{HTTP, MCP, Reply, call, identified};
use crate::world::{FUNDS, PAYEE, PRICE, SECRET, World, assert_is_held, eventually, hang_up, report};

const REASON: &str = "resells the reports";

async fn block(world: &World, payer: Address) {
    bursar_paywall::block(&world.store, payer, "dana", Some(REASON), Timestamp::now()).await.unwrap();
}

#[track_caller]
fn assert_blocked(reply: &Reply, status: u16) {
    assert_eq!(reply.refusal(), (status, "PAYER_BLOCKED"), "{reply:?}");
    assert!(!reply.headers.contains_key("payment-required") && !reply.headers.contains_key("retry-after"));
    assert!(["accepts", REASON, SECRET].iter().all(|text| !reply.text.contains(text)), "{reply:?}");
}

#[tokio::test]
async fn a_block_holds_at_once_on_every_instance_for_every_instrument_and_binding_until_it_is_lifted() {
    let mut world = World::new().await;
    let by =
        |method| json!({ "network": "eip155:84532", "asset": "USDC", "payTo": PAYEE, "assetTransferMethod": method });
    world.config["accepts"] = json!([by("eip3009"), by("permit2")]);
    world.config["prices"]["llm"] = json!({ "upTo": "$0.05", "charge": "1200" });
    world.devnet.allow(world.payer.address(), FUNDS);
    let instances = [world.start().await, world.start().await];
    for paywall in &instances {
        eventually(async || (paywall.get("/readyz").await == 200).then_some(())).await;
        world.buy(paywall, &report()).await.bought();
    }

    block(&world, world.payer.address()).await;

    let mut refused = Vec::new();
    for (paywall, (path, status)) in instances.iter().zip([(HTTP, 403), (MCP, 200)]) {
        for ask in [report(), call("stream", json!({})), call("llm", json!({}))].map(|ask| ask.at(path)) {
            let mut challenge = paywall.challenge(&ask).await;
            while !challenge["accepts"][0].is_null() {
                refused.push(ask.paying(&world.answer(&challenge)));
                refused.push(ask.paying(&identified(world.answer(&challenge), &refused.len().to_string())));
                for paid in &refused[refused.len() - 2..] {
                    assert_blocked(&paywall.send(paid).await, status);
                }
                challenge["accepts"].as_array_mut().unwrap().remove(0);
            }
        }
    }
    assert_eq!((refused.len(), world.facilitator.verifications().len(), world.sales().await.len()), (20, 2, 2));
    assert_eq!(world.runs_and_takings(), (2, 2 * PRICE));

    let other = Wallet::random();
    world.devnet.fund(other.address(), FUNDS);
    instances[0].send(&report().paying(&other.pay(&instances[0].terms(&report()).await))).await.bought();
    bursar_paywall::unblock(&world.store, world.payer.address(), "dana", None, Timestamp::now()).await.unwrap();
    assert_eq!(world.buy(&instances[1], &report()).await.bought(), SECRET);
}

#[tokio::test]
async fn a_blocked_payer_does_not_reach_an_api() {
    let shop = Shop::new(json!({ "GET /*": "$0.02" })).await;
    block(&shop.world, shop.world.payer.address()).await;

    let got = shop.buy(&ask("GET /today")).await;

    assert_eq!((got.status, got.headers["bursar-refusal"].to_str().unwrap()), (403, "PAYER_BLOCKED"));
    assert!(!got.headers.contains_key("payment-required"));
    assert_eq!((shop.api.received().len(), shop.world.facilitator.verifications().len()), (0, 0));
}

#[tokio::test]
async fn a_blocked_payer_who_keeps_trying_writes_nothing_and_is_never_told_to_try_again() {
    let mut world = World::new().await;
    world.config["limits"] = json!({ "failedPayments": "2/1h" });
    let writes = Arc::<AtomicUsize>::default();
    let count = writes.clone();
    let paywall = world.start_on(world.store.with_faults(move |access| {
        count.fetch_add((access == Access::Write).into(), SeqCst);
        None
    }));
    block(&world, world.payer.address()).await;
    let (challenge, before) = (paywall.challenge(&report()).await, writes.load(SeqCst));

    for _ in 0..10 {
        assert_blocked(&paywall.send(&report().paying(&world.answer(&challenge))).await, 403);
    }

    assert_eq!(writes.load(SeqCst), before);
}

#[tokio::test]
async fn a_forgery_in_a_blocked_payers_name_reaches_no_facilitator_and_fetches_nothing() {
    let world = World::new().await;
    let paywall = world.start().await;
    let terms = paywall.terms(&report()).await;
    world.pay_and_hang_up(&paywall, &report().paying(&world.payment(&paywall, &report()).await)).await;
    block(&world, world.payer.address()).await;

    let by_stranger = Wallet::random().sign(world.transfer(&terms));
    assert_eq!(paywall.send(&report().paying(&by_stranger.payment(&terms))).await.refusal(), (402, "BAD_SIGNATURE"));
    let unprovable = Signed { signature: vec![1; 100].into(), ..by_stranger };
    assert_blocked(&paywall.send(&report().paying(&unprovable.payment(&terms))).await, 403);

    assert_eq!((world.facilitator.verifications().len(), world.unresolved().await), (1, vec![State::Settled]));
}

#[tokio::test]
async fn a_contract_wallet_is_blocked_before_it_is_deployed() {
    let world = World::new().await;
    let (paywall, (wallet, _)) = (world.start().await, world.devnet.plan_wallet(world.payer.address()));
    let terms = paywall.terms(&report()).await;
    block(&world, wallet).await;

    let signed = world.payer.sign(Transfer { from: wallet, ..world.transfer(&terms) });
    let wrapped = Signed { signature: [&signed.signature[..], &[0x64, 0x92].repeat(16)].concat().into(), ..signed };

    assert_blocked(&paywall.send(&report().paying(&wrapped.payment(&terms))).await, 403);
    assert!(world.facilitator.verifications().is_empty());
}

#[tokio::test]
async fn a_retry_and_a_fresh_payment_still_fetch_what_was_paid_for() {
    let world = World::new().await;
    let (paywall, other) = (world.start().await, call("report", json!({ "topic": "lakes" })));
    let with_id = other.paying(&identified(world.payment(&paywall, &other).await, "a"));
    paywall.send(&with_id).await.bought();
    world.pay_and_hang_up(&paywall, &report().paying(&world.payment(&paywall, &report()).await)).await;

    block(&world, world.payer.address()).await;

    let signed_again = other.paying(&identified(world.payment(&paywall, &other).await, "a"));
    for retry in [with_id, signed_again] {
        assert_eq!(paywall.send(&retry).await.bought(), SECRET);
    }
    assert_eq!(world.buy(&paywall, &report()).await.bought(), SECRET);
    assert_blocked(&world.buy(&paywall, &report()).await, 403);
    assert_eq!((world.runs_and_takings(), world.unresolved().await), ((2, 2 * PRICE), vec![]));
}

#[tokio::test]
async fn a_call_that_was_settled_first_and_waits_still_runs() {
    let world = World::new().await;
    let (paywall, stream) = (world.start().await, call("stream", json!({})));
    world.facilitator.settles(Settle::Refuse);
    world.leave_in_doubt(&paywall, &stream.paying(&world.payment(&paywall, &stream).await)).await;
    block(&world, world.payer.address()).await;

    let fresh = paywall.begin(&stream.paying(&world.payment(&paywall, &stream).await));
    assert_is_held(&fresh).await;
    world.facilitator.land();

    assert_eq!(fresh.await.unwrap().bought(), SECRET);
    assert_eq!(world.runs_and_takings(), (1, PRICE));
}

#[tokio::test]
async fn a_payment_that_was_waiting_when_its_payer_was_blocked_does_not_buy() {
    let world = World::new().await;
    let paywall = world.start().await;
    world.mcp.tool("report", Script::tool_error("out of paper")).hold();
    let first = paywall.begin(&report().paying(&world.payment(&paywall, &report()).await));
    world.mcp.wait_for_runs(1).await;
    hang_up(first).await;
    eventually(async || (world.claims_where("buyer_left = 1").await == 1).then_some(())).await;
    let second = paywall.begin(&report().paying(&world.payment(&paywall, &report()).await));
    assert_is_held(&second).await;

    block(&world, world.payer.address()).await;
    world.mcp.release();

    assert_blocked(&second.await.unwrap(), 403);
    assert_eq!((world.runs_and_takings(), world.facilitator.verifications().len()), ((1, 0), 1));
}

//! Buyers with no payment id: the challenge's secret, and fresh payments that collect a result which was paid for.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;

use bursar_chain::{Chain, ChainError, Chains, Transport, Tuning};
use bursar_devnet::Devnet;
use bursar_paywall::report::State;
use bursar_store::params;
use bursar_testkit::facilitator::Settle;
use bursar_testkit::issuer::{AUDIENCE, ISSUER, Issuer};
use bursar_testkit::mcp::Script;
use bursar_testkit::wallet::{Transfer, Wallet};
use futures_util::future::join_all;
use serde_json::{Value, json};
use tokio::sync::Semaphore;

use crate::reply::{MCP, McpRequest, bare, call, identified};
use crate::world::{FUNDS, PRICE, SECRET, World, assert_is_held, eventually, hang_up, report};

const EXTENSION: &str = "bursar-retry-secret";

fn secret_of(message: &Value) -> &str {
    message["extensions"][EXTENSION]["info"]["secret"].as_str().unwrap()
}

#[tokio::test]
async fn a_lost_reply_is_fetched_again_with_the_same_payment_and_its_secret() {
    let world = World::new().await;
    let first = world.start().await;
    let payment = world.payment(&first, &report()).await;
    first.send(&report().paying(&payment)).await.bought();
    first.host.tasks.kill();
    world.skip(3600);

    let second = world.start().await;
    for retry in [report(), report().at(MCP)] {
        assert_eq!(second.send(&retry.paying(&payment)).await.bought(), SECRET);
    }
    let other_call = call("report", json!({ "topic": "hills" }));
    assert_eq!(second.send(&other_call.paying(&payment)).await.refusal(), (409, "REPLAY"));
    assert_eq!(world.runs_and_takings(), (1, PRICE));
}

#[tokio::test]
async fn each_challenge_has_its_own_secret_and_two_payments_from_one_challenge_are_two_sales() {
    let world = World::new().await;
    let paywall = world.start().await;
    let challenge = paywall.challenge(&report()).await;
    assert_ne!(secret_of(&challenge), secret_of(&paywall.challenge(&report()).await));

    for _ in 0..2 {
        paywall.send(&report().paying(&world.answer(&challenge))).await.bought();
    }
    assert_eq!(world.runs_and_takings(), (2, 2 * PRICE));
}

#[tokio::test]
async fn the_secret_reaches_neither_facilitator_nor_upstream_nor_store_nor_report() {
    let world = World::new().await;
    let paywall = world.start().await;
    let payment = world.payment(&paywall, &report()).await;
    paywall.send(&report().at(MCP).paying(&payment)).await.bought();
    paywall.send(&call("echo", json!({})).at(MCP).paying(&payment)).await;

    world.until_archived().await;
    let hash = |tx: &mut bursar_store::Tx| tx.query_one("SELECT secret_hash FROM paywall_claims", params![])?.get(0);
    let stored: Vec<u8> = world.store.read(hash).await.unwrap();
    let (facilitator, sales) = (&world.facilitator, world.sales().await);
    let seen = format!(
        "{:?} {:?} {:?} {sales:?} {} {}",
        facilitator.verifications(),
        facilitator.settlements(),
        world.mcp.received(),
        String::from_utf8_lossy(&stored),
        alloy_primitives::hex::encode(&stored),
    );
    assert!(!seen.contains(secret_of(&payment)) && !seen.contains(EXTENSION), "{seen}");
    assert_eq!(world.runs_and_takings(), (2, PRICE));
}

#[tokio::test]
async fn what_the_chain_shows_collects_nothing_even_with_a_secret_from_a_fresh_challenge() {
    for echoes in [true, false] {
        let world = World::new().await;
        let paywall = world.start().await;
        let payment = world.payment(&paywall, &report()).await;
        let public = bare(&payment);
        world.pay_and_hang_up(&paywall, &report().paying(if echoes { &payment } else { &public })).await;

        let mut dressed_up = public.clone();
        dressed_up["extensions"] = paywall.challenge(&report()).await["extensions"].take();
        for theft in [public.clone(), dressed_up, identified(public, "a")] {
            let reply = paywall.send(&report().paying(&theft)).await;
            assert!(reply.refusal() == (409, "REPLAY") && !reply.text.contains(SECRET), "{reply:?}");
        }

        let fresh = world.payment(&paywall, &report()).await;
        assert_eq!(paywall.send(&report().paying(&if echoes { fresh } else { bare(&fresh) })).await.bought(), SECRET);
        assert_eq!(world.runs_and_takings(), (1, PRICE));
    }
}

#[tokio::test]
async fn a_payment_seen_before_it_is_mined_collects_nothing() {
    let world = World::new().await;
    world.facilitator.settles(Settle::Refuse);
    let paywall = world.start().await;
    let public = report().paying(&bare(&world.payment(&paywall, &report()).await));
    world.leave_in_doubt(&paywall, &public).await;

    paywall.send(&public).await.assert_waits("SETTLEMENT_PENDING");
    world.facilitator.land();
    world.reaches(State::Settled).await;
    assert_eq!(paywall.send(&public).await.refusal(), (409, "REPLAY"));
    assert_eq!((world.runs_and_takings(), world.unresolved().await), ((1, PRICE), vec![State::Settled]));
}

#[tokio::test]
async fn another_used_authorization_of_the_same_payer_collects_nothing_whatever_the_facilitator_says() {
    let world = World::new().await;
    let paywall = world.start().await;
    let challenge = paywall.challenge(&report()).await;
    let (terms, sold_before) = (&challenge["accepts"][0], world.answer(&challenge));
    paywall.send(&report().paying(&sold_before)).await.bought();
    let gift = world.payer.sign(world.transfer(terms));
    world.devnet.call_token(world.payer.address(), gift.calldata()).unwrap();
    world.pay_and_hang_up(&paywall, &report().paying(&world.answer(&challenge))).await;
    world.facilitator.verifies(Some((http::StatusCode::OK, json!({ "isValid": true }))));

    for mut used in [bare(&sold_before), gift.payment(terms)] {
        used["extensions"] = paywall.challenge(&report()).await["extensions"].take();
        assert_eq!(paywall.send(&report().paying(&used)).await.refusal(), (409, "REPLAY"));
    }
    assert_eq!((world.runs_and_takings(), world.unresolved().await), ((2, 3 * PRICE), vec![State::Settled]));
}

#[tokio::test]
async fn a_fresh_payment_collects_a_waiting_result_is_never_settled_and_is_used_up() {
    let mut world = World::new().await;
    // The first payment empties this wallet.
    world.payer = Wallet::random();
    world.devnet.fund(world.payer.address(), PRICE);
    let paywall = world.start().await;
    world.pay_and_hang_up(&paywall, &report().paying(&world.payment(&paywall, &report()).await)).await;
    let sale = world.sales().await.remove(0);

    let fresh = world.payment(&paywall, &report()).await;
    let reply = world.start().await.send(&report().paying(&fresh)).await;

    assert_eq!(reply.bought(), SECRET);
    assert_eq!(reply.result()["_meta"]["bursar/collected"], json!({ "soldAt": sale.at, "charged": false }));
    assert_eq!(reply.decoded("payment-response").unwrap()["transaction"], json!(sale.transaction));
    assert_eq!((world.facilitator.verifications().len(), world.facilitator.settlements().len()), (1, 1));

    world.devnet.fund(world.payer.address(), FUNDS);
    assert_eq!(paywall.send(&report().paying(&fresh)).await.bought(), SECRET);
    let other_call = call("report", json!({ "topic": "hills" }));
    for replay in [other_call.paying(&fresh), report().paying(&bare(&fresh))] {
        assert_eq!(paywall.send(&replay).await.refusal(), (409, "REPLAY"));
    }
    assert_eq!((world.runs_and_takings(), world.revenue().await), ((1, PRICE), (1, PRICE)));
    assert_eq!((world.sales().await[0].state, world.unresolved().await), (State::Collected, vec![]));

    world.buy(&paywall, &report()).await.bought();
    assert_eq!(world.runs_and_takings(), (2, 2 * PRICE));
}

#[tokio::test]
async fn of_many_fresh_payments_one_collects_and_the_rest_buy() {
    let world = World::new().await;
    let (instances, call) = ([world.start().await, world.start().await], report());
    world.pay_and_hang_up(&instances[0], &call.paying(&world.payment(&instances[0], &call).await)).await;

    let replies = join_all((0..6).map(|n| world.buy(&instances[n % 2], &call))).await;

    assert!(replies.iter().all(|reply| reply.bought() == SECRET));
    assert_eq!(replies.iter().filter(|reply| reply.text.contains("bursar/collected")).count(), 1);
    assert_eq!(world.runs_and_takings(), (6, 6 * PRICE));
}

#[tokio::test]
async fn a_fresh_payment_waits_for_a_hung_up_sale_that_is_still_running_or_settling_on_any_instance() {
    for (tool, is_settling) in [("report", false), ("report", true), ("stream", false), ("stream", true)] {
        let (world, ask) = (World::new().await, call(tool, json!({})));
        let (first, second) = (world.start().await, world.start().await);
        if is_settling {
            world.facilitator.hold()
        } else {
            world.mcp.hold()
        }
        let call = first.begin(&ask.paying(&world.payment(&first, &ask).await));
        if is_settling {
            world.facilitator.wait_for_settlements(1).await
        } else {
            world.mcp.wait_for_runs(1).await
        }
        hang_up(call).await;
        eventually(async || (world.claims_where("buyer_left = 1").await == 1).then_some(())).await;

        let retry = second.begin(&ask.paying(&world.payment(&second, &ask).await));
        assert_is_held(&retry).await;
        world.mcp.release();
        world.facilitator.release();

        assert_eq!(retry.await.unwrap().bought(), SECRET);
        assert_eq!(world.runs_and_takings(), (1, PRICE), "{tool}, settling: {is_settling}");
    }
}

#[tokio::test]
async fn a_fresh_payment_buys_for_itself_if_the_hung_up_sale_comes_to_nothing() {
    let world = World::new().await;
    world.mcp.tool("report", Script::tool_error("no such topic")).hold();
    let paywall = world.start().await;
    let call = paywall.begin(&report().paying(&world.payment(&paywall, &report()).await));
    world.mcp.wait_for_runs(1).await;
    hang_up(call).await;
    eventually(async || (world.claims_where("buyer_left = 1").await == 1).then_some(())).await;

    let retry = paywall.begin(&report().paying(&world.payment(&paywall, &report()).await));
    assert_is_held(&retry).await;
    world.mcp.tool("report", Script::text(SECRET)).release();

    assert_eq!(retry.await.unwrap().bought(), SECRET);
    assert_eq!(world.runs_and_takings(), (2, PRICE));
}

#[tokio::test]
async fn only_the_same_payer_principal_and_call_collect() {
    let (mut world, issuer) = (World::new().await, Issuer::new());
    let jwks = json!({ "file": issuer.jwks_path() });
    world.config["policies"] =
        json!({ "mcpAuthentication": { "mode": "optional", "issuer": ISSUER, "audiences": [AUDIENCE], "jwks": jwks } });
    let paywall = world.start().await;
    let as_user = |ask: McpRequest, name| ask.header("authorization", format!("Bearer {}", issuer.token(name)));
    let alice = as_user(report(), "alice");
    world.pay_and_hang_up(&paywall, &alice.paying(&world.payment(&paywall, &alice).await)).await;

    let (terms, stranger) = (paywall.terms(&alice).await, Wallet::random());
    let forged = stranger.sign(world.transfer(&terms)).payment(&terms);
    assert_eq!(paywall.send(&alice.paying(&forged)).await.refusal(), (402, "BAD_SIGNATURE"));
    world.devnet.fund(stranger.address(), PRICE);
    paywall.send(&alice.paying(&stranger.pay(&terms))).await.bought();
    for other in [as_user(report(), "bob"), report(), as_user(call("report", json!({})), "alice")] {
        world.buy(&paywall, &other).await.bought();
    }
    assert_eq!(world.runs_and_takings(), (5, 5 * PRICE));

    world.buy(&paywall, &alice).await.bought();
    assert_eq!(world.runs_and_takings(), (5, 5 * PRICE));
}

#[tokio::test]
async fn a_payment_with_an_id_neither_collects_nor_is_collected_as_a_gateways_agents_share_one_wallet() {
    for first_has_id in [true, false] {
        let world = World::new().await;
        let paywall = world.start().await;
        let pay = async |id: Option<&str>| {
            let mut payment = world.payment(&paywall, &report()).await;
            if let Some(id) = id {
                payment["extensions"]["payment-identifier"]["info"]["id"] = json!(id.repeat(16));
            }
            report().paying(&payment)
        };
        let first = pay(first_has_id.then_some("a")).await;
        world.pay_and_hang_up(&paywall, &first).await;

        paywall.send(&pay(Some("b")).await).await.bought();
        assert_eq!(world.runs_and_takings(), (2, 2 * PRICE));
        paywall.send(&pay(None).await).await.bought();
        paywall.send(&first).await.bought();
        let sales = 2 + usize::from(first_has_id);
        assert_eq!(world.runs_and_takings(), (sales, sales as u128 * PRICE));
    }
}

#[tokio::test]
async fn a_contract_wallet_collects_without_its_payment_being_shown_to_the_facilitator() {
    let world = World::new().await;
    let wallet = world.devnet.deploy_wallet(world.payer.address());
    world.devnet.fund(wallet, PRICE);
    let paywall = world.start().await;
    let terms = paywall.terms(&report()).await;
    let sign =
        || report().paying(&world.payer.sign(Transfer { from: wallet, ..world.transfer(&terms) }).payment(&terms));
    world.pay_and_hang_up(&paywall, &sign()).await;

    assert_eq!(paywall.send(&sign()).await.bought(), SECRET);
    assert_eq!((world.runs_and_takings(), world.facilitator.verifications().len()), ((1, PRICE), 1));
}

#[tokio::test]
async fn with_the_chain_out_of_reach_a_fresh_payment_neither_collects_nor_pays_again() {
    let world = World::new().await;
    let paywall = world.start().await;
    world.pay_and_hang_up(&paywall, &report().paying(&world.payment(&paywall, &report()).await)).await;

    let blind = world.start_with(world.store.clone(), Chains::default());
    world.buy(&blind, &report()).await.assert_waits("PAYMENT_IN_PROGRESS");
    assert_eq!(world.runs_and_takings(), (1, PRICE));
}

#[tokio::test]
async fn a_secret_of_the_wrong_shape_is_named_as_the_fault() {
    let world = World::new().await;
    let paywall = world.start().await;
    let mut payment = world.payment(&paywall, &report()).await;
    payment["extensions"][EXTENSION]["info"]["secret"] = json!("short");
    let reply = paywall.send(&report().paying(&payment)).await;
    assert!(reply.refusal() == (400, "MALFORMED") && reply.text.contains(EXTENSION), "{reply:?}");
    assert_eq!(world.runs_and_takings(), (0, 0));
}

/// The devnet, whose answers wait for a permit. It counts the requests that it is given.
struct SlowProvider(Devnet, Semaphore, AtomicUsize);

#[async_trait::async_trait]
impl Transport for SlowProvider {
    async fn exchange(&self, request: Value) -> Result<Value, ChainError> {
        self.2.fetch_add(1, SeqCst);
        drop(self.1.acquire().await);
        self.0.exchange(request).await
    }
}

#[tokio::test]
async fn a_buyer_who_leaves_while_their_funds_are_read_is_not_charged() {
    let mut world = World::new().await;
    world.config["maxUnsettled"] = json!(1);
    world.mcp.tool("slow", Script::text(SECRET).delay(std::time::Duration::from_secs(3600)));
    world.config["prices"]["slow"] = world.config["prices"]["report"].clone();
    let provider = Arc::new(SlowProvider(Devnet::clone(&world.devnet), Semaphore::new(0), 0.into()));
    let chain = Chain::new(bursar_devnet::NETWORK, provider.clone(), Tuning::default());
    let paywall = world.start_with(world.store.clone(), Chains::from_iter([chain]));
    let slow = call("slow", json!({}));
    let _open = paywall.begin(&call("slow", json!({})).paying(&world.payment(&paywall, &slow).await));
    eventually(async || (world.runs_and_takings().0 == 1).then_some(())).await;

    let abandoned = paywall.begin(&report().paying(&world.payment(&paywall, &report()).await));
    eventually(async || (provider.2.load(SeqCst) > 0).then_some(())).await;
    hang_up(abandoned).await;
    provider.1.add_permits(1);
    eventually(async || paywall.host.metrics.refusals().contains(&("paywall", "UNAVAILABLE", 1)).then_some(())).await;

    assert_eq!(world.buy(&paywall, &report()).await.bought(), SECRET);
    assert_eq!(world.runs_and_takings(), (2, PRICE));
}

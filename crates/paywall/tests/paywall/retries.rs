//! Retry or replay.

use bursar_chain::Chains;
use bursar_host::Host;
use bursar_paywall::Paywall;
use bursar_paywall::report::State;
use bursar_store::params;
use bursar_testkit::facilitator::Settle;
use bursar_testkit::wallet::{Transfer, Wallet};
use serde_json::json;

use crate::reply::{MCP, bare, call, identified};
use crate::world::{Instance, PRICE, SECRET, World, eventually, report};

#[tokio::test]
async fn a_signature_seen_on_chain_does_not_fetch_a_result_that_has_an_id() {
    let world = World::new().await;
    let paywall = world.start().await;
    let public = bare(&world.payment(&paywall, &report()).await);
    paywall.send(&report().paying(&identified(public.clone(), "a"))).await.bought();

    for guess in [public.clone(), identified(public, "b")] {
        assert_eq!(paywall.send(&report().paying(&guess)).await.refusal(), (409, "REPLAY"));
    }
    assert_eq!(world.runs_and_takings(), (1, PRICE));
}

#[tokio::test]
async fn an_id_belongs_to_one_payer_and_one_call_and_needs_the_payers_signature() {
    let world = World::new().await;
    let paywall = world.start().await;
    let (terms, stranger) = (paywall.terms(&report()).await, Wallet::random());
    let first = identified(world.payer.pay(&terms), "a");
    paywall.send(&report().paying(&first)).await.bought();

    let other_call = call("report", json!({ "topic": "hills" }));
    assert_eq!(paywall.send(&other_call.paying(&first)).await.refusal(), (409, "REPLAY"));
    let conflict = paywall.send(&other_call.paying(&identified(world.payer.pay(&terms), "a"))).await;
    assert_eq!(conflict.refusal(), (409, "PAYMENT_ID_CONFLICT"));
    let forged = identified(stranger.sign(world.transfer(&terms)).payment(&terms), "a");
    assert_eq!(paywall.send(&report().paying(&forged)).await.refusal(), (402, "BAD_SIGNATURE"));
    let mut elsewhere = terms.clone();
    elsewhere["payTo"] = json!(stranger.address());
    let to_another_seller = identified(world.payer.pay(&elsewhere), "a");
    assert_eq!(paywall.send(&report().paying(&to_another_seller)).await.refusal(), (402, "WRONG_PAYEE"));
    assert_eq!(world.runs_and_takings(), (1, PRICE));

    world.devnet.fund(stranger.address(), PRICE);
    paywall.send(&report().paying(&identified(stranger.pay(&terms), "a"))).await.bought();
    assert_eq!(world.runs_and_takings(), (2, 2 * PRICE));
}

#[tokio::test]
async fn a_retry_is_served_in_any_binding_after_the_payment_expires_and_the_tool_is_withdrawn() {
    let mut world = World::new().await;
    let paywall = world.start().await;
    let payment = identified(world.payment(&paywall, &report()).await, "a");
    paywall.send(&report().meta("progressToken", json!(1)).paying(&payment)).await.bought();

    world.skip(3600);
    world.config["prices"] = json!({ "echo": "free" });
    paywall.paywall.reload(world.settings().unwrap());

    let retry = report().at(MCP).stateless().meta("progressToken", json!(2)).paying(&payment);
    let reply = paywall.send(&retry).await;
    assert_eq!((reply.bought(), &reply.result()["resultType"]), (SECRET, &json!("complete")));
    assert_eq!(world.runs_and_takings(), (1, PRICE));
}

#[tokio::test]
async fn a_retry_is_answered_from_its_claim_after_the_tool_has_become_free() {
    let mut world = World::new().await;
    let paywall = world.start().await;
    let payment = identified(world.payment(&paywall, &report()).await, "a");
    paywall.send(&report().paying(&payment)).await.bought();

    world.config["prices"]["report"] = json!("free");
    paywall.paywall.reload(world.settings().unwrap());

    for retry in [report(), report().at(MCP)] {
        assert_eq!(paywall.send(&retry.paying(&payment)).await.bought(), SECRET);
    }
    assert_eq!(world.runs_and_takings(), (1, PRICE));
}

#[tokio::test]
async fn a_second_signature_that_cannot_be_checked_is_not_answered_with_fresh_terms() {
    let world = World::new().await;
    let wallet = world.devnet.deploy_wallet(world.payer.address());
    world.devnet.fund(wallet, PRICE);
    world.facilitator.settles(Settle::Refuse);
    let paywall = world.start().await;
    let terms = paywall.terms(&report()).await;
    let sign =
        || identified(world.payer.sign(Transfer { from: wallet, ..world.transfer(&terms) }).payment(&terms), "a");
    world.leave_in_doubt(&paywall, &report().paying(&sign())).await;

    let chainless = Paywall::new(world.settings().unwrap(), world.store.clone(), Chains::from_iter([]), paywall.host);
    let blind = Instance { paywall: chainless, host: Host::system() };

    blind.send(&report().paying(&sign())).await.assert_waits("PAYMENT_IN_PROGRESS");
    assert_eq!(world.runs_and_takings(), (1, 0));
}

#[tokio::test]
async fn a_copy_that_arrives_during_the_call_is_told_to_wait() {
    let world = World::new().await;
    let paywall = world.start().await;
    let paid = report().paying(&identified(world.payment(&paywall, &report()).await, "a"));
    let signed_again = report().paying(&identified(world.payment(&paywall, &report()).await, "a"));
    world.mcp.hold();
    let first = paywall.begin(&paid);
    world.mcp.wait_for_runs(1).await;

    paywall.send(&paid).await.assert_waits("PAYMENT_IN_PROGRESS");
    paywall.send(&signed_again).await.assert_waits("PAYMENT_IN_PROGRESS");
    world.mcp.release();
    assert_eq!(first.await.unwrap().bought(), SECRET);
    assert_eq!(world.runs_and_takings(), (1, PRICE));
}

#[tokio::test]
async fn an_id_can_be_required() {
    let mut world = World::new().await;
    world.config["requirePaymentId"] = json!(true);
    let paywall = world.start().await;
    let terms = paywall.send(&report()).await.decoded("payment-required").unwrap();
    assert_eq!(terms["extensions"]["payment-identifier"]["info"]["required"], true);

    let payment = world.payment(&paywall, &report()).await;
    assert_eq!(paywall.send(&report().paying(&payment)).await.refusal(), (400, "MALFORMED"));
    paywall.send(&report().paying(&identified(payment, "a"))).await.bought();
    assert_eq!(world.runs_and_takings(), (1, PRICE));
}

#[tokio::test]
async fn pruning_drops_results_and_unpaid_claims_and_keeps_the_record_of_a_sale() {
    let world = World::new().await;
    let paywall = world.start().await;
    let paid = report().paying(&identified(world.payment(&paywall, &report()).await, "a"));
    paywall.send(&paid).await.bought();
    paywall.send(&report().paying(&Wallet::random().pay(&paywall.terms(&report()).await))).await;
    let results =
        async || world.store.read(|tx| tx.query("SELECT claim FROM paywall_results", params![])).await.unwrap().len();
    assert_eq!((results().await, world.sales().await.len()), (1, 2));

    world.skip(25 * 3600);
    eventually(async || (results().await == 0 && world.sales().await.len() == 1).then_some(())).await;

    assert_eq!(paywall.send(&paid).await.refusal(), (409, "REPLAY"));
    assert_eq!((world.runs_and_takings(), world.sales().await[0].state), ((1, PRICE), State::Settled));
}

//! Payments that fail again and again: what they cost, and who is served meanwhile.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;

use bursar_config::Rate;
use bursar_host::Host;
use bursar_money::Address;
use bursar_paywall::report::State;
use bursar_screening::{Attempt, Ending, Purpose, Screening};
use bursar_store::Access;
use bursar_testkit::facilitator::Settle;
use bursar_testkit::mcp::Script;
use bursar_testkit::wallet::{Signed, Transfer, Wallet};
use futures_util::future::join_all;
use http::StatusCode;
use serde_json::{Value, json};

use crate::reply::{MCP, McpRequest, Reply, call, identified};
use crate::world::{FUNDS, Instance, PAYEE, PRICE, SECRET, World, eventually, report};

/// None of these is earned back while a test runs.
const ALLOWED: usize = 3;

async fn world() -> World {
    let mut world = World::new().await;
    world.config["limits"] = json!({ "failedPayments": format!("{ALLOWED}/24h") });
    world.config["prices"]["broken"] = json!("$0.02");
    world.mcp.tool("broken", Script::tool_error("no"));
    world
}

fn broken() -> McpRequest {
    call("broken", json!({}))
}

fn funded(world: &World, units: u128) -> Wallet {
    let wallet = Wallet::random();
    world.devnet.fund(wallet.address(), units);
    wallet
}

async fn pay(paywall: &Instance, wallet: &Wallet, ask: &McpRequest) -> Reply {
    paywall.send(&ask.paying(&wallet.pay(&paywall.terms(ask).await))).await
}

async fn use_up_the_rate(paywall: &Instance) {
    for _ in 0..ALLOWED {
        assert_eq!(pay(paywall, &Wallet::random(), &report()).await.refusal(), (402, "PAYMENT_REJECTED"));
    }
}

/// Has the facilitator refuse payments that the shared read finds good.
fn refuse_at_verify(world: &World) {
    let verdict = json!({ "isValid": false, "invalidReason": "invalid_exact_evm_payload_signature" });
    world.facilitator.verifies(Some((StatusCode::OK, verdict)));
}

/// Has more new payers than the rate allows buy at once.
async fn serve_a_crowd(world: &World, paywall: &Instance) -> usize {
    let (terms, crowd, runs) = (paywall.terms(&report()).await, 4 * ALLOWED, world.mcp.runs());
    world.mcp.hold();
    let calls: Vec<_> =
        (0..crowd).map(|_| paywall.begin(&report().paying(&funded(world, PRICE).pay(&terms)))).collect();
    world.mcp.wait_for_runs(runs + crowd).await;
    world.mcp.release();
    assert!(join_all(calls).await.iter().all(|reply| reply.as_ref().unwrap().bought() == SECRET));
    crowd
}

#[track_caller]
fn assert_limited(reply: &Reply, words: &str) {
    assert!(reply.header("bursar-refusal") == "RATE_LIMITED" && reply.text.contains(words), "{reply:?}");
    assert!(reply.headers.contains_key("retry-after") && !reply.headers.contains_key("payment-required"));
    assert!(!reply.text.contains("accepts") && !reply.text.contains("charged"), "{reply:?}");
}

fn eth_calls(world: &World) -> usize {
    world.devnet.take_calls().iter().filter(|method| ["eth_call", "eth_getCode"].contains(&method.as_str())).count()
}

#[tokio::test]
async fn past_the_rate_unfunded_keys_share_a_read_and_write_nothing_while_a_new_payer_is_served() {
    let (world, writes) = (world().await, Arc::new(AtomicUsize::default()));
    let counter = writes.clone();
    let paywall = world.start_on(world.store.with_faults(move |access| {
        counter.fetch_add(usize::from(matches!(access, Access::Write)), SeqCst);
        None
    }));
    use_up_the_rate(&paywall).await;
    let terms = paywall.terms(&report()).await;
    let flood: Vec<_> = (0..100).map(|_| report().paying(&Wallet::random().pay(&terms))).collect();
    let (_, writes_before) = (eth_calls(&world), writes.load(SeqCst));

    for reply in join_all(flood.iter().map(|paid| paywall.send(paid))).await {
        assert_eq!(reply.status, 429);
        assert_limited(&reply, "`limits.failedPayments` is reached, and the payer's balance");
    }

    // The first failures may be archived and pruned meanwhile.
    assert!(eth_calls(&world) <= 25 && writes.load(SeqCst) - writes_before <= 2 * ALLOWED);
    assert_eq!(world.facilitator.verifications().len(), ALLOWED);
    assert_limited(&pay(&paywall, &Wallet::random(), &report().at(MCP)).await, "balance");
    assert_eq!(pay(&paywall, &funded(&world, PRICE), &report()).await.bought(), SECRET);
    world.skip(80);
    eventually(async || (world.claims_where("state = 'failed'").await == 0).then_some(())).await;
    assert_eq!(world.runs_and_takings(), (1, PRICE));
}

#[tokio::test]
async fn permit2_without_an_allowance_is_turned_away_by_the_shared_read() {
    let mut world = world().await;
    world.config["accepts"] =
        json!([{ "network": "eip155:84532", "asset": "USDC", "payTo": PAYEE, "assetTransferMethod": "permit2" }]);
    let paywall = world.start().await;
    for _ in 0..ALLOWED {
        assert_eq!(world.buy(&paywall, &report()).await.refusal(), (412, "ALLOWANCE_NEEDED"));
    }
    assert_limited(&world.buy(&paywall, &report()).await, "allowance");
    assert_eq!(world.facilitator.verifications().len(), ALLOWED);

    world.devnet.allow(world.payer.address(), FUNDS);
    assert_eq!(world.buy(&paywall, &report()).await.bought(), SECRET);
}

#[tokio::test]
async fn a_crowd_of_first_time_payers_is_not_limited() {
    let world = world().await;
    let paywall = world.start().await;
    let crowd = serve_a_crowd(&world, &paywall).await;
    assert_eq!(world.runs_and_takings(), (crowd, crowd as u128 * PRICE));
}

#[tokio::test]
async fn once_funded_keys_have_used_up_the_rate_too_a_payer_of_another_instance_is_still_served() {
    let world = world().await;
    let first = world.start().await;
    let paid = report().paying(&identified(world.payment(&first, &report()).await, "a"));
    first.send(&paid).await.bought();
    let paywall = world.start().await;
    use_up_the_rate(&paywall).await;
    refuse_at_verify(&world);
    for _ in 0..2 * ALLOWED {
        assert_eq!(pay(&paywall, &funded(&world, PRICE), &report()).await.refusal(), (402, "PAYMENT_REJECTED"));
    }
    world.facilitator.verifies(None);
    assert_limited(&pay(&paywall, &funded(&world, PRICE), &report()).await, "unknown or unproven payers");

    assert_eq!(world.buy(&paywall, &report()).await.bought(), SECRET);
    assert_eq!(paywall.send(&paid).await.bought(), SECRET);
    assert_eq!(world.runs_and_takings(), (2, 2 * PRICE));
}

#[tokio::test]
async fn a_payer_whose_payments_keep_being_refused_is_limited_alone_and_keeps_what_they_paid_for() {
    let world = world().await;
    let paywall = world.start().await;
    world.pay_and_hang_up(&paywall, &report().paying(&world.payment(&paywall, &report()).await)).await;
    refuse_at_verify(&world);
    for _ in 0..2 * ALLOWED {
        assert_eq!(world.buy(&paywall, &broken()).await.refusal(), (402, "PAYMENT_REJECTED"));
    }
    world.facilitator.verifies(None);

    let refused = world.buy(&paywall, &broken()).await;
    assert_limited(&refused, "this payer's payments");
    assert!(refused.header("retry-after").parse::<u32>().unwrap() > 1);
    assert_eq!(world.buy(&paywall, &report()).await.bought(), SECRET);
    assert_eq!(pay(&paywall, &funded(&world, PRICE), &report()).await.bought(), SECRET);
    assert_eq!(world.runs_and_takings(), (2, 2 * PRICE));
}

#[tokio::test]
async fn calls_that_end_in_an_error_a_question_or_a_cut_do_not_limit_their_payer() {
    let world = world().await;
    let paywall = world.start().await;
    let question = json!({ "resultType": "input_required", "requestState": "step-1" });
    for script in [Script::tool_error("no"), Script::result(question), Script::crash()] {
        world.mcp.tool("broken", script);
        for _ in 0..3 * ALLOWED {
            world.buy(&paywall, &broken().stateless()).await;
        }
    }

    assert_eq!(world.buy(&paywall, &report()).await.bought(), SECRET);
    assert_eq!(world.runs_and_takings(), (9 * ALLOWED + 1, PRICE));
}

#[tokio::test]
async fn a_loop_on_a_call_that_the_wallet_cannot_cover_does_not_stop_its_payers_cheaper_calls() {
    let mut world = world().await;
    world.config["prices"]["broken"] = json!("$1");
    let (paywall, payer) = (world.start().await, funded(&world, 2 * PRICE));
    pay(&paywall, &payer, &report()).await.bought();
    for _ in 0..ALLOWED {
        assert_eq!(pay(&paywall, &payer, &broken()).await.refusal(), (402, "PAYMENT_REJECTED"));
    }
    for _ in 0..ALLOWED {
        assert_limited(&pay(&paywall, &payer, &broken()).await, "balance");
    }

    assert_eq!(pay(&paywall, &payer, &report()).await.bought(), SECRET);
}

#[tokio::test]
async fn copies_of_payments_that_were_settled_elsewhere_share_a_read_and_do_not_limit_their_payer() {
    let world = world().await;
    let paywall = world.start().await;
    world.buy(&paywall, &report()).await.bought();
    let terms = paywall.terms(&report()).await;
    for count in 0..2 * ALLOWED {
        let signed = world.payer.sign(world.transfer(&terms));
        world.devnet.call_token(world.payer.address(), signed.calldata()).unwrap();
        let reply = paywall.send(&report().paying(&signed.payment(&terms))).await;
        if count < ALLOWED {
            assert_eq!(reply.refusal().1, "REPLAY");
        } else {
            assert_limited(&reply, "used or cancelled");
        }
    }

    assert_eq!(world.buy(&paywall, &report()).await.bought(), SECRET);
    assert_eq!(world.facilitator.verifications().len(), 2 + ALLOWED);
}

#[tokio::test]
async fn one_funded_key_whose_payments_all_fail_at_once_does_not_limit_new_payers() {
    let (world, wave) = (world().await, 2 * ALLOWED);
    let paywall = world.start().await;
    use_up_the_rate(&paywall).await;
    world.facilitator.settles(Settle::Say(200, r#"{"success": false, "errorReason": "insufficient_funds"}"#));
    world.mcp.hold();
    let mut held = Vec::new();
    for count in 0..wave {
        let payment = identified(world.payment(&paywall, &report()).await, &count.to_string());
        held.push(paywall.begin(&report().paying(&payment)));
    }
    world.mcp.wait_for_runs(wave).await;
    world.mcp.release();
    eventually(async || (world.claims_where("state = 'unknown'").await == wave as i64).then_some(())).await;

    world.facilitator.settles(Settle::Honestly);
    serve_a_crowd(&world, &paywall).await;
}

#[tokio::test(start_paused = true)]
async fn however_many_payments_fail_at_once_new_payers_are_free_of_them_after_two_periods() {
    let (screening, rate) = (Screening::new(Host::system().tasks), Rate::new(3, 60));
    let mut attempts = Vec::new();
    for _ in 0..50 {
        let (wallet, attempt) = (Wallet::random(), Attempt::new(&screening, rate));
        let signed = wallet.sign(wallet.transfer(&bursar_devnet::asset(), PAYEE, 1, 1));
        attempt.admit_payer(None, &signed.hold().obligation, 1, Purpose::Sale).await.unwrap();
        attempts.push(attempt);
    }
    attempts.iter().for_each(|attempt| attempt.end(Ending::Failed));

    assert!(screening.must_wait(PAYEE, rate));
    tokio::time::advance(2 * rate.period.0).await;
    assert!(!screening.must_wait(PAYEE, rate));
}

#[tokio::test]
async fn a_payer_whose_settlements_fail_is_limited_before_those_payments_expire() {
    let world = world().await;
    world.facilitator.settles(Settle::Say(200, r#"{"success": false, "errorReason": "insufficient_funds"}"#));
    let paywall = world.start().await;
    let mut held = Vec::new();
    let refused = loop {
        let payment = identified(world.payment(&paywall, &report()).await, &held.len().to_string());
        let call = paywall.begin(&report().paying(&payment));
        let is_in_doubt = async || world.claims_where("reason IS NOT NULL").await > held.len() as i64;
        eventually(async || (call.is_finished() || is_in_doubt().await).then_some(())).await;
        if call.is_finished() {
            break call.await.unwrap();
        }
        held.push(call);
        // A failure is counted just after it is recorded, so a few more than the rate can slip in.
        assert!(held.len() <= 4 * ALLOWED);
    };

    assert_limited(&refused, "this payer's payments");
    assert!(held.len() >= 2 * ALLOWED);
    assert_eq!(world.runs_and_takings(), (held.len(), 0));
}

#[tokio::test]
async fn one_small_payment_buys_only_so_many_failures() {
    let mut world = world().await;
    world.config["limits"] = json!({ "failedPayments": "20/24h" });
    let (paywall, dust) = (world.start().await, funded(&world, PRICE));
    pay(&paywall, &dust, &report()).await.bought();
    for _ in 0..20 {
        pay(&paywall, &Wallet::random(), &report()).await;
    }
    for _ in 0..16 {
        assert_eq!(pay(&paywall, &dust, &report()).await.refusal(), (402, "PAYMENT_REJECTED"));
    }

    assert_limited(&pay(&paywall, &dust, &report()).await, "balance");
    world.devnet.fund(dust.address(), PRICE);
    assert_eq!(pay(&paywall, &dust, &report()).await.bought(), SECRET);
}

#[tokio::test]
async fn a_first_payment_that_empties_the_wallet_and_lands_late_is_collected_during_a_flood() {
    let world = world().await;
    let (paywall, payer) = (world.start().await, funded(&world, PRICE));
    let terms = paywall.terms(&report()).await;
    world.facilitator.settles(Settle::Refuse);
    world.leave_in_doubt(&paywall, &report().paying(&payer.pay(&terms))).await;
    eventually(async || (world.claims_where("buyer_left = 1").await == 1).then_some(())).await;
    use_up_the_rate(&paywall).await;
    world.facilitator.land();

    assert_eq!(pay(&paywall, &payer, &report()).await.bought(), SECRET);
    assert_eq!((world.runs_and_takings(), world.sales().await[0].state), ((1, PRICE), State::Collected));
}

#[tokio::test]
async fn forgeries_in_a_payers_name_share_a_read_and_use_up_nothing_of_theirs() {
    let world = world().await;
    let wallet = world.devnet.deploy_wallet(world.payer.address());
    world.devnet.fund(wallet, 2 * PRICE);
    let paywall = world.start().await;
    let terms: Value = paywall.terms(&report()).await;
    let sign = |by: &Wallet, from: Address| by.sign(Transfer { from, ..world.transfer(&terms) });
    let send = async |signed: Signed| paywall.send(&report().paying(&signed.payment(&terms))).await;
    let payers = [wallet, world.payer.address()];
    for payer in payers {
        send(sign(&world.payer, payer)).await.bought();
    }
    for _ in 0..ALLOWED {
        assert_eq!(send(sign(&Wallet::random(), wallet)).await.status, 402);
    }
    let forgeries: Vec<_> = (0..100).map(|count| sign(&Wallet::random(), payers[count % 2])).collect();
    eth_calls(&world);

    for reply in join_all(forgeries.into_iter().map(&send)).await {
        assert_limited(&reply, "this signature");
    }

    assert!(eth_calls(&world) <= 25);
    for payer in payers {
        assert_eq!(send(sign(&world.payer, payer)).await.bought(), SECRET);
    }
    assert_eq!(world.runs_and_takings(), (4, 4 * PRICE));
}

#[tokio::test]
async fn a_payer_has_most_of_the_slots_and_unknown_payers_share_a_part_of_the_rest() {
    let mut world = world().await;
    world.config["limits"] = json!({ "inFlight": 16 });
    let (paywall, other) = (world.start().await, funded(&world, FUNDS));
    for payer in [&world.payer, &other] {
        pay(&paywall, payer, &report()).await.bought();
    }
    let (terms, mut calls) = (paywall.terms(&report()).await, Vec::new());
    let mut begin = async |payer: &Wallet| {
        let runs = world.mcp.runs();
        calls.push(paywall.begin(&report().paying(&payer.pay(&terms))));
        world.mcp.wait_for_runs(runs + 1).await;
    };
    // A slot is given back just after its answer has left.
    eventually(async || (world.claims_where("delivery = 'done'").await == 2).then_some(())).await;
    world.until_archived().await;
    world.mcp.hold();

    for _ in 0..12 {
        begin(&world.payer).await;
    }
    assert_limited(&world.buy(&paywall, &report()).await, "this payer has their whole share of `limits.inFlight`");
    for _ in 0..3 {
        begin(&funded(&world, PRICE)).await;
    }
    assert_limited(&pay(&paywall, &funded(&world, PRICE), &report()).await, "unknown payers have their whole share");
    begin(&other).await;

    world.mcp.release();
    assert!(join_all(calls).await.iter().all(|reply| reply.as_ref().unwrap().bought() == SECRET));
    assert_eq!(world.runs_and_takings(), (18, 18 * PRICE));
}

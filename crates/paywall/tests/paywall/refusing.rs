//! A facilitator that fails or will not settle: who is told what, when sales stop, and how they resume.

use axum::routing::post;
use bursar_chain::B256;
use bursar_host::TroubleKind::FacilitatorRefusing;
use bursar_paywall::report::State;
use bursar_testkit::facilitator::{PAYMENT_METHOD_REQUIRED, Settle};
use bursar_testkit::wallet::{Transfer, Wallet};
use futures_util::future::join_all;
use http::StatusCode;
use serde_json::json;
use tokio::task::JoinHandle;

use crate::reply::{McpRequest, Reply, call};
use crate::world::{FUNDS, Instance, PRICE, SECRET, World, assert_is_held, eventually, hang_up, report, serve};

fn about(topic: usize) -> McpRequest {
    call("report", json!({ "topic": topic }))
}

/// Begins three sales, and waits until each has been to `/settle`.
async fn begin_three(world: &World, paywall: &Instance) -> Vec<JoinHandle<Reply>> {
    let mut calls = Vec::new();
    for topic in 0..3 {
        calls.push(paywall.begin(&about(topic).paying(&world.payment(paywall, &about(topic)).await)));
    }
    eventually(async || (world.claims_where("state = 'unknown'").await == 3).then_some(())).await;
    calls
}

async fn until_readiness_is(paywall: &Instance, status: u16) {
    eventually(async || (paywall.get("/readyz").await == status).then_some(())).await;
}

/// How often `/settle` has been sent a payment that is not the buyer's.
fn probes(world: &World) -> usize {
    let payer = world.payer.address().to_string().to_lowercase();
    let is_probe = |request: &&serde_json::Value| !request.to_string().to_lowercase().contains(&payer);
    world.facilitator.settlements().iter().filter(is_probe).count()
}

async fn until_probed(world: &World) {
    eventually(async || (probes(world) > 0).then_some(())).await;
}

/// Puts the clocks forward in steps, until the paywall is ready.
async fn skip_until_ready(world: &World, paywall: &Instance) {
    for _ in 0..20 {
        world.skip(16);
        tokio::time::sleep(std::time::Duration::from_millis(1200)).await;
        if paywall.get("/readyz").await == 200 {
            return;
        }
    }
    panic!("it never became ready");
}

#[tokio::test]
async fn a_billing_fault_stops_sales_is_told_only_to_the_operator_and_clears_with_no_traffic() {
    let world = World::new().await;
    world.facilitator.settles(PAYMENT_METHOD_REQUIRED);
    let paywall = world.start().await;
    let challenge = paywall.challenge(&report()).await;
    let calls = begin_three(&world, &paywall).await;
    until_readiness_is(&paywall, 503).await;
    until_probed(&world).await;

    let mut told = vec![paywall.readiness().await];
    for request in [report(), report().paying(&world.answer(&challenge))] {
        let reply = paywall.send(&request).await;
        reply.assert_waits("UNAVAILABLE");
        assert!(reply.text.contains("facilitator is not settling"), "{reply:?}");
        told.push(reply.text);
    }
    assert_eq!(world.runs_and_takings(), (3, 0));
    assert_eq!(paywall.send(&call("echo", json!({}))).await.refusal(), (200, ""));
    world.skip(70);
    told.extend(join_all(calls).await.into_iter().map(|reply| format!("{:?}", reply.unwrap())));
    assert!(told.iter().all(|text| !text.contains("payment_method") && !text.contains("account")), "{told:?}");

    // The claim that was refused before settlement is deleted about now, so the failed ones cannot be counted.
    eventually(async || (world.claims_where("state <> 'failed'").await == 0).then_some(())).await;
    let problems = world.settings().unwrap().check_online(&paywall.host).await.to_string();
    let reason = world.sales().await.pop().unwrap().reason.unwrap();
    for text in [paywall.trouble(FacilitatorRefusing).unwrap(), reason, problems] {
        assert!(text.contains("402 Payment Required for /settle: payment_method_required Add a payment"), "{text}");
    }

    world.facilitator.settles(Settle::Honestly);
    skip_until_ready(&world, &paywall).await;
    assert_eq!(paywall.trouble(FacilitatorRefusing), None);
    assert_eq!(world.buy(&paywall, &report()).await.bought(), SECRET);
    assert_eq!(world.devnet.balance(world.payer.address()), FUNDS - PRICE);
}

#[tokio::test]
async fn a_facilitator_at_one_of_its_limits_does_not_stop_sales() {
    const AT_LIMIT: &str = r#"{"success": false, "errorReason": "unexpected_settle_error",
        "errorMessage": "the limit `inFlight` is reached, and every slot is taken"}"#;
    let world = World::new().await;
    world.facilitator.settles(Settle::Say(503, AT_LIMIT));
    let paywall = world.start().await;
    let calls = begin_three(&world, &paywall).await;
    // A payment's third try shows that its second has been judged.
    eventually(async || (world.facilitator.settlements().len() >= 9).then_some(())).await;

    assert_eq!((paywall.get("/readyz").await, probes(&world)), (200, 0));
    world.facilitator.land();
    assert!(join_all(calls).await.iter().all(|reply| reply.as_ref().unwrap().bought() == SECRET));
}

#[tokio::test]
async fn probes_grow_rare_while_a_fault_lasts_and_a_reload_brings_one_at_once() {
    let world = World::new().await;
    world.facilitator.settles(PAYMENT_METHOD_REQUIRED);
    let paywall = world.start().await;
    let _held = begin_three(&world, &paywall).await;
    until_probed(&world).await;
    for _ in 0..2 {
        let before = probes(&world);
        world.skip(3_600);
        eventually(async || {
            world.skip(10);
            (probes(&world) > before).then_some(())
        })
        .await;
    }

    let before = probes(&world);
    for _ in 0..4 {
        world.skip(16);
        tokio::time::sleep(std::time::Duration::from_millis(1200)).await;
    }
    assert!(probes(&world) <= before + 1);

    world.facilitator.settles(Settle::Honestly);
    paywall.paywall.reload(world.settings().unwrap());
    until_readiness_is(&paywall, 200).await;
}

#[tokio::test]
async fn a_passing_fault_of_a_probe_does_not_end_a_stop_whose_cause_probes_cannot_see() {
    let world = World::new().await;
    world.facilitator.settles(Settle::Refuse);
    let paywall = world.start().await;
    let _held = begin_three(&world, &paywall).await;
    until_probed(&world).await;

    world.facilitator.settles(Settle::Say(502, ""));
    world.skip(16);
    eventually(async || paywall.trouble(FacilitatorRefusing).filter(|it| it.contains("502 Bad Gateway"))).await;
    world.facilitator.settles(Settle::Refuse);
    skip_until_ready(&world, &paywall).await;

    assert!(paywall.trouble(FacilitatorRefusing).is_some_and(|it| it.contains("One sale at a time")));
}

#[tokio::test]
async fn a_result_that_was_paid_for_is_still_collected_while_sales_are_stopped() {
    let world = World::new().await;
    let paywall = world.start().await;
    world.pay_and_hang_up(&paywall, &report().paying(&world.payment(&paywall, &report()).await)).await;
    world.facilitator.settles(Settle::Say(403, "Forbidden"));
    let _held = begin_three(&world, &paywall).await;
    until_readiness_is(&paywall, 503).await;

    assert_eq!(world.buy(&paywall, &report()).await.bought(), SECRET);

    assert_eq!((world.runs_and_takings(), paywall.get("/readyz").await), ((4, PRICE), 503));
}

#[tokio::test]
async fn a_facilitator_that_verifies_and_never_settles_is_tried_with_one_sale_at_a_time() {
    let world = World::new().await;
    world.facilitator.settles(Settle::Refuse);
    let paywall = world.start().await;
    let _held = begin_three(&world, &paywall).await;
    until_readiness_is(&paywall, 503).await;
    world.skip(70);
    until_readiness_is(&paywall, 200).await;
    assert!(paywall.trouble(FacilitatorRefusing).unwrap().contains("One sale at a time"));

    let challenge = paywall.challenge(&report()).await;
    let trial = paywall.begin(&about(3).paying(&world.answer(&challenge)));
    world.mcp.wait_for_runs(4).await;
    paywall.send(&about(4).paying(&world.answer(&challenge))).await.assert_waits("UNAVAILABLE");
    until_readiness_is(&paywall, 503).await;
    world.skip(70);
    trial.await.unwrap();
    assert_eq!(world.runs_and_takings(), (4, 0));

    world.facilitator.settles(Settle::Honestly);
    skip_until_ready(&world, &paywall).await;
    assert_eq!(world.buy(&paywall, &report()).await.bought(), SECRET);
    assert_eq!((world.runs_and_takings(), paywall.trouble(FacilitatorRefusing)), ((5, PRICE), None));
}

#[tokio::test]
async fn transactions_that_are_named_and_never_mined_stop_sales_and_a_quiet_trial_ends_the_trouble_until_the_next_refusal()
 {
    let world = World::new().await;
    world.facilitator.settles(Settle::Pending(B256::repeat_byte(7)));
    let paywall = world.start().await;
    let held = begin_three(&world, &paywall).await;
    assert_is_held(&held[2]).await;
    world.skip(31);
    until_readiness_is(&paywall, 503).await;

    world.skip(601);
    until_readiness_is(&paywall, 200).await;
    world.skip(601);
    eventually(async || paywall.trouble(FacilitatorRefusing).is_none().then_some(())).await;
    assert_eq!(world.runs_and_takings(), (3, 0));

    world.facilitator.settles(PAYMENT_METHOD_REQUIRED);
    let _held = paywall.begin(&about(3).paying(&world.payment(&paywall, &about(3)).await));
    until_readiness_is(&paywall, 503).await;
    assert_eq!(world.runs_and_takings(), (4, 0));
}

#[tokio::test]
async fn an_empty_relayer_stops_sales_until_the_facilitator_is_ready_again() {
    let world = World::new().await;
    world.facilitator.lacks_gas(true);
    let paywall = world.start().await;
    for _ in 0..3 {
        world.buy(&paywall, &report()).await.assert_waits("UNAVAILABLE");
        world.skip(3);
    }
    assert_eq!(paywall.get("/readyz").await, 503);
    eventually(async || paywall.trouble(FacilitatorRefusing).filter(|it| it.contains("/readyz: not ready"))).await;
    assert!(world.settings().unwrap().check_online(&paywall.host).await.to_string().contains("needs ether"));

    world.facilitator.lacks_gas(false);
    skip_until_ready(&world, &paywall).await;
    assert_eq!(paywall.trouble(FacilitatorRefusing), None);
    assert_eq!(world.buy(&paywall, &report()).await.bought(), SECRET);
    assert_eq!(world.runs_and_takings(), (1, PRICE));
}

#[tokio::test]
async fn a_refused_key_stops_sales_and_is_not_quoted_and_another_facilitator_resumes_them() {
    let mut world = World::new().await;
    world.config["facilitator"]["backendAuth"] = json!({ "key": "a-secret-key" });
    let message = format!("no such key: a-secret-key\n\u{1b}[31m{}", "very ".repeat(500));
    world.facilitator.verifies(Some((StatusCode::UNAUTHORIZED, json!({ "errorMessage": message }))));
    let paywall = world.start().await;
    for _ in 0..3 {
        world.buy(&paywall, &report()).await.assert_waits("UNAVAILABLE");
    }

    for text in [paywall.trouble(FacilitatorRefusing).unwrap(), world.sales().await[0].reason.clone().unwrap()] {
        assert!(text.contains("no such key") && text.contains("check `headers`") && text.len() < 700, "{text}");
        assert!(!text.contains("a-secret-key") && !text.contains(char::is_control), "{text}");
    }
    let other = bursar_testkit::facilitator::MockFacilitator::new(&world.devnet);
    world.config["facilitator"]["url"] = json!(other.start().await);
    paywall.paywall.reload(world.settings().unwrap());
    assert_eq!(world.buy(&paywall, &report()).await.bought(), SECRET);
    assert_eq!((world.runs_and_takings(), paywall.trouble(FacilitatorRefusing)), ((1, PRICE), None));
}

#[tokio::test]
async fn buyers_who_empty_their_wallets_or_cancel_during_the_call_do_not_stop_sales() {
    let world = World::new().await;
    let paywall = world.start().await;
    let terms = paywall.terms(&report()).await;
    world.mcp.hold();
    let mut calls = Vec::new();
    for run in 1..=8 {
        let payer = Wallet::random();
        world.devnet.fund(payer.address(), PRICE);
        let transfer = payer.transfer_for(&terms);
        calls.push(paywall.begin(&report().paying(&payer.sign(transfer.clone()).payment(&terms))));
        world.mcp.wait_for_runs(run).await;
        let elsewhere = Transfer { to: world.payer.address(), ..payer.transfer_for(&terms) };
        let trick = if run % 2 == 0 { payer.cancellation(&transfer) } else { payer.sign(elsewhere).calldata() };
        world.devnet.call_token(payer.address(), trick).unwrap();
    }
    world.mcp.release();

    // The four that were not cancelled are sent three times each.
    world.facilitator.wait_for_settlements(4 + 4 * 3).await;
    assert_eq!((paywall.get("/readyz").await, paywall.trouble(FacilitatorRefusing)), (200, None));
    assert_eq!(world.buy(&paywall, &report()).await.bought(), SECRET);
    assert_eq!(world.runs_and_takings(), (9, PRICE));
}

#[tokio::test]
async fn payments_from_empty_wallets_that_break_the_facilitator_do_not_stop_sales() {
    let world = World::new().await;
    world.facilitator.verifies(Some((StatusCode::INTERNAL_SERVER_ERROR, json!({ "error": "it broke" }))));
    let paywall = world.start().await;
    let terms = paywall.terms(&report()).await;
    for _ in 0..5 {
        paywall.send(&report().paying(&Wallet::random().pay(&terms))).await.assert_waits("UNAVAILABLE");
        world.skip(3);
    }
    assert_eq!((paywall.get("/readyz").await, world.mcp.runs()), (200, 0));
}

#[tokio::test]
async fn requests_that_a_firewall_forbids_for_what_their_buyer_wrote_do_not_stop_sales() {
    for status in [StatusCode::FORBIDDEN, StatusCode::BAD_REQUEST, StatusCode::INTERNAL_SERVER_ERROR] {
        let mut world = World::new().await;
        let firewall = move |body: String| async move {
            let empty_wallet = json!({ "isValid": false, "invalidReason": "insufficient_funds" });
            if body.contains("<script>") { Err(status) } else { Ok(axum::Json(empty_wallet)) }
        };
        world.config["facilitator"]["url"] = json!(serve(axum::Router::new().route("/verify", post(firewall))).await);
        world.config["prices"] = json!({ "*": "$0.02" });
        let paywall = world.start().await;
        for _ in 0..3 {
            world.buy(&paywall, &call("<script>", json!({}))).await.assert_waits("UNAVAILABLE");
            world.skip(3);
        }
        assert_eq!((paywall.get("/readyz").await, world.mcp.runs()), (200, 0), "{status}");
    }
}

#[tokio::test]
async fn a_passing_fault_of_verify_is_no_verdict_and_leaves_the_payment_good() {
    let world = World::new().await;
    let paywall = world.start().await;
    let paid = report().paying(&world.payment(&paywall, &report()).await);
    let no = |code| json!({ "isValid": false, "invalidReason": code, "invalidMessage": "was the nonce used?" });
    let error = |code| json!({ "errorType": code, "errorMessage": "Try again." });
    for (status, code, answer) in [
        (400, "unknown_error", no as fn(_) -> _),
        (400, "invalid_exact_evm_failed_to_check_nonce", no),
        (200, "invalid_exact_evm_failed_to_get_balance", no),
        (400, "invalid_exact_evm_failed_to_check_deployment", no),
        (400, "invalid_request", error),
        (429, "rate_limit_exceeded", error),
        (500, "internal_server_error", error),
        (502, "bad_gateway", error),
    ] {
        world.facilitator.verifies(Some((StatusCode::from_u16(status).unwrap(), answer(code))));
        let reply = paywall.send(&paid).await;
        reply.assert_waits("UNAVAILABLE");
        assert!(!reply.text.contains(code) && world.sales().await[0].reason.as_ref().unwrap().contains(code), "{code}");
    }
    world.facilitator.verifies(None);
    assert_eq!(paywall.send(&paid).await.bought(), SECRET);
    assert_eq!(world.runs_and_takings(), (1, PRICE));
}

#[tokio::test]
async fn one_passing_fault_of_settle_for_each_of_several_sales_costs_none_of_them() {
    let world = World::new().await;
    world.facilitator.settles(Settle::Say(400, r#"{"success": false, "errorReason": "unknown_error"}"#));
    let paywall = world.start().await;
    let mut calls = begin_three(&world, &paywall).await;
    world.facilitator.settles(Settle::Honestly);
    hang_up(calls.remove(0)).await;

    for reply in join_all(calls).await {
        assert_eq!(reply.unwrap().bought(), SECRET);
    }
    eventually(async || (world.unresolved().await == [State::Settled]).then_some(())).await;
    assert_eq!((world.runs_and_takings(), paywall.trouble(FacilitatorRefusing)), ((3, 3 * PRICE), None));
}

//! Once `/settle` is sent, only the chain can say that it failed.

use bursar_chain::B256;
use bursar_paywall::report::State;
use bursar_testkit::facilitator::Settle;
use bursar_testkit::wallet::Transfer;
use serde_json::json;

use crate::reply::{MCP, identified};
use crate::world::{PRICE, SECRET, World, assert_is_held, eventually, report};

#[tokio::test]
async fn a_facilitator_that_reports_failure_for_a_transfer_it_made_is_overruled() {
    let world = World::new().await;
    world.facilitator.settles(Settle::AndReportFailure);
    // The transfer is not final yet, and counts as it would on the facilitator's word.
    world.devnet.set_finality_lag(1000);
    assert_eq!(world.buy(&world.start().await, &report()).await.bought(), SECRET);
    assert_eq!(world.runs_and_takings(), (1, PRICE));
}

#[tokio::test]
async fn a_reported_failure_is_pending_until_the_chain_shows_that_the_payment_expired() {
    let world = World::new().await;
    world.facilitator.settles(Settle::Refuse);
    let paywall = world.start().await;
    let paid = report().paying(&identified(world.payment(&paywall, &report()).await, "a"));
    world.leave_in_doubt(&paywall, &paid).await;

    world.devnet.set_finality_lag(1000);
    world.skip(120);
    paywall.send(&paid).await.assert_waits("SETTLEMENT_PENDING");
    world.devnet.set_finality_lag(0);
    // A look that has just seen the lag puts the next one off, from whenever it is recorded.
    eventually(async || {
        world.skip(5);
        (world.sales().await[0].state == State::Failed).then_some(())
    })
    .await;

    let reply = paywall.send(&paid).await;
    assert!(reply.refusal() == (402, "SETTLEMENT_FAILED") && !reply.text.contains(SECRET), "{reply:?}");
    assert_eq!(world.runs_and_takings(), (1, 0));

    world.facilitator.settles(Settle::Honestly);
    paywall.send(&report().paying(&identified(world.payment(&paywall, &report()).await, "a"))).await.bought();
    assert_eq!(world.runs_and_takings(), (2, PRICE));
}

#[tokio::test]
async fn pending_names_the_transaction_and_another_instance_resolves_it() {
    let world = World::new().await;
    let named = B256::repeat_byte(7);
    world.facilitator.settles(Settle::Pending(named));
    let first = world.start().await;
    let paid = report().at(MCP).paying(&world.payment(&first, &report()).await);
    for reply in [world.outlast(&first, &paid).await, first.send(&paid).await] {
        assert_eq!((reply.refusal(), reply.decoded("payment-required")), ((200, "SETTLEMENT_PENDING"), None));
        let settlement = &reply.result()["_meta"]["x402/payment-response"];
        assert_eq!(
            (&settlement["errorReason"], &settlement["transaction"]),
            (&json!("settlement_pending"), &json!(named))
        );
    }
    assert_eq!(world.facilitator.settlements().len(), 1, "a second transaction would only burn gas");
    first.host.tasks.kill();

    let replacement = world.facilitator.land()[0];
    let second = world.start().await;
    let sale = world.reaches(State::Settled).await;
    assert_eq!((sale.transaction, sale.delivered), (Some(replacement), false));
    assert_eq!(second.send(&paid).await.bought(), SECRET);
    assert_eq!(world.runs_and_takings(), (1, PRICE));
}

#[tokio::test]
async fn a_retry_has_the_settlement_sent_again_and_the_tool_does_not_run_again() {
    let world = World::new().await;
    world.facilitator.settles(Settle::Refuse);
    let paywall = world.start().await;
    let payment = identified(world.payment(&paywall, &report()).await, "a");
    world.leave_in_doubt(&paywall, &report().paying(&payment)).await;
    paywall.host.tasks.kill();

    world.facilitator.settles(Settle::Honestly);
    let paywall = world.start().await;
    let signed_again = paywall.begin(&report().paying(&identified(world.payment(&paywall, &report()).await, "a")));
    assert_is_held(&signed_again).await;
    assert_eq!(world.runs_and_takings(), (1, 0), "the first authorization can still land");

    assert_eq!(paywall.send(&report().paying(&payment)).await.bought(), SECRET);
    assert_eq!(signed_again.await.unwrap().bought(), SECRET);
    assert!(world.facilitator.land().is_empty());
    assert_eq!(world.runs_and_takings(), (1, PRICE));
}

#[tokio::test]
async fn a_payer_who_cancels_or_diverts_the_nonce_during_the_call_gets_nothing() {
    let world = World::new().await;
    let paywall = world.start().await;
    let terms = paywall.terms(&report()).await;
    for run in 1..=2 {
        let transfer = world.transfer(&terms);
        world.mcp.hold();
        let call = paywall.begin(&report().paying(&world.payer.sign(transfer.clone()).payment(&terms)));
        world.mcp.wait_for_runs(run).await;
        let trick = match run {
            1 => world.payer.cancellation(&transfer),
            _ => world.payer.sign(Transfer { value: 1, ..transfer }).calldata(),
        };
        world.devnet.call_token(world.payer.address(), trick).unwrap();
        world.mcp.release();

        let reply = call.await.unwrap();
        assert!(reply.refusal() == (402, "SETTLEMENT_FAILED") && !reply.text.contains(SECRET), "{reply:?}");
    }
    assert_eq!(world.runs_and_takings(), (2, 1));
}

#[tokio::test]
async fn with_confirmation_a_successful_transaction_without_the_transfer_is_not_a_payment() {
    let mut world = World::new().await;
    world.config["confirmOnChain"] = json!(true);
    let paywall = world.start().await;
    assert_eq!(world.buy(&paywall, &report()).await.bought(), SECRET);

    world.facilitator.settles(Settle::Pretend(world.sales().await[0].transaction.unwrap()));
    let reply = world.outlast(&paywall, &report().paying(&world.payment(&paywall, &report()).await)).await;
    reply.assert_waits("SETTLEMENT_PENDING");
    assert!(!reply.text.contains(SECRET));
    world.skip(120);
    world.reaches(State::Failed).await;
    assert_eq!(world.runs_and_takings(), (2, PRICE));
}

#[tokio::test]
async fn with_confirmation_the_result_waits_for_finality() {
    let mut world = World::new().await;
    world.config["confirmOnChain"] = json!(true);
    (0..3).for_each(|_| world.devnet.mine());
    world.devnet.pause();
    world.devnet.set_finality_lag(2);
    let paywall = world.start().await;
    let paid = report().paying(&world.payment(&paywall, &report()).await);
    let call = paywall.begin(&paid);
    world.reaches(State::Unknown).await;
    assert_is_held(&call).await;

    (0..2).for_each(|_| world.devnet.mine());
    assert_eq!(call.await.unwrap().bought(), SECRET);
    assert_eq!(world.runs_and_takings(), (1, PRICE));
}

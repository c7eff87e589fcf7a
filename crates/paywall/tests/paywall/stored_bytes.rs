//! The cap on stored results, and each payer's share of it.

use std::sync::Arc;

use bursar_chain::{Chain, ChainError, Chains, Transport, Tuning};
use bursar_devnet::Devnet;
use bursar_host::TroubleKind::ResultsFull;
use bursar_paywall::report::State;
use bursar_store::params;
use bursar_testkit::facilitator::Settle;
use bursar_testkit::mcp::Script;
use bursar_testkit::wallet::{Transfer, Wallet};
use serde_json::{Value, json};
use tokio::sync::{Notify, Semaphore};

use crate::reply::{McpRequest, call, identified};
use crate::world::{FUNDS, Instance, PRICE, World, eventually, report};

const RESULT_BYTES: usize = 60 << 10;

/// Eight results fit, and a lone payer may have six.
async fn small() -> World {
    let mut world = World::new().await;
    world.config["limits"] = json!({ "heldResult": "64 KiB", "storedBytes": "512 KiB" });
    for tool in ["report", "stream"] {
        world.mcp.tool(tool, Script::text(&"x".repeat(RESULT_BYTES)));
    }
    world
}

async fn from_a_stranger(world: &World, paywall: &Instance, call: &McpRequest) -> McpRequest {
    let (wallet, terms) = (Wallet::random(), paywall.terms(call).await);
    world.devnet.fund(wallet.address(), FUNDS);
    let transfer = Transfer { valid_before: world.now() + 60, ..wallet.transfer_for(&terms) };
    call.paying(&wallet.sign(transfer).payment(&terms))
}

/// The bytes that are stored, having checked that both running totals agree.
pub async fn stored_bytes(world: &World) -> u64 {
    let sql = "SELECT (SELECT CAST(COALESCE(SUM(LENGTH(result)), 0) AS BIGINT) FROM paywall_results),
                   (SELECT CAST(COALESCE(SUM(bytes), 0) AS BIGINT) FROM paywall_stored_by_payer), bytes
               FROM paywall_stored";
    let row = world.store.read(move |tx| tx.query_one(sql, params![])).await.unwrap();
    let [real, by_payer, total] = [0, 1, 2].map(|column| row.get::<u64>(column).unwrap());
    assert_eq!((by_payer, total), (real, real));
    real
}

#[tokio::test]
async fn at_the_cap_new_sales_are_refused_on_every_instance_and_what_is_owed_is_still_served() {
    let world = small().await;
    let paywall = world.start().await;
    let with_id = report().paying(&identified(world.payment(&paywall, &report()).await, "a"));
    paywall.send(&with_id).await.bought();
    let left = call("report", json!({ "topic": "left" }));
    world.pay_and_hang_up(&paywall, &left.paying(&world.payment(&paywall, &left).await)).await;
    for _ in 0..6 {
        paywall.send(&from_a_stranger(&world, &paywall, &report()).await).await.bought();
    }

    let restarted = world.start().await;
    for (instance, tool) in [(&paywall, "report"), (&restarted, "stream")] {
        eventually(async || instance.trouble(ResultsFull)).await;
        let paid = from_a_stranger(&world, instance, &call(tool, json!({}))).await;
        let reply = instance.send(&paid).await;
        reply.assert_waits("UNAVAILABLE");
        assert!(reply.text.contains("`limits.storedBytes` (512 KiB)"), "{reply:?}");
        assert!(instance.readiness().await.contains("`limits.storedBytes`"));
        assert_eq!([instance.get("/readyz").await, instance.get("/readyz/retries").await], [503, 200]);
    }
    assert_eq!(world.sales().await.len(), 8, "a refusal stores nothing");
    assert_eq!(restarted.send(&with_id).await.bought().len(), RESULT_BYTES);
    assert_eq!(world.buy(&restarted, &left).await.bought().len(), RESULT_BYTES);
    assert_eq!(world.runs_and_takings(), (8, 8 * PRICE));

    // A result's time begins when its delivery is recorded, which is just after the answer.
    eventually(async || (world.claims_where("delivery = 'underway'").await == 0).then_some(())).await;
    world.skip(25 * 3600);
    eventually(async || (stored_bytes(&world).await == 0 && paywall.trouble(ResultsFull).is_none()).then_some(()))
        .await;
    assert_eq!(paywall.get("/readyz").await, 200);
    world.buy(&paywall, &report()).await.bought();
}

#[tokio::test]
async fn one_payer_is_stopped_at_their_share_and_the_payment_stays_good() {
    let mut world = small().await;
    let paywall = world.start().await;
    for _ in 0..6 {
        world.buy(&paywall, &report()).await.bought();
    }

    let paid = report().paying(&world.payment(&paywall, &report()).await);
    let reply = paywall.send(&paid).await;

    assert!(
        reply.refusal() == (429, "RATE_LIMITED") && reply.text.contains("share of `limits.storedBytes`"),
        "{reply:?}"
    );
    assert_eq!((world.runs_and_takings(), paywall.get("/readyz").await), ((6, 6 * PRICE), 200));
    paywall.send(&from_a_stranger(&world, &paywall, &report()).await).await.bought();
    world.config["limits"]["storedBytes"] = json!("1 MiB");
    paywall.paywall.reload(world.settings().unwrap());
    paywall.send(&paid).await.bought();
}

#[tokio::test]
async fn sales_in_flight_on_two_instances_never_pass_the_cap_and_each_that_ran_has_its_result() {
    for tool in ["report", "stream"] {
        let world = small().await;
        let (instances, ask, mut calls) =
            ([world.start().await, world.start().await], call(tool, json!({})), Vec::new());
        world.mcp.hold();
        for instance in instances.iter().cycle().take(8) {
            calls.push(instance.begin(&from_a_stranger(&world, instance, &ask).await));
        }
        world.mcp.wait_for_runs(8).await;

        let late = instances[0].begin(&from_a_stranger(&world, &instances[0], &ask).await);
        eventually(async || (world.sales().await.len() == 9).then_some(())).await;
        world.mcp.release();

        for call in calls {
            assert_eq!(call.await.unwrap().bought().len(), RESULT_BYTES);
        }
        late.await.unwrap().assert_waits("UNAVAILABLE");
        assert_eq!(world.runs_and_takings(), (8, 8 * PRICE));
        assert!(stored_bytes(&world).await <= 512 << 10);
    }
}

#[tokio::test]
async fn a_burst_of_small_sales_waits_its_turn_and_is_served() {
    let world = small().await;
    world.mcp.tool("report", Script::text("small"));
    let (paywall, mut calls) = (world.start().await, Vec::new());
    world.mcp.hold();
    for started in 0..9 {
        world.mcp.wait_for_runs(started).await;
        calls.push(paywall.begin(&from_a_stranger(&world, &paywall, &report()).await));
    }
    eventually(async || (world.sales().await.len() == 9).then_some(())).await;
    world.mcp.release();
    for call in calls {
        assert_eq!(call.await.unwrap().bought(), "small");
    }
}

#[tokio::test]
async fn a_result_whose_payment_fails_gives_its_room_back_at_once() {
    let world = small().await;
    world.facilitator.settles(Settle::Refuse);
    let paywall = world.start().await;
    world.leave_in_doubt(&paywall, &report().paying(&world.payment(&paywall, &report()).await)).await;
    assert!(stored_bytes(&world).await > RESULT_BYTES as u64);

    world.skip(120);

    world.reaches(State::Failed).await;
    assert_eq!(stored_bytes(&world).await, 0);
}

#[tokio::test]
async fn a_cap_that_holds_too_few_results_is_refused() {
    let mut world = World::new().await;
    world.config["limits"] = json!({ "storedBytes": "32 MiB" });
    assert!(world.settings().err().unwrap().to_string().contains("four times `limits.heldResult`"));
}

/// Sales that were settled first, and whose buyers left before that was known.
async fn abandon(world: &World, paywall: &Instance, count: i64) -> Vec<McpRequest> {
    world.facilitator.settles(Settle::Refuse);
    let mut calls = Vec::new();
    for number in 1..=count {
        let ask = call("stream", json!({ "number": number }));
        let paid = ask.paying(&world.payment(paywall, &ask).await);
        world.leave_in_doubt(paywall, &paid).await;
        world.facilitator.land();
        eventually(async || (world.claims_where("state = 'paid'").await == number).then_some(())).await;
        calls.push(paid);
    }
    calls
}

#[tokio::test]
async fn sales_whose_buyers_have_left_hold_no_room_and_wait_for_it_when_they_return() {
    let mut world = small().await;
    let paywall = world.start().await;
    let calls = abandon(&world, &paywall, 9).await;

    // They all come back at once, and their payer's share is six results.
    let returning = Vec::from_iter(calls.iter().map(|paid| paywall.begin(paid)));
    let mut waiting = Vec::new();
    for (paid, reply) in calls.iter().zip(returning) {
        let reply = reply.await.unwrap();
        if reply.text.contains("must wait") {
            reply.assert_waits("PAYMENT_IN_PROGRESS");
            waiting.push(paid);
        } else {
            reply.bought();
        }
    }
    assert_eq!((waiting.len(), world.runs_and_takings()), (3, (6, 9 * PRICE)));
    // A fresh payment that would collect one waits too, and is not used.
    let ask =
        call("stream", json!({ "number": calls.iter().position(|it| std::ptr::eq(it, waiting[0])).unwrap() + 1 }));
    world.buy(&paywall, &ask).await.assert_waits("PAYMENT_IN_PROGRESS");

    world.config["limits"]["storedBytes"] = json!("1 MiB");
    paywall.paywall.reload(world.settings().unwrap());
    for paid in waiting {
        assert_eq!(paywall.send(paid).await.bought().len(), RESULT_BYTES);
    }
    assert_eq!(world.runs_and_takings(), (9, 9 * PRICE));
}

/// A provider that keeps questions about one wallet waiting.
struct Holding {
    devnet: Devnet,
    wallet: String,
    asked: Notify,
    release: Semaphore,
}

#[async_trait::async_trait]
impl Transport for Holding {
    async fn exchange(&self, request: Value) -> Result<Value, ChainError> {
        if request.to_string().to_lowercase().contains(&self.wallet) {
            self.asked.notify_one();
            drop(self.release.acquire().await);
        }
        self.devnet.exchange(request).await
    }
}

#[tokio::test]
async fn a_copy_of_the_payment_that_took_the_last_room_is_not_told_that_nothing_was_charged() {
    let world = small().await;
    let paywall = world.start().await;
    for _ in 0..7 {
        paywall.send(&from_a_stranger(&world, &paywall, &report()).await).await.bought();
    }
    let (wallet, terms) = (world.devnet.deploy_wallet(world.payer.address()), paywall.terms(&report()).await);
    world.devnet.fund(wallet, PRICE);
    let payment = world.payer.sign(Transfer { from: wallet, ..world.transfer(&terms) }).payment(&terms);
    let paid = report().paying(&identified(payment, "a"));
    let (devnet, wallet) = (Devnet::clone(&world.devnet), format!("{wallet:x}"));
    let provider = Arc::new(Holding { devnet, wallet, asked: Notify::new(), release: Semaphore::new(0) });
    let chain = Chain::new(bursar_devnet::NETWORK, provider.clone(), Tuning::default());
    let slow = world.start_with(world.store.clone(), Chains::from_iter([chain]));

    let copy = slow.begin(&paid);
    provider.asked.notified().await;
    paywall.send(&paid).await.bought();
    provider.release.close();

    let reply = copy.await.unwrap();
    assert!(!reply.text.contains("Nothing was charged"), "{reply:?}");
    assert_eq!(slow.send(&paid).await.bought().len(), RESULT_BYTES);
    assert_eq!(world.runs_and_takings(), (8, 8 * PRICE));
}

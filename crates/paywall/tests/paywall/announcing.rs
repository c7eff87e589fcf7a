//! The webhooks about sales: a refund that is owed, and a sale that is not confirmed.

use bursar_chain::B256;
use bursar_devnet::Limits;
use bursar_paywall::report::State;
use bursar_testkit::facilitator::Settle;
use bursar_testkit::mcp::Script;
use serde_json::{Value, json};

use crate::permit2::invalidate;
use crate::reply::{McpRequest, call};
use crate::webhook::Webhook;
use crate::world::{FUNDS, PRICE, World, eventually, report};

const LIE: Settle = Settle::Pretend(B256::repeat_byte(7));

fn stream() -> McpRequest {
    call("stream", json!({}))
}

/// The type of a message about one sale, and its cause and units.
fn gist(message: &Value) -> [&str; 3] {
    let sale = &message["data"]["sales"][0];
    assert_eq!(message["data"]["count"], 1, "{message}");
    [&message["type"], &sale["cause"], &sale["units"]].map(|text| text.as_str().unwrap())
}

#[tokio::test]
async fn an_unserved_sale_is_announced_once_across_a_crash_and_two_instances() {
    let world = World::new().await;
    let first = world.start().await;
    world.buy(&first, &report()).await.bought();
    world.mcp.tool("stream", Script::tool_error("out of paper"));
    assert_eq!(world.buy(&first, &stream()).await.refusal(), (502, "PAID_UNSERVED"));
    first.host.tasks.kill();

    let (second, _third) = (world.start().await, world.start().await);
    let mut webhook = Webhook::of(&world, &second).await;
    let (message, sale) = (webhook.next().await, world.sales().await.remove(0));

    assert_eq!(gist(&message), ["refund_owed", "unserved", "20000"]);
    let (id, payer, named) = (sale.id, sale.payer, &message["data"]["sales"][0]);
    assert_eq!([&named["id"], &named["payer"], &named["amount"]], [&json!(id), &json!(payer), &json!("0.02")]);
    let text = format!(
        "A refund of $0.02 is owed to {payer}, unless it has been made or the result has come since: sale {id} was paid \
         for and not served in time. <https://console.example/sales/{id}>"
    );
    assert_eq!(message["text"], text);
    world.skip(25 * 3600);
    webhook.assert_quiet().await;
}

#[tokio::test]
async fn a_flood_of_unserved_sales_makes_few_messages_that_add_up_to_all_of_them() {
    let world = World::new().await;
    world.devnet.fund(world.payer.address(), FUNDS);
    world.mcp.tool("stream", Script::tool_error("out of paper"));
    let paywall = world.start().await;
    let mut webhook = Webhook::of(&world, &paywall).await;
    world.buy(&paywall, &stream()).await;
    let mut messages = vec![webhook.next().await];
    // The pause is now a minute, so each further message doubles it. The last has the flood to itself.
    for pause in [60, 120, 240] {
        world.buy(&paywall, &stream()).await;
        world.skip(pause);
        messages.push(webhook.next().await);
    }

    for _ in 0..55 {
        assert_eq!(world.buy(&paywall, &stream()).await.refusal(), (502, "PAID_UNSERVED"));
    }
    world.skip(120);
    webhook.assert_quiet().await;
    world.skip(360);
    let summary = webhook.next().await;

    assert!(messages.iter().all(|message| gist(message)[0] == "refund_owed"));
    let data = &summary["data"];
    assert_eq!((&data["count"], &data["causes"]), (&json!(55), &json!({ "unserved": 55 })));
    assert_eq!(data["totals"], json!([{ "currency": "USD", "amount": "1.10" }]));
    assert_eq!(data["sales"].as_array().unwrap().len(), 50);
    let text = summary["text"].as_str().unwrap();
    assert!(text.starts_with("Refunds of up to $1.10 in all may be owed for 55 sales"), "{text}");
    assert!(text.ends_with("and 45 more. <https://console.example/sales?state=unresolved>"), "{text}");
    assert_eq!(world.runs_and_takings(), (59, 59 * PRICE));
}

#[tokio::test]
async fn what_was_taken_beyond_the_charge_is_owed_back() {
    let mut world = World::new().await;
    world.config["prices"]["report"] = json!({ "upTo": "$0.05", "charge": "1200" });
    world.devnet.allow(world.payer.address(), FUNDS);
    world.facilitator.settles(Settle::Taking(9000));
    let paywall = world.start().await;
    let mut webhook = Webhook::of(&world, &paywall).await;
    eventually(async || (paywall.get("/readyz").await == 200).then_some(())).await;

    world.buy(&paywall, &report()).await.bought();

    assert_eq!(gist(&webhook.next().await), ["refund_owed", "overcharged", "7800"]);
}

#[tokio::test]
async fn an_untraced_payment_with_no_result_may_be_owed_back() {
    let mut world = World::new().await;
    world.config["accepts"][0]["assetTransferMethod"] = json!("permit2");
    world.devnet.allow(world.payer.address(), FUNDS);
    let paywall = world.start().await;
    let (mut webhook, terms) = (Webhook::of(&world, &paywall).await, paywall.terms(&report()).await);
    let permit = world.permit(&terms);
    world.mcp.hold();
    let running = paywall.begin(&report().paying(&permit.payment(&terms)));
    world.mcp.wait_for_runs(1).await;

    invalidate(&world, permit.transfer.nonce);
    world.mcp.release();

    assert_eq!(running.await.unwrap().refusal(), (409, "SETTLEMENT_UNTRACED"));
    assert_eq!(gist(&webhook.next().await), ["refund_owed", "untraced", "20000"]);
}

#[tokio::test]
async fn a_transfer_that_never_arrived_is_announced_and_an_old_one_that_did_is_not() {
    let world = World::new().await;
    let first = world.start().await;
    world.buy(&first, &report()).await.bought();
    world.facilitator.settles(LIE);
    world.buy(&first, &report()).await.bought();
    first.host.tasks.kill();
    world.skip(3 * 3600);

    let second = world.start().await;
    let mut webhook = Webhook::of(&world, &second).await;

    assert_eq!(gist(&webhook.next().await), ["sale_unconfirmed", "unpaid", "20000"]);
    world.skip(3600);
    webhook.assert_quiet().await;
}

#[tokio::test]
async fn sales_that_the_chain_does_not_decide_are_announced_once_they_are_long_overdue() {
    let world = World::new().await;
    let paywall = world.start().await;
    let mut webhook = Webhook::of(&world, &paywall).await;
    world.devnet.set_limits(Limits { is_down: true, ..Limits::default() });
    world.facilitator.verifies(Some((http::StatusCode::OK, json!({ "isValid": true }))));
    world.facilitator.settles(LIE);
    world.buy(&paywall, &report()).await.bought();
    world.facilitator.settles(Settle::Refuse);
    let in_doubt = call("report", json!({ "topic": "lakes" }));
    world.leave_in_doubt(&paywall, &in_doubt.paying(&world.payment(&paywall, &in_doubt).await)).await;
    world.skip(300);
    webhook.assert_quiet().await;

    world.skip(2 * 3600);
    let mut named = Vec::new();
    while named.len() < 2 {
        let message = webhook.next_while(|| world.skip(5)).await;
        assert_eq!(message["type"], "sale_unconfirmed");
        named.extend(message["data"]["sales"].as_array().unwrap().iter().map(|sale| sale["cause"].clone()));
    }

    assert_eq!(named, ["overdue", "overdue"]);
    assert_eq!(world.sales().await.iter().map(|sale| sale.state).collect::<Vec<_>>(), [State::Unknown, State::Settled]);
    world.skip(3 * 3600);
    webhook.assert_quiet().await;
}

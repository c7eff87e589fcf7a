//! A database that the last release wrote, with the reports that it gave and the payments that made it.

use bursar_paywall::SCHEMA;
use bursar_paywall::refund::{Action, Request};
use bursar_paywall::report::{RefundState, Revenue, RevenueFilter, State, revenue};
use bursar_store::Schema;
use bursar_testkit::database::Database;
use bursar_testkit::wallet::Wallet;
use jiff::Timestamp;
use serde_json::{Value, json};

use crate::stored_bytes::stored_bytes;
use crate::world::{PRICE, SECRET, World, eventually, report};

const VERSION_1: (&str, &str) = (include_str!("fixtures/1.sql"), include_str!("fixtures/1.json"));

/// A world whose database was written by version 1, and has been upgraded.
async fn upgraded(rows: &str) -> World {
    let database = Database::fresh().await;
    let old = database.store(&Schema { migrations: &SCHEMA.migrations[..1], ..SCHEMA }).await;
    let rows = if database.url().is_some() { rows.replace(" X'", " '\\x") } else { rows.into() };
    old.write(move |tx| tx.script(&rows)).await.unwrap();
    World::on(database).await
}

async fn reports(world: &World) -> Value {
    let filter = RevenueFilter { by_tool: true, ..RevenueFilter::default() };
    let row = |Revenue { tool, currency, micros, refunded_micros: refunded, count, .. }| json!({ "tool": tool, "currency": currency, "micros": micros, "refundedMicros": refunded, "count": count });
    let revenue: Vec<_> = revenue(&world.store, filter).await.unwrap().into_iter().map(row).collect();
    json!({ "sales": world.sales().await, "unresolved": world.unresolved().await, "revenue": revenue })
}

#[tokio::test]
async fn a_database_of_version_1_opens_whole() {
    let (rows, known) = VERSION_1;
    let (world, known) = (upgraded(rows).await, serde_json::from_str::<Value>(known).unwrap());
    let mut shown = reports(&world).await;
    // A refund has more members than it had.
    let refund = shown["sales"][3]["refund"].as_object_mut().unwrap();
    assert_eq!([&refund["method"], &refund["state"], &refund["amount"]], ["hand", "unchecked", "20000"]);
    refund.retain(|name, _| known["reports"]["sales"][3]["refund"].get(name).is_some());
    assert_eq!(shown, known["reports"]);
    assert!(stored_bytes(&world).await > 0);
    let written_at: Timestamp = known["writtenAt"].as_str().unwrap().parse().unwrap();
    world.set_time(written_at);
    let paywall = world.start().await;
    let retry = async |name: &str| paywall.send(&report().paying(&known["payments"][name])).await;
    assert_eq!(retry("identified").await.bought(), SECRET);
    // Version 1 had no secrets, so that payment is now no more than the chain shows.
    assert!(!retry("waiting").await.text.contains(SECRET));
    assert_eq!(retry("delivered").await.refusal(), (409, "REPLAY"));
    assert_eq!(retry("interrupted").await.refusal(), (402, "INTERRUPTED"));
    assert_eq!(world.runs_and_takings(), (0, 0));

    // The settlement that was in doubt is taken up, and new sales follow the old.
    world.set_time(Timestamp::now());
    world.skip(600 + u32::try_from(written_at.as_second() - Timestamp::now().as_second()).unwrap_or(0));
    world.reaches(State::Failed).await;
    world.buy(&paywall, &report()).await.bought();
    assert_eq!(world.runs_and_takings(), (1, PRICE));
    assert_eq!(world.sales().await[0].id, 8);
}

#[tokio::test]
async fn a_result_that_version_1_left_waiting_is_collected_by_a_fresh_payment() {
    let (payer, (rows, known)) = (Wallet::random(), VERSION_1);
    let known: Value = serde_json::from_str(known).unwrap();
    // The fixture's own key was thrown away.
    let its_payer = known["payments"]["waiting"]["payload"]["authorization"]["from"].as_str().unwrap().to_lowercase();
    let mut world = upgraded(&rows.replace(&its_payer[2..], &alloy_primitives::hex::encode(payer.address()))).await;
    world.devnet.fund(payer.address(), PRICE);
    world.payer = payer;
    world.set_time(known["writtenAt"].as_str().unwrap().parse().unwrap());

    assert_eq!(world.buy(&world.start().await, &report()).await.bought(), SECRET);
    assert_eq!(world.runs_and_takings(), (0, 0));
}

#[tokio::test]
async fn a_mark_of_version_1_can_be_withdrawn_and_its_old_sales_are_not_paid_back_on_trust() {
    // Version 1 had long finished with these sales, and this chain has none of their transfers.
    let (rows, known) = VERSION_1;
    let mut world = upgraded(&format!("{rows}UPDATE paywall_claims SET due_ms = NULL WHERE id <> 7;")).await;
    let (wallet, known) = (world.with_refund_wallet(), serde_json::from_str::<Value>(known).unwrap());
    let written_at: Timestamp = known["writtenAt"].as_str().unwrap().parse().unwrap();
    world.skip(600 + u32::try_from(written_at.as_second() - Timestamp::now().as_second()).unwrap_or(0));

    let withdrawn = world.ask_refund(4, Request::new(Action::Withdraw, "lee")).await.unwrap();
    assert_eq!((withdrawn.refund, &*withdrawn.past_refunds[0].by), (None, "dana"));
    assert_eq!((world.refunded_micros().await, world.unresolved().await.contains(&State::Unserved)), (0, true));

    world.ask_refund(4, Request::new(Action::Send, "lee")).await.unwrap();
    let _paywall = world.start().await;
    world.refund_reaches(4, RefundState::Failed).await;
    assert_eq!((world.devnet.balance(wallet), world.refunded_micros().await), (crate::world::FUNDS, 0));
}

#[tokio::test]
async fn the_sales_of_version_1_are_confirmed_and_those_that_never_arrived_leave_revenue() {
    // This chain has none of the fixture's transfers.
    let (rows, known) = VERSION_1;
    let (world, known) = (upgraded(rows).await, serde_json::from_str::<Value>(known).unwrap());
    let written_at: Timestamp = known["writtenAt"].as_str().unwrap().parse().unwrap();
    let (booked, _) = world.revenue().await;
    assert!(booked > 0);
    world.skip(600 + u32::try_from(written_at.as_second() - Timestamp::now().as_second()).unwrap_or(0));

    let _paywall = world.start().await;

    eventually(async || (world.revenue().await == (0, 0)).then_some(())).await;
    assert_eq!(world.claims_where("state = 'unpaid'").await.unsigned_abs(), booked);
    assert_eq!(world.runs_and_takings(), (0, 0));
}

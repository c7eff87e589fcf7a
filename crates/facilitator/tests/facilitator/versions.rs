//! Journals that each earlier version of the schema wrote, and the report that they gave then.

use alloy_primitives::Bytes;
use bursar_facilitator::{SCHEMA, report};
use bursar_host::{Clock, Host};
use bursar_scheme::permit2::Proxy;
use bursar_store::Schema;
use bursar_testkit::database::Database;
use serde_json::{Value, json};

use crate::permit2::{charging, permit};
use crate::world::{World, until};

const FIXTURES: [(&str, &str); SCHEMA.migrations.len() - 1] =
    [(include_str!("fixtures/1.sql"), include_str!("fixtures/1.json"))];

#[tokio::test]
async fn a_journal_of_every_earlier_version_opens_whole_and_its_pending_payment_is_made() {
    for (version, (rows, then)) in (1..).zip(FIXTURES) {
        let database = Database::fresh().await;
        let old = database.store(&Schema { migrations: &SCHEMA.migrations[..version], ..SCHEMA }).await;
        let rows = if database.url().is_some() { rows.replace("X'", "'\\x") } else { rows.into() };
        old.write(move |tx| tx.script(&rows)).await.unwrap();

        let (store, then) = (database.store(&SCHEMA).await, serde_json::from_str::<Value>(then).unwrap());
        let journal = report::settlements(&store, report::Filter::default(), 10).await.unwrap();
        // Version 1 did not report ids.
        let mut rows = json!(journal);
        for row in rows.as_array_mut().unwrap() {
            row.as_object_mut().unwrap().shift_remove("id");
        }
        assert_eq!(rows, then["settlements"]);

        // The chain and the time are put as they were, with the nonces of the finished payments spent.
        let (world, [pending, _, settled]) = (World::new().await, <[_; 3]>::try_from(journal).unwrap());
        world.devnet.fund(pending.payer, 100);
        world.devnet.fund(pending.relayer, 0);
        for _ in 0..pending.relayer_nonce {
            world.devnet.call_token(pending.relayer, Bytes::new());
        }
        let host = Host { clock: Clock::new(move || pending.created_at), ..Host::system() };
        let settings = world.settings_with_key(then["throwawayKey"].as_str().unwrap(), "");
        let facilitator = world.start_with(settings, store, host).await;

        let (_, repeated) = facilitator.post("/settle", &then["settledRequest"]).await;
        assert_eq!((&repeated["success"], &repeated["transaction"]), (&json!(true), &json!(settled.transaction)));
        until(async || world.earned() == 4).await;
        assert_eq!(facilitator.settle(&world.sign(8)).await["success"], true);
        assert_eq!(world.earned(), 12);

        world.devnet.allow(world.payer.address(), 100);
        let metered = permit(&world, Proxy::Upto { facilitator: pending.relayer }, 100);
        for (permit, charge) in [(&metered, 16), (&permit(&world, metered.proxy, 100), 0)] {
            assert_eq!(facilitator.post("/settle", charging(permit, charge)).await.1["amount"], charge.to_string());
        }
        assert_eq!(world.earned(), 28);
    }
}

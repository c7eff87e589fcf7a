//! Ledgers that each version of the schema wrote, and the reports that they gave then.

use bursar_authority::{
    SCHEMA,
    report::{self, Month},
};
use bursar_money::Assets;
use bursar_receipt::Outcome;
use bursar_store::Schema;
use bursar_testkit::database::Database;
use serde_json::{Value, json};

use crate::world::*;

const FIXTURES: [(&str, &str); SCHEMA.migrations.len()] =
    [(include_str!("fixtures/1.sql"), include_str!("fixtures/1.json"))];

async fn reports(world: &World) -> Value {
    let wallets = report::wallets(&world.store).await.unwrap();
    let at = "2020-01-01T00:00:00Z".parse().unwrap();
    let approvals = report::approvals(&world.store, Default::default(), at).await.unwrap();
    let (freezes, month) = (report::freezes(&world.store).await.unwrap(), Month::of(world.payments().await[0].time));
    let statement = report::statement(&world.store, &Assets::built_in(), month, &Default::default()).await.unwrap();
    let spending = report::spending(&world.store, Default::default()).await.unwrap();
    json!({ "approvals": approvals, "freezes": freezes, "statement": statement, "spending": spending,
        "payments": world.payments().await, "budgets": world.budgets().await, "wallets": wallets, "alerts": world.alerts().await })
}

#[tokio::test]
async fn a_ledger_of_every_version_opens_whole() {
    for (version, (rows, reported)) in (1..).zip(FIXTURES) {
        let database = Database::fresh().await;
        let old = database.store(&Schema { migrations: &SCHEMA.migrations[..version], ..SCHEMA }).await;
        let rows =
            if database.url().is_some() { rows.replace(", X'", ", '\\x").replace("(X'", "('\\x") } else { rows.into() };
        old.write(move |tx| tx.script(&rows)).await.unwrap();

        let world = World::on(database, FIVE_EACH, FUNDS).await;
        let reported: Value = serde_json::from_str(reported).unwrap();
        assert_eq!(reports(&world).await, reported);
        let retry = world.permit(world.changed(|it| it.idempotency_key = Some("order-1".into()))).await;
        assert_eq!(retry.earlier.map(|it| (it.outcome, it.settled)), Some((Outcome::Delivered, true)));
        // Its slices are read when the window changes.
        world.change_budgets("[{name: each, per: agent, limit: $0.05, rolling: 1s}]");
        world.set_time("2090-01-01T00:00:00Z");
        world.buy("alice").await;
        world.change_budgets(FIVE_EACH);
        assert_eq!(world.budget().await, ["0.01", "0.02", "0.02"]);
        // The chain of records goes on from where that version left it.
        assert_eq!(world.check(&world.export().await, false).await.findings, []);
    }
}

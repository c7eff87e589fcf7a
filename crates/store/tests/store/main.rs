//! Tests of the store, on SQLite or on the PostgreSQL that `BURSAR_TEST_POSTGRES` names.

mod commits;
mod faults;
mod health;
mod migrations;
mod postgres;
mod sqlite_files;
mod urls;
mod values;

use bursar_store::{Schema, Store, StoreError, Tx, params};
use bursar_testkit::database::Database;

const MIGRATIONS: [&str; 2] = [
    "CREATE TABLE shop_entries (id BIGINT PRIMARY KEY, label {text}, data {bytes}) {clustered};
     CREATE TABLE shop_total (total BIGINT NOT NULL);
     INSERT INTO shop_total VALUES (0);",
    "CREATE TABLE shop_events (id {serial}, label {text} NOT NULL);",
];
const SCHEMA: Schema = Schema { name: "shop", migrations: &MIGRATIONS, conversions: &[] };

async fn fresh() -> (Database, Store) {
    let database = Database::fresh().await;
    let store = database.store(&SCHEMA).await;
    (database, store)
}

fn insert(tx: &mut Tx, id: i64) -> Result<(), StoreError> {
    tx.execute("INSERT INTO shop_entries (id) VALUES ($1)", params![id]).map(drop)
}

async fn ids(store: &Store) -> Vec<i64> {
    let all = |tx: &mut Tx| tx.query("SELECT id FROM shop_entries ORDER BY id", [])?.iter().map(|r| r.get(0)).collect();
    store.read(all).await.expect("the entries")
}

/// Keeps the writer inside a transaction until this is dropped, so that what is queued meanwhile commits together.
struct Stall(#[expect(dead_code, reason = "dropping it is the signal")] std::sync::mpsc::Sender<()>);

async fn stall(store: &Store, first: impl FnOnce(&mut Tx) -> Result<(), StoreError> + Send + 'static) -> Stall {
    let (entered, inside) = tokio::sync::oneshot::channel();
    let (release, released) = std::sync::mpsc::channel();
    let write = store.write(move |tx| {
        entered.send(first(tx)).expect("the test is waiting");
        released.recv().expect_err("nothing is sent");
        Ok(())
    });
    assert_eq!(futures_util::poll!(Box::pin(write)), std::task::Poll::Pending);
    inside.await.expect("the writer starts").expect("its first step succeeds");
    Stall(release)
}

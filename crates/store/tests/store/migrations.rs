//! Creating, upgrading and refusing databases.

use bursar_store::{Schema, Store, StoreError};
use bursar_testkit::database::Database;
use futures_util::future::join_all;

use crate::{MIGRATIONS, SCHEMA, fresh, ids, insert};

const FIRST: Schema = Schema { migrations: &[MIGRATIONS[0]], ..SCHEMA };

#[tokio::test]
async fn a_missing_database_is_refused_and_not_created() {
    let location = Database::fresh().await;
    for _ in 0..2 {
        let refusal = Store::open(&location.location(), &SCHEMA).await.err().unwrap();
        assert!(matches!(refusal, StoreError::Missing { role: "shop", .. }), "{refusal}");
        assert_eq!(Store::open_read_only(&location.location(), &SCHEMA).await.err(), Some(refusal));
    }
}

#[tokio::test]
async fn opening_upgrades_and_keeps_the_data() {
    let database = Database::fresh().await;
    database.store(&FIRST).await.write(|tx| insert(tx, 7)).await.unwrap();
    let store = Store::open(&database.location(), &SCHEMA).await.unwrap();
    assert_eq!(store.write(|tx| tx.execute("INSERT INTO shop_events (label) VALUES ('a')", [])).await, Ok(1));
    assert_eq!(ids(&store).await, [7]);
}

#[tokio::test]
async fn a_database_from_a_later_version_is_refused() {
    let (database, _) = fresh().await;
    let (location, newer) = (database.location(), Some(StoreError::Newer { role: "shop", found: 2, known: 1 }));
    assert_eq!(Store::open(&location, &FIRST).await.err(), newer);
    assert_eq!(Store::migrate(&location, &FIRST).await.err(), newer);
    assert_eq!(Store::open_read_only(&location, &FIRST).await.err(), newer);
}

#[tokio::test]
async fn a_report_neither_upgrades_nor_writes() {
    let database = Database::fresh().await;
    database.store(&FIRST).await.write(|tx| insert(tx, 7)).await.unwrap();
    assert_eq!(Store::open_read_only(&database.location(), &SCHEMA).await.err(), Some(StoreError::Older("shop")));
    let reports = Store::open_read_only(&database.location(), &FIRST).await.unwrap();
    assert_eq!(reports.write(|tx| insert(tx, 8)).await, Err(StoreError::ReadOnly));
    assert_eq!(ids(&reports).await, [7]);
}

#[tokio::test]
async fn a_migration_that_fails_leaves_the_database_as_it_was() {
    let database = Database::fresh().await;
    database.store(&FIRST).await;
    let broken = Schema { migrations: &[MIGRATIONS[0], MIGRATIONS[1], "DROP TABLE shop_entries; NOT SQL"], ..SCHEMA };
    assert!(matches!(Store::open(&database.location(), &broken).await, Err(StoreError::Statement(_))));
    assert!(ids(&Store::open_read_only(&database.location(), &FIRST).await.unwrap()).await.is_empty());
}

#[tokio::test]
async fn instances_that_migrate_at_once_apply_each_migration_once() {
    let database = Database::fresh().await;
    let stores = join_all((0..6).map(|_| database.store(&SCHEMA))).await;
    assert_eq!(stores[0].read(|tx| tx.query_one("SELECT COUNT(*) FROM shop_total", [])?.get(0)).await, Ok(1));
}

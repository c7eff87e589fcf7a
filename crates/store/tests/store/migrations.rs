//! Creating, upgrading and refusing databases.

use bursar_store::{Conversion, Schema, Store, StoreError, Tx, params};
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

/// Moves one entry to the events.
fn move_an_entry(tx: &mut Tx) -> Result<usize, StoreError> {
    let Some(row) = tx.query_opt("SELECT id FROM shop_entries ORDER BY id DESC LIMIT 1", [])? else { return Ok(0) };
    let id: i64 = row.get(0)?;
    tx.execute("DELETE FROM shop_entries WHERE id = $1", params![id])?;
    tx.execute("INSERT INTO shop_events (label) VALUES ($1)", params![id.to_string()])?;
    Ok(1)
}

#[tokio::test]
async fn a_conversion_that_is_interrupted_goes_on_where_it_was_and_no_report_reads_half_of_it() {
    const WHOLE: Conversion =
        Conversion { version: 2, count_left: "SELECT COUNT(*) FROM shop_entries", convert_batch: move_an_entry };
    const INTERRUPTED: Conversion = Conversion {
        convert_batch: |tx| match (move_an_entry(tx)?, tx.query_one(WHOLE.count_left, [])?.get::<u32>(0)?) {
            (_, 2) => Err(StoreError::corrupt("the power failed")),
            (moved, _) => Ok(moved),
        },
        ..WHOLE
    };
    let (database, whole) = (Database::fresh().await, Schema { conversions: &[WHOLE], ..SCHEMA });
    database.store(&FIRST).await.write(|tx| (1..=5).try_for_each(|id| insert(tx, id).map(drop))).await.unwrap();
    let location = database.location();

    assert!(Store::open(&location, &Schema { conversions: &[INTERRUPTED], ..SCHEMA }).await.is_err());
    assert_eq!(Store::open_read_only(&location, &whole).await.err(), Some(StoreError::Older("shop")));
    assert!(matches!(Store::open(&location, &FIRST).await, Err(StoreError::Newer { .. })));

    join_all([(); 3].map(|()| database.store(&whole))).await;
    let store = Store::open_read_only(&location, &whole).await.unwrap();
    let labels = store
        .read(|tx| tx.query("SELECT label FROM shop_events ORDER BY id", [])?.iter().map(|row| row.get(0)).collect());
    assert_eq!(labels.await, Ok(["5", "4", "3", "2", "1"].map(String::from).to_vec()));
}

//! Whether a store says that it can take new work, and the room that it keeps.

use std::os::unix::fs::MetadataExt;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};

use bursar_store::{Access, Fault, Location, Obstacle, Store, params};
use tempfile::TempDir;

use crate::{SCHEMA, fresh, insert};

#[tokio::test]
async fn a_check_writes_only_after_a_failed_write_and_passes_once_that_works() {
    let (database, store) = fresh().await;
    let (is_full, writes) = (Arc::<AtomicBool>::default(), Arc::<AtomicUsize>::default());
    let (full, count) = (is_full.clone(), writes.clone());
    let store = store.with_faults(move |access| {
        count.fetch_add((access == Access::Write).into(), SeqCst);
        (access == Access::Write && full.load(SeqCst)).then_some(Fault::BeforeCommit)
    });
    store.keep_room().await.unwrap();
    assert_eq!((store.check().await, writes.load(SeqCst)), (Ok(()), 0));

    is_full.store(true, SeqCst);
    store.write(|tx| insert(tx, 1)).await.unwrap_err();
    for _ in 0..2 {
        assert!(matches!(store.check().await, Err(Obstacle::WritesFail(_))));
    }
    is_full.store(false, SeqCst);
    assert_eq!((store.check().await, store.check().await, writes.load(SeqCst)), (Ok(()), Ok(()), 4));
    let reports = Store::open_read_only(&database.location(), &SCHEMA).await.unwrap();
    assert_eq!(reports.check().await, Ok(()));
}

#[tokio::test]
async fn the_reserve_is_made_only_on_request_and_again_once_it_has_been_used() {
    let folder = TempDir::new().unwrap();
    let store = Store::migrate(&Location::sqlite(folder.path()), &SCHEMA).await.unwrap();
    let reserve = folder.path().join("shop.db-reserve");
    assert!(!reserve.exists());
    for _ in 0..2 {
        store.keep_room().await.unwrap();
        let file = reserve.metadata().unwrap();
        assert!((12 << 20..13 << 20).contains(&file.len()) && file.mode() & 0o777 == 0o600, "{file:?}");
        std::fs::write(&reserve, "").unwrap();
    }
}

#[tokio::test]
async fn what_is_only_in_the_log_is_added_to_the_reserve() {
    let folder = TempDir::new().unwrap();
    let store = Store::migrate(&Location::sqlite(folder.path()), &SCHEMA).await.unwrap();
    let sql = "INSERT INTO shop_entries (id, data) VALUES (1, $1)";
    store.write(|tx| tx.execute(sql, params![vec![1_u8; 2 << 20]])).await.unwrap();
    store.keep_room().await.unwrap();
    let length = |file| folder.path().join(file).metadata().unwrap().len();
    assert!(length("shop.db") + length("shop.db-reserve") >= 14 << 20);
}

#[tokio::test]
async fn a_log_that_is_too_long_stops_new_work_until_it_is_cut_back() {
    let folder = TempDir::new().unwrap();
    let store = Store::migrate(&Location::sqlite(folder.path()), &SCHEMA).await.unwrap();
    store.write(|tx| insert(tx, 1)).await.unwrap();
    let log = std::fs::File::options().write(true).open(folder.path().join("shop.db-wal")).unwrap();
    log.set_len(2 << 30).unwrap();
    assert_eq!(store.check().await, Err(Obstacle::LogTooLong));

    store.keep_room().await.unwrap();

    assert_eq!((store.check().await, log.metadata().unwrap().len()), (Ok(()), 4 << 20));
    assert_eq!(crate::ids(&store).await, [1]);
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_read_only_postgres_session_fails_the_check_and_is_replaced() {
    let (_database, store) = fresh().await;
    assert!(store.read(|tx| tx.room()).await.unwrap().is_none());
    store.read(|tx| tx.script("SET default_transaction_read_only = on")).await.unwrap();
    // Either of the readers may take a check.
    while store.check().await != Err(Obstacle::ReadOnly) {}
    for _ in 0..8 {
        assert_eq!(store.check().await, Ok(()));
    }
}

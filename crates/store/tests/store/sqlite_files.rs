//! What is particular to SQLite's files.

use std::os::unix::fs::PermissionsExt;

use bursar_store::{Location, Store, StoreError, params};
use tempfile::TempDir;

use crate::{SCHEMA, ids, insert};

async fn fresh() -> (TempDir, Store) {
    let folder = TempDir::new().expect("a temporary folder");
    let store = Store::migrate(&Location::sqlite(folder.path().join("data")), &SCHEMA).await.expect("a database");
    (folder, store)
}

#[tokio::test]
async fn the_file_is_private_and_every_commit_is_synced() {
    let (folder, store) = fresh().await;
    let mode = folder.path().join("data/shop.db").metadata().unwrap().permissions().mode();
    assert_eq!(mode & 0o777, 0o600);
    let row =
        store.write(|tx| tx.query_one("SELECT * FROM pragma_journal_mode, pragma_synchronous", [])).await.unwrap();
    assert_eq!((row.get(0), row.get(1)), (Ok(String::from("wal")), Ok(2)));
}

#[tokio::test]
async fn a_full_disk_fails_the_write_and_service_resumes_with_space() {
    let (_folder, store) = fresh().await;
    let cap = |pages: u32| store.write(move |tx| tx.query(&format!("PRAGMA max_page_count = {pages}"), []));
    let large = || {
        store.write(|tx| {
            insert(tx, 1)?;
            tx.execute("INSERT INTO shop_entries (id, data) VALUES (2, $1)", params![vec![0_u8; 1 << 20]])
        })
    };
    cap(20).await.unwrap();
    assert!(matches!(large().await, Err(StoreError::Unavailable(cause)) if cause.contains("full")));
    assert!(ids(&store).await.is_empty());
    cap(100_000).await.unwrap();
    large().await.unwrap();
    assert_eq!(ids(&store).await, [1, 2]);
}

#[tokio::test]
async fn an_emptied_or_damaged_file_is_not_taken_for_a_new_database() {
    let folder = TempDir::new().unwrap();
    let (file, location) = (folder.path().join("shop.db"), Location::sqlite(folder.path()));
    std::fs::write(&file, "").unwrap();
    assert!(matches!(Store::open(&location, &SCHEMA).await, Err(StoreError::Missing { .. })));
    std::fs::write(&file, "not a database ".repeat(100)).unwrap();
    let refusal = Store::migrate(&location, &SCHEMA).await.err().unwrap().to_string();
    assert!(refusal.contains("shop.db") && refusal.contains("not a database"), "{refusal}");
}

#[tokio::test]
async fn after_a_clean_stop_with_little_room_the_database_file_alone_holds_every_commit() {
    let (folder, store) = fresh().await;
    store.write(|tx| insert(tx, 1)).await.unwrap();
    // A log this long counts as little room, as a full disk does.
    let log = folder.path().join("data/shop.db-wal");
    std::fs::File::options().write(true).open(&log).unwrap().set_len(257 << 20).unwrap();
    drop(store);

    // The connections close on their own threads.
    for _ in 0..1200 {
        let elsewhere = TempDir::new().unwrap();
        std::fs::copy(folder.path().join("data/shop.db"), elsewhere.path().join("shop.db")).unwrap();
        if let Ok(copy) = Store::open(&Location::sqlite(elsewhere.path()), &SCHEMA).await
            && copy.read(|tx| tx.query("SELECT id FROM shop_entries", [])).await.is_ok_and(|rows| rows.len() == 1)
        {
            return assert!(log.exists(), "the log keeps its space");
        }
        tokio::time::sleep(std::time::Duration::from_millis(50)).await;
    }
    panic!("the commit is only in the log");
}

//! The in-memory store and injected faults, which the simulation stands on.

use std::time::Duration;

use bursar_store::{Access, Fault, Store, StoreError};

use crate::{SCHEMA, fresh, ids, insert};

#[tokio::test]
async fn the_in_memory_store_runs_on_its_callers_thread() {
    let store = Store::in_memory(&SCHEMA).unwrap();
    let here = std::thread::current().id();
    let group = store
        .group(|tx, ops: &[i64]| ops.iter().map(|id| insert(tx, *id).map(|()| std::thread::current().id())).collect());
    assert_eq!(group.submit(1).await, Ok(here));
    assert!(group.submit(1).await.is_err());
    assert_eq!(store.write(|tx| insert(tx, 2).map(|()| std::thread::current().id())).await, Ok(here));
    assert_eq!(store.read(|_| Ok(std::thread::current().id())).await, Ok(here));
    assert_eq!(ids(&store).await, [1, 2]);
}

#[tokio::test]
async fn both_faults_report_failure_and_only_the_late_one_commits() {
    let (_database, store) = fresh().await;
    for (id, fault) in [(10, Fault::BeforeCommit), (20, Fault::AfterCommit)] {
        let faulty = store.with_faults(move |access| (access == Access::Write).then_some(fault));
        let group = faulty.group(|tx, ops: &[i64]| ops.iter().map(|id| insert(tx, *id)).collect());
        assert!(matches!(faulty.write(move |tx| insert(tx, id)).await, Err(StoreError::Unavailable(_))));
        assert!(matches!(group.submit(id + 1).await, Err(StoreError::Unavailable(_))));
        assert_eq!(faulty.ping().await, Ok(()));
    }
    assert_eq!(ids(&store).await, [20, 21]);
}

#[tokio::test(start_paused = true)]
async fn a_slow_write_is_overtaken_by_a_later_one() {
    let store = Store::in_memory(&SCHEMA).unwrap();
    let slow = store.with_faults(|_| Some(Fault::Slow(Duration::from_secs(1))));
    let (first, second) = tokio::join!(biased; slow.write(|tx| insert(tx, 1)), store.write(|tx| insert(tx, 1)));
    assert!(matches!(first, Err(StoreError::Statement(_))));
    assert_eq!(second, Ok(()));
    assert_eq!(slow.write(|tx| insert(tx, 2)).await, Ok(()));
    assert_eq!(ids(&store).await, [1, 2]);
}

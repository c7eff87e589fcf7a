//! Group commit: what is shared, and what is kept apart.

use std::task::Poll;

use bursar_store::{QUEUE_LIMIT, Schema, StoreError, Tx, params};
use futures_util::{
    FutureExt,
    future::{BoxFuture, join_all, maybe_done},
    poll,
};
use tokio::task::unconstrained;

use crate::{SCHEMA, Stall, fresh, ids, insert, stall};

type Write<'a, T> = BoxFuture<'a, Result<T, StoreError>>;

/// Queues every write behind a stalled one, then lets them all go.
async fn together<T>(stall: Stall, writes: Vec<Write<'_, T>>) -> Vec<Result<T, StoreError>> {
    let mut writes: Vec<_> = writes.into_iter().map(|write| Box::pin(maybe_done(write))).collect();
    for write in &mut writes {
        let _ = poll!(unconstrained(write.as_mut()));
    }
    drop(stall);
    join_all(&mut writes).await;
    writes.iter_mut().filter_map(|write| write.as_mut().take_output()).collect()
}

fn add_one(tx: &mut Tx) -> Result<i64, StoreError> {
    let total: i64 = tx.query_one("SELECT total FROM shop_total", [])?.get(0)?;
    tx.execute("UPDATE shop_total SET total = $1", params![total + 1])?;
    Ok(total + 1)
}

#[tokio::test]
async fn writes_from_two_instances_never_overlap() {
    let (database, first) = fresh().await;
    let instances = [first, database.store(&SCHEMA).await];
    let totals = join_all((0..200).map(|n| instances[n % 2].write(add_one))).await;
    let mut totals: Vec<i64> = totals.into_iter().map(Result::unwrap).collect();
    totals.sort_unstable();
    assert_eq!(totals, (1..=200).collect::<Vec<_>>());
}

#[tokio::test]
async fn a_closure_that_fails_is_undone_and_its_group_commits() {
    let (_database, store) = fresh().await;
    let writes = vec![
        store.write(|tx| insert(tx, 1)).boxed(),
        store.write(|tx| insert(tx, 2).and_then(|()| insert(tx, 1))).boxed(),
        store.write(|tx| insert(tx, 3).and(Err(StoreError::corrupt("its own error")))).boxed(),
        store.write(|tx| insert(tx, 4).map(|()| panic!("a broken invariant"))).boxed(),
        store.write(|tx| insert(tx, 5).and_then(|()| insert(tx, 1).or(Ok(())))).boxed(),
        store.write(|tx| tx.execute("NOT SQL", []).map(drop)).boxed(),
        store.write(|tx| insert(tx, 6)).boxed(),
    ];
    let outcomes = together(stall(&store, |_| Ok(())).await, writes).await;
    let succeeded: Vec<bool> = outcomes.iter().map(Result::is_ok).collect();
    assert_eq!(succeeded, [true, false, false, false, false, false, true]);
    assert_eq!(ids(&store).await, [1, 6]);
}

#[tokio::test]
async fn a_commit_that_fails_is_acknowledged_to_nobody() {
    let (_database, store) = fresh().await;
    let checked_at_commit =
        "CREATE TABLE shop_notes (entry BIGINT REFERENCES shop_entries DEFERRABLE INITIALLY DEFERRED)";
    store.write(|tx| tx.script(checked_at_commit)).await.unwrap();
    let writes = vec![
        store.write(|tx| insert(tx, 1)).boxed(),
        store.write(|tx| tx.execute("INSERT INTO shop_notes VALUES (99)", []).map(drop)).boxed(),
    ];
    assert!(together(stall(&store, |_| Ok(())).await, writes).await.iter().all(Result::is_err));
    store.write(|tx| insert(tx, 2)).await.unwrap();
    assert_eq!(ids(&store).await, [2]);
}

#[tokio::test]
async fn a_queued_write_completes_when_its_caller_has_gone() {
    let (_database, store) = fresh().await;
    let group = store.group(|tx, ops: &[i64]| ops.iter().map(|id| insert(tx, *id)).collect());
    let stall = stall(&store, |_| Ok(())).await;
    assert_eq!(poll!(Box::pin(store.write(|tx| insert(tx, 1)))), Poll::Pending);
    assert_eq!(poll!(Box::pin(group.submit(2))), Poll::Pending);
    drop(stall);
    store.write(|_| Ok(())).await.unwrap();
    assert_eq!(ids(&store).await, [1, 2]);
}

#[tokio::test]
async fn operations_that_wait_together_are_applied_together_and_in_order() {
    let (_database, store) = fresh().await;
    let group = store.group(|tx, ops: &[usize]| {
        tx.execute_many("INSERT INTO shop_entries (id) VALUES ($1)", ops.iter().map(|id| params![id]))?;
        Ok(ops.iter().enumerate().map(|(position, _)| (position, ops.len())).collect())
    });
    let stall = stall(&store, |_| Ok(())).await;
    let outcomes = together(stall, (0..1500).map(|id| group.submit(id).boxed()).collect()).await;
    assert_eq!(outcomes, (0..1500).map(|position| Ok((position, 1500))).collect::<Vec<_>>());
    assert_eq!(ids(&store).await.len(), 1500);
}

#[tokio::test]
async fn one_bad_operation_fails_alone() {
    let (_database, store) = fresh().await;
    let group = store.group(|tx, ops: &[i64]| {
        tx.execute_many("INSERT INTO shop_entries (id) VALUES ($1)", ops.iter().map(|id| params![id]))?;
        Ok(ops.to_vec())
    });
    let stall = stall(&store, |_| Ok(())).await;
    let outcomes = together(stall, [1, 2, 1, 3].map(|id| group.submit(id).boxed()).into()).await;
    assert_eq!(outcomes.into_iter().map(Result::ok).collect::<Vec<_>>(), [Some(1), Some(2), None, Some(3)]);
    assert_eq!(ids(&store).await, [1, 2, 3]);
}

#[tokio::test]
async fn a_full_queue_sheds_and_recovers() {
    let (_database, store) = fresh().await;
    let group = store.group(|_, ops: &[()]| Ok(ops.to_vec()));

    let held = stall(&store, |_| Ok(())).await;
    let mut writes: Vec<_> = (0..=QUEUE_LIMIT).map(|_| store.write(|_| Ok(())).boxed()).collect();
    writes.push(group.submit(()).boxed());
    let outcomes = together(held, writes).await;
    assert!(outcomes[..QUEUE_LIMIT].iter().all(Result::is_ok));
    assert_eq!(outcomes[QUEUE_LIMIT..], [Err(StoreError::Overloaded), Err(StoreError::Overloaded)]);

    let held = stall(&store, |_| Ok(())).await;
    let outcomes = together(held, (0..=QUEUE_LIMIT).map(|_| group.submit(()).boxed()).collect()).await;
    assert!(outcomes[..QUEUE_LIMIT].iter().all(Result::is_ok));
    assert_eq!(outcomes[QUEUE_LIMIT..], [Err(StoreError::Overloaded)]);
}

#[tokio::test]
async fn a_caller_stops_waiting_at_its_deadline_and_the_write_still_lands() {
    let (_database, store) = fresh().await;
    let stall = stall(&store, |_| Ok(())).await;
    tokio::time::pause();
    assert_eq!(store.write(|tx| insert(tx, 1)).await, Err(StoreError::Timeout));
    tokio::time::resume();
    drop(stall);
    store.write(|_| Ok(())).await.unwrap();
    assert_eq!(ids(&store).await, [1]);
}

#[tokio::test]
async fn a_reader_neither_waits_for_the_writer_nor_sees_its_work_early() {
    let (_database, store) = fresh().await;
    let _stall = stall(&store, |tx| insert(tx, 1)).await;
    assert_eq!(ids(&store).await, [0_i64; 0]);
}

#[tokio::test]
async fn a_read_keeps_its_snapshot_while_writes_go_on() {
    let (_database, store) = fresh().await;
    let (entered, inside) = tokio::sync::oneshot::channel();
    let (release, released) = std::sync::mpsc::channel();
    let read = store.read(move |tx| {
        let mut total = || tx.query_one("SELECT total FROM shop_total", [])?.get::<i64>(0);
        let before = total()?;
        entered.send(()).unwrap();
        released.recv().unwrap();
        Ok((before, total()?))
    });
    let write = async {
        inside.await.unwrap();
        assert_eq!(store.write(add_one).await, Ok(1));
        release.send(()).unwrap();
    };
    assert_eq!(tokio::join!(read, write).0, Ok((0, 0)));
}

#[tokio::test]
async fn a_read_cannot_write() {
    let (_database, store) = fresh().await;
    // PostgreSQL refuses it with the code that a demoted server gives.
    let refused = store.read(|tx| insert(tx, 1)).await;
    assert!(matches!(refused, Err(StoreError::Statement(_) | StoreError::Unavailable(_))), "{refused:?}");
    assert!(ids(&store).await.is_empty());
}

#[tokio::test]
async fn roles_that_share_a_database_do_not_wait_for_each_other() {
    let (database, store) = fresh().await;
    let other = database
        .store(&Schema { name: "bank", migrations: &["CREATE TABLE bank_notes (id BIGINT)"], conversions: &[] })
        .await;
    let _stall = stall(&store, |_| Ok(())).await;
    assert_eq!(other.write(|tx| tx.execute("INSERT INTO bank_notes VALUES (1)", [])).await, Ok(1));
}

//! The same SQL and the same values mean the same on both databases.

use alloy_primitives::{Address, B256};
use bursar_store::{FromValue, Param, Store, StoreError, params};

use crate::{fresh, ids};

async fn round_trip<T: Param + FromValue + PartialEq + std::fmt::Debug>(store: &Store, value: T) {
    let params = params![value];
    let row = store.read(|tx| tx.query_one("SELECT $1 AS echo", params)).await.expect("an echo");
    assert_eq!(row.get("echo"), Ok(value));
}

#[tokio::test]
async fn every_type_comes_back_as_it_went_in() {
    // A statement keeps the types of its first parameters, so each kind has its own store.
    let (_database, integers) = fresh().await;
    round_trip(&integers, i64::MIN).await;
    round_trip(&integers, i64::MAX.unsigned_abs()).await;
    round_trip(&integers, true).await;
    round_trip(&integers, None::<u64>).await;

    let (_database, texts) = fresh().await;
    round_trip(&texts, u128::MAX).await;
    round_trip(&texts, Some(String::from("é $1 ' \0\x01\x01\0\x02\x01\x02"))).await;

    let (_database, bytes) = fresh().await;
    round_trip(&bytes, Vec::<u8>::new()).await;
    round_trip(&bytes, [0, 255, 0_u8]).await;
    round_trip(&bytes, B256::repeat_byte(7)).await;
    round_trip(&bytes, Some(Address::repeat_byte(9))).await;
}

#[tokio::test]
async fn parameters_bind_by_number_and_may_be_null() {
    let (_database, store) = fresh().await;
    let sql = "SELECT $3, $1 + $1, $2 IS NULL";
    let row = store.read(|tx| tx.query_one(sql, params![4, None::<String>, "third"])).await.unwrap();
    assert_eq!((row.get(0), row.get(1), row.get(2)), (Ok(String::from("third")), Ok(8), Ok(true)));
    assert!(store.read(|tx| tx.query_one(sql, params![4])).await.is_err());
}

#[tokio::test]
async fn an_integer_too_large_for_its_column_is_refused_and_never_wrapped() {
    let (_database, store) = fresh().await;
    let outcome = store.write(|tx| tx.execute("INSERT INTO shop_entries (id) VALUES ($1)", params![u64::MAX])).await;
    assert!(matches!(outcome, Err(StoreError::Statement(_))));
    assert!(ids(&store).await.is_empty());
}

#[tokio::test]
async fn a_column_is_never_read_as_what_it_is_not() {
    let (_database, store) = fresh().await;
    let row = store.read(|tx| tx.query_one("SELECT $1, $2, $3", params![-1, [1_u8; 3], None::<i64>])).await.unwrap();
    let wrong =
        [row.get::<u64>(0).err(), row.get::<bool>(0).err(), row.get::<[u8; 4]>(1).err(), row.get::<i64>(2).err()];
    assert!(wrong.iter().all(|error| matches!(error, Some(StoreError::Corrupt(_)))), "{wrong:?}");
    assert!(matches!(row.get::<i64>("absent"), Err(StoreError::Statement(_))));
}

#[tokio::test]
async fn serial_keys_rise_and_text_sorts_by_its_bytes() {
    let (_database, store) = fresh().await;
    let sorted = store.write(|tx| {
        tx.execute_many("INSERT INTO shop_events (label) VALUES ($1)", ["a", "B", "\x01", "\0"].map(|l| params![l]))?;
        tx.query("SELECT id FROM shop_events ORDER BY label", [])?.iter().map(|row| row.get(0)).collect()
    });
    assert_eq!(sorted.await, Ok(vec![4, 3, 2, 1]));
}

#[tokio::test]
async fn rows_inserted_together_keep_their_order_and_their_own_values() {
    let (_database, store) = fresh().await;
    for count in [0, 1, 15, 16, 17, 100] {
        let labels: Vec<String> = (0..count).map(|number| format!("label {number}")).collect();
        let rows: Vec<_> = labels.iter().map(|label| params![label]).collect();
        let stored = store.write(move |tx| {
            tx.execute("DELETE FROM shop_events", [])?;
            tx.insert_rows("shop_events (label)", rows)?;
            tx.query("SELECT label FROM shop_events ORDER BY id", [])?.iter().map(|row| row.get(0)).collect()
        });
        assert_eq!(stored.await, Ok(labels));
    }
}

#[tokio::test]
async fn rows_of_different_widths_are_refused_even_if_the_values_add_up() {
    let (_database, store) = fresh().await;
    let rows = (0..16).map(|number| match number {
        1 => params![].to_vec(),
        2 => params!["a", "b"].to_vec(),
        _ => params!["c"].to_vec(),
    });
    let outcome = store.write(move |tx| tx.insert_rows("shop_events (label)", rows)).await;
    assert!(matches!(outcome, Err(StoreError::Statement(_))), "{outcome:?}");
}

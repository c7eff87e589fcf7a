//! Echoes: the vendor's offer and extensions, which a payment must repeat. Each is kept only while a retry can join its
//! purchase.

use bursar_receipt::ReceiptId;
use bursar_store::{StoreError, Tx, params};

use super::{purchases, receipt_id};
use crate::state::State;

/// An echo is first reviewed long after its purchase's attempts and reports should have ended.
const REVIEW_AFTER_SECONDS: u64 = 3600;
pub const REVIEWS_PER_COMMIT: usize = 500;

pub fn insert<'a>(tx: &mut Tx, echoes: impl Iterator<Item = (ReceiptId, &'a str)>) -> Result<(), StoreError> {
    let row = |(id, echo): (ReceiptId, &str)| params![id.to_bytes(), id.made_at() + REVIEW_AFTER_SECONDS, echo];
    tx.insert_rows("authority_echoes (id, review_at, echo)", echoes.map(row))
}

/// `None` for a purchase that was booked after a restore.
pub fn load(tx: &mut Tx, id: ReceiptId) -> Result<Option<String>, StoreError> {
    let row = tx.query_opt("SELECT echo FROM authority_echoes WHERE id = $1", params![id.to_bytes()])?;
    row.map(|row| row.get(0)).transpose()
}

/// One batch of the purchases whose echoes are due for [`review`].
pub fn due(tx: &mut Tx, now: u64, limit: usize) -> Result<Vec<ReceiptId>, StoreError> {
    let sql = "SELECT id FROM authority_echoes WHERE review_at <= $1 ORDER BY review_at LIMIT $2";
    tx.query(sql, params![now, limit])?.iter().map(|row| receipt_id(row, "id")).collect()
}

/// Deletes the echoes that no retry can need, and says when to look at the others again.
pub fn review(tx: &mut Tx, ids: &[ReceiptId], now: u64) -> Result<(), StoreError> {
    let (purchases, mut kept, mut unneeded) = (purchases::load(tx, ids.iter().copied())?, Vec::new(), Vec::new());
    for id in ids {
        let may_be_joined = purchases
            .get(id)
            .filter(|it| it.state == State::Held || it.state == State::Settled && it.joinable_at(now).is_some());
        match may_be_joined {
            // An idempotency key joins a paid purchase for ever.
            Some(it) if it.retry.is_explicit && it.state == State::Settled => {
                kept.push(params![id.to_bytes(), None::<u64>])
            }
            Some(_) => kept.push(params![id.to_bytes(), now + REVIEW_AFTER_SECONDS]),
            None => unneeded.push(params![id.to_bytes()]),
        }
    }
    tx.execute_many("UPDATE authority_echoes SET review_at = $2 WHERE id = $1", kept)?;
    tx.execute_many("DELETE FROM authority_echoes WHERE id = $1", unneeded).map(drop)
}

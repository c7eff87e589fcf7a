//! The idempotency keys whose purchases were paid and are past retention. They are kept for good, so none pays twice.

use std::collections::BTreeSet;

use alloy_primitives::B256;
use bursar_receipt::ReceiptId;
use bursar_store::{StoreError, Tx, params};

use crate::retry::RetryKey;

/// Keeps the keys of these settled purchases, which are about to be deleted.
pub fn keep(tx: &mut Tx, purchases: impl Iterator<Item = ReceiptId>) -> Result<(), StoreError> {
    let sql = "INSERT INTO authority_spent_keys (retry_key)
               SELECT retry_key FROM authority_attempts WHERE id = $1 AND has_key = 1 ON CONFLICT DO NOTHING";
    tx.execute_many(sql, purchases.map(|id| params![id.to_bytes()])).map(drop)
}

/// The digests of those of these keys that are spent.
pub fn among(tx: &mut Tx, keys: impl Iterator<Item = RetryKey>) -> Result<BTreeSet<B256>, StoreError> {
    let digests: BTreeSet<_> = keys.filter(|key| key.is_explicit).map(|key| key.digest).collect();
    let sql = "SELECT retry_key FROM authority_spent_keys WHERE retry_key IN ({keys})";
    tx.query_in(sql, &[], digests)?.iter().map(|row| row.get(0)).collect()
}

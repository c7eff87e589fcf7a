//! Deletes the recorded payments that are past retention. The daily totals stay.

use bursar_config::Retention;
use bursar_receipt::ReceiptId;
use bursar_store::{Store, StoreError, Tx, params};

const BATCH: usize = 500;

/// Deletes all of them, a batch to a transaction.
pub(crate) async fn prune(store: &Store, retention: Retention, now: u64) -> Result<(), StoreError> {
    loop {
        let batch = store.batch_size(BATCH);
        let old = store.read(move |tx| find_old(tx, retention, now, batch)).await?;
        if old.is_empty() {
            return Ok(());
        }
        store.write(move |tx| delete(tx, &old)).await?;
    }
}

/// Whether a receipt that is not on record may once have been. Only one that is old enough costs a read.
pub(crate) fn may_be_pruned(tx: &mut Tx, receipt: ReceiptId, now: u64) -> Result<bool, StoreError> {
    let sql = "SELECT 1 FROM signer_pruned WHERE newest_receipt >= $1";
    Ok(receipt.made_at() + Retention::LEAST.as_secs() < now
        && tx.query_opt(sql, params![receipt.to_string()])?.is_some())
}

/// Age is counted from the newest payment. So that one stays, for the authority's check for a restored ledger, and a
/// clock that jumps ahead deletes nothing.
fn find_old(tx: &mut Tx, retention: Retention, now: u64, batch: usize) -> Result<Vec<String>, StoreError> {
    let sql = "SELECT receipt_id FROM signer_payments ORDER BY receipt_id DESC LIMIT 1";
    let Some(newest) = tx.query_opt(sql, [])? else { return Ok(Vec::new()) };
    let horizon = retention.horizon(now.min(newest.parsed::<ReceiptId>(0)?.made_at()));
    let sql = "SELECT receipt_id FROM signer_payments WHERE receipt_id < $1 AND valid_before < $2 ORDER BY receipt_id LIMIT $3";
    let first_kept = ReceiptId::new(horizon * 1000, [0; 16]).to_string();
    tx.query(sql, params![first_kept, horizon, batch])?.iter().map(|row| row.get(0)).collect()
}

fn delete(tx: &mut Tx, receipts: &[String]) -> Result<(), StoreError> {
    tx.execute("UPDATE signer_pruned SET newest_receipt = $1 WHERE newest_receipt < $1", params![receipts.last()])?;
    let sql = "DELETE FROM signer_payments WHERE receipt_id = $1";
    tx.execute_many(sql, receipts.iter().map(|receipt| params![receipt])).map(drop)
}

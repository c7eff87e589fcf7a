//! Deletes the recorded payments that are past retention. The daily totals stay.

use bursar_config::Retention;
use bursar_receipt::ReceiptId;
use bursar_store::{Store, StoreError, Tx, params};

use crate::limits::DAY_SECONDS;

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

/// The highest receipt id that has been deleted. Any up to it may once have been on record, whatever the clock says now.
pub(crate) fn newest_pruned(tx: &mut Tx) -> Result<Option<ReceiptId>, StoreError> {
    let row = tx.query_opt("SELECT newest_receipt FROM signer_pruned WHERE newest_receipt <> ''", [])?;
    row.map(|row| row.parsed(0)).transpose()
}

/// Age is counted in days that had payments, so a clock that jumps ahead adds only one, however far it jumps.
/// The newest payment always stays, for the authority's check for a restored ledger.
fn find_old(tx: &mut Tx, retention: Retention, now: u64, batch: usize) -> Result<Vec<String>, StoreError> {
    let sql = "SELECT DISTINCT day FROM signer_days WHERE day <= $1 ORDER BY day DESC LIMIT 1 OFFSET $2";
    let days = params![now / DAY_SECONDS, retention.as_secs().div_ceil(DAY_SECONDS)];
    let Some(oldest_kept_day) = tx.query_opt(sql, days)? else { return Ok(Vec::new()) };
    let by_days = oldest_kept_day.get::<u64>(0)? * DAY_SECONDS + retention.as_secs();

    let sql = "SELECT receipt_id FROM signer_payments ORDER BY receipt_id DESC LIMIT 1";
    let Some(newest) = tx.query_opt(sql, [])? else { return Ok(Vec::new()) };
    let horizon = retention.horizon(by_days.min(newest.parsed::<ReceiptId>(0)?.made_at()));
    let sql = "SELECT receipt_id FROM signer_payments WHERE receipt_id < $1 AND valid_before < $2 ORDER BY receipt_id LIMIT $3";
    let first_kept = ReceiptId::new(horizon * 1000, [0; 16]).to_string();
    tx.query(sql, params![first_kept, horizon, batch])?.iter().map(|row| row.get(0)).collect()
}

fn delete(tx: &mut Tx, receipts: &[String]) -> Result<(), StoreError> {
    tx.execute("UPDATE signer_pruned SET newest_receipt = $1 WHERE newest_receipt < $1", params![receipts.last()])?;
    let sql = "DELETE FROM signer_payments WHERE receipt_id = $1";
    tx.execute_many(sql, receipts.iter().map(|receipt| params![receipt])).map(drop)
}

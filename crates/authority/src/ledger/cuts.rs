//! Cuts: the signed records that move the horizon, before which history may be deleted.

use bursar_audit::{Cut, Event, Link, Record, SealedCut};
use bursar_config::Retention;
use bursar_receipt::ReceiptId;
use bursar_store::{StoreError, Tx, params};

use super::wallets::Wallet;
use super::{from_json, instant, receipt_id, seconds};

const CHECKPOINTS: &str = "FROM authority_evidence WHERE subject IS NULL AND kind = 'checkpoint' AND seq > $1";

/// The cut in force, if the ledger has ever been pruned.
pub fn last(tx: &mut Tx) -> Result<Option<SealedCut>, StoreError> {
    let sql = "SELECT body FROM authority_evidence WHERE subject IS NULL AND kind = 'cut' ORDER BY seq DESC LIMIT 1";
    match tx.query_opt(sql, [])?.map(|row| from_json(&row, "body")).transpose()? {
        Some(Record { event: Event::Cut(sealed), .. }) => Ok(Some(*sealed)),
        Some(_) => Err(StoreError::corrupt("a record is filed as a cut, and is none")),
        None => Ok(None),
    }
}

/// The number of the record that the kept chain follows. Those before it may be gone.
pub fn last_seq(tx: &mut Tx) -> Result<u64, StoreError> {
    Ok(last(tx)?.map_or(0, |sealed| sealed.cut.through.seq))
}

/// The highest receipt id among the permits that have been deleted. The ledger cannot tell whether it had an older one.
pub fn newest_pruned_permit(tx: &mut Tx) -> Result<Option<ReceiptId>, StoreError> {
    let row = tx.query_opt("SELECT newest_permit FROM authority_pruning WHERE newest_permit IS NOT NULL", [])?;
    row.map(|row| receipt_id(&row, "newest_permit")).transpose()
}

/// The cut that is due at `now`. There is none unless something was recorded between the last cut and this one.
pub fn due(tx: &mut Tx, retention: Retention, now: u64) -> Result<Option<Cut>, StoreError> {
    // The chain's clock must agree, so that a clock that jumps ahead deletes nothing.
    let chain_time = Wallet::all(tx)?.iter().filter_map(|wallet| wallet.read_at).max();
    let (horizon, last) = (retention.horizon(chain_time.unwrap_or(now).min(now)), last(tx)?.map(|it| it.cut));
    if last.as_ref().is_some_and(|last| seconds(last.horizon) >= horizon) {
        return Ok(None);
    }
    let after = last.map_or(0, |last| last.through.seq);

    // It stops at the first checkpoint that is too new, since a later one may be dated by a clock that was behind.
    let sql = format!("SELECT seq {CHECKPOINTS} AND written_at >= $2 ORDER BY seq LIMIT 1");
    let too_new = tx.query_opt(&sql, params![after, horizon])?.map_or(Ok(i64::MAX), |row| row.get(0))?;
    let sql = format!("SELECT seq, hash, body {CHECKPOINTS} AND seq < $2 ORDER BY seq DESC LIMIT 1");
    let Some(row) = tx.query_opt(&sql, params![after, too_new])? else { return Ok(None) };
    let (through, horizon) = (Link { seq: row.get("seq")?, hash: row.get("hash")? }, instant(horizon));

    let sql =
        "SELECT 1 FROM authority_evidence WHERE seq > $1 AND seq < $2 AND kind NOT IN ('checkpoint', 'cut') LIMIT 1";
    if tx.query_opt(sql, params![after, through.seq])?.is_none() {
        return Ok(None);
    }
    match from_json(&row, "body")? {
        Record { time, event: Event::Checkpoint { wallets, seal: checkpoint }, .. } if time < horizon => {
            Ok(Some(Cut { horizon, retention: retention.to_string(), through, checkpoint, wallets }))
        }
        _ => Err(StoreError::corrupt(format!("record {} is filed as an old checkpoint, and is none", through.seq))),
    }
}

//! Cuts: the signed records that move the horizon, before which history may be deleted.

use alloy_primitives::B256;
use bursar_audit::{Cut, Event, KeptRecords, Link, Record, SealedCut};
use bursar_config::Retention;
use bursar_receipt::ReceiptId;
use bursar_store::{StoreError, Tx, params};
use jiff::Timestamp;

use super::wallets::Wallet;
use super::{from_json, instant, receipt_id, seconds};

const CHECKPOINTS: &str = "FROM authority_evidence WHERE subject IS NULL AND kind = 'checkpoint' AND seq > $1";

/// A cut that is due. It is signed only once the chain up to it has been hashed again, since deleting an edited record
/// would hide the edit.
#[derive(Clone, Copy)]
pub struct DueCut {
    horizon: Timestamp,
    retention: Retention,
    /// The numbers of the last cut's checkpoint, and of this one's.
    after: u64,
    through: u64,
    checked: Link,
    kept: KeptRecords,
}

/// How far the check of a [`DueCut`] has got.
pub enum Checked {
    Partly(DueCut),
    Whole(Box<Cut>),
    /// Another instance has made a cut meanwhile.
    Overtaken,
}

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
pub fn due(tx: &mut Tx, retention: Retention, now: u64) -> Result<Option<DueCut>, StoreError> {
    // The chain's clock must agree, so that a clock that jumps ahead deletes nothing.
    let chain_time = Wallet::all(tx)?.iter().filter_map(|wallet| wallet.read_at).max();
    let (horizon, last) = (retention.horizon(chain_time.unwrap_or(now).min(now)), last(tx)?.map(|it| it.cut));
    if last.as_ref().is_some_and(|last| seconds(last.horizon) >= horizon) {
        return Ok(None);
    }
    let (checked, kept) = last.map(|last| (last.through, last.kept)).unwrap_or_default();
    let after = checked.seq;

    // It stops at the first checkpoint that is too new, since a later one may be dated by a clock that was behind.
    let sql = format!("SELECT seq {CHECKPOINTS} AND written_at >= $2 ORDER BY seq LIMIT 1");
    let too_new = tx.query_opt(&sql, params![after, horizon])?.map_or(Ok(i64::MAX), |row| row.get(0))?;
    let sql = format!("SELECT seq {CHECKPOINTS} AND seq < $2 ORDER BY seq DESC LIMIT 1");
    let Some(row) = tx.query_opt(&sql, params![after, too_new])? else { return Ok(None) };
    let (through, horizon) = (row.get::<u64>("seq")?, instant(horizon));

    let sql =
        "SELECT 1 FROM authority_evidence WHERE seq > $1 AND seq < $2 AND kind NOT IN ('checkpoint', 'cut') LIMIT 1";
    let has_records = tx.query_opt(sql, params![after, through])?.is_some();
    Ok(has_records.then_some(DueCut { horizon, retention, after, through, checked, kept }))
}

/// Hashes up to `limit` more records. It fails at the first that does not follow from the one before.
pub fn check(tx: &mut Tx, mut due: DueCut, limit: usize) -> Result<Checked, StoreError> {
    if last_seq(tx)? != due.after {
        return Ok(Checked::Overtaken);
    }
    let edited = |seq: u64| StoreError::corrupt(format!("record {seq} was edited or deleted, so nothing is pruned"));
    let sql = "SELECT hash, body FROM authority_evidence WHERE seq > $1 AND seq <= $2 ORDER BY seq LIMIT $3";
    let rows = tx.query(sql, params![due.checked.seq, due.through, limit])?;
    if rows.is_empty() {
        return Err(edited(due.checked.seq + 1));
    }
    for row in rows {
        let (previous, body) = (due.checked, row.get::<String>("body")?);
        due.checked = previous.next(&body);
        if due.checked.hash != row.get::<B256>("hash")? {
            return Err(edited(due.checked.seq));
        }
        let Record { time, event, .. } = from_json(&row, "body")?;
        if KeptRecords::KINDS.contains(&event.kind()) {
            due.kept = due.kept.with(&due.checked.line(&body));
        }
        if due.checked.seq == due.through {
            return match event {
                Event::Checkpoint { wallets, seal: checkpoint } if time < due.horizon => {
                    let DueCut { horizon, checked: through, kept, .. } = due;
                    let retention = due.retention.to_string();
                    Ok(Checked::Whole(Box::new(Cut {
                        horizon,
                        retention,
                        through,
                        previous,
                        kept,
                        checkpoint,
                        wallets,
                    })))
                }
                _ => Err(edited(due.through)),
            };
        }
    }
    Ok(Checked::Partly(due))
}

//! Vendors' refunds as a period sees them. One that the authority matched counts when its deposit arrived. A person's
//! match, or undoing, counts when it was made.

use bursar_receipt::ReceiptId;
use bursar_store::{Tx, params};

use super::grouping::{Grouping, Keys, LineKey, SumsError};
use super::period::{Millis, block_times};
use crate::ledger::reclassifications::Reclassifications;
use crate::ledger::wallets::Wallet;
use crate::ledger::{first_id_at, receipt_id, signed};

/// A refund or its undoing, that counts in a period, or whose payment was decided in it, or both.
pub(super) struct Refund {
    /// A refund and its undoing share it.
    pub id: i64,
    pub key: LineKey,
    /// Negative for an undoing.
    pub units: i128,
    pub is_in_period: bool,
    pub was_decided: bool,
    pub receipt_id: ReceiptId,
    /// Its transfer's block and place in that block.
    pub place: (u64, u64),
    /// Which of that transfer's changes made it, or 0 for its arrival.
    pub step: u32,
}

pub(super) fn refunds(
    tx: &mut Tx,
    wallet: &Wallet,
    period: &Millis,
    by: &Grouping,
    changes: &Reclassifications,
) -> Result<Vec<Refund>, SumsError> {
    let (blocks, ids) = (block_times(period), first_id_at(period.start)..first_id_at(period.end));
    let sql =
        "SELECT refund.id, receipt, units, block_number, log_index, block_time, matched_step, reversed_step, kept_keys,
                   COALESCE(refund.profile, payment.profile, reopened.profile) AS profile
               FROM authority_refunds refund LEFT JOIN authority_history payment ON payment.id = receipt
                   LEFT JOIN authority_holds reopened ON reopened.id = receipt
               WHERE refund.wallet = $1 AND (reversed_at IS NULL OR reversed_step IS NOT NULL)
                 AND (block_time >= $2 AND block_time < $3 OR receipt >= $4 AND receipt < $5
                   OR (block_number, log_index) IN (SELECT block_number, log_index FROM authority_reclassifications
                                                    WHERE wallet = $1 AND booked_at >= $2 AND booked_at < $3))
               ORDER BY refund.id";
    let rows = tx.query(sql, params![wallet.id, blocks.start, blocks.end, ids.start.to_bytes(), ids.end.to_bytes()])?;
    let (keys, mut refunds) = (Keys::of(tx, &rows, by)?, Vec::new());
    for row in &rows {
        let (id, receipt_id, units) = (row.get("id")?, receipt_id(row, "receipt")?, signed(row.get("units")?));
        let (place, arrived_at) = ((row.get("block_number")?, row.get("log_index")?), row.get("block_time")?);
        for (column, units) in [("matched_step", units), ("reversed_step", -units)] {
            let Some(step) = row.get::<Option<u32>>(column)? else { continue };
            let change = step.checked_sub(1).and_then(|index| changes.of(place, true).get(index as usize));
            let is_in_period = blocks.contains(&change.map_or(arrived_at, |it| it.booked_at));
            let was_decided = ids.contains(&receipt_id);
            if is_in_period || was_decided {
                let key = keys.get(row)?.0;
                refunds.push(Refund { id, key, units, is_in_period, was_decided, receipt_id, place, step });
            }
        }
    }
    Ok(refunds)
}

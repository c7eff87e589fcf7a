//! Deletes what is finished and old.

use bursar_store::{StoreError, Tx, params};

use super::gas;

pub(crate) const PRUNED_AT_ONCE: usize = 500;
const OLD_SETTLEMENTS: &str = "facilitator_settlements WHERE created_at < $1 AND state <> 'pending'";
const OLD_ZERO_CHARGES: &str = "facilitator_zero_charges WHERE created_at < $1";
/// Fillers of gaps, and permits.
const OLD_UNPLACED_TRANSACTIONS: &str = "facilitator_transactions AS t WHERE settlement IS NULL AND signed_at < $1
    AND NOT EXISTS (SELECT 1 FROM facilitator_placements p
                    WHERE p.chain_id = t.chain_id AND p.relayer = t.relayer AND p.nonce = t.nonce)";

/// Whether [`prune`] would delete anything. Asking first spares an idle facilitator the write.
pub(crate) fn needs_pruning(tx: &mut Tx, cutoff: i64) -> Result<bool, StoreError> {
    for rows in [OLD_SETTLEMENTS, OLD_ZERO_CHARGES, OLD_UNPLACED_TRANSACTIONS] {
        if tx.query_opt(&format!("SELECT chain_id FROM {rows} LIMIT 1"), params![cutoff])?.is_some() {
            return Ok(true);
        }
    }
    Ok(false)
}

/// Deletes up to `limit` of the finished settlements that are older than `cutoff`, and the transactions that only they used.
pub(crate) fn prune(tx: &mut Tx, cutoff: i64, limit: usize) -> Result<(), StoreError> {
    let rows = tx.query(&format!("SELECT id FROM {OLD_SETTLEMENTS} LIMIT $2"), params![cutoff, limit])?;
    for row in rows {
        gas::keep(tx, row.get(0)?)?;
        let id = params![row.get::<i64>(0)?];
        let sql = "DELETE FROM facilitator_placements WHERE settlement = $1 RETURNING chain_id, relayer, nonce";
        for placement in tx.query(sql, &id)? {
            let sql = "DELETE FROM facilitator_transactions WHERE chain_id = $1 AND relayer = $2 AND nonce = $3 AND NOT EXISTS
                       (SELECT 1 FROM facilitator_placements WHERE chain_id = $1 AND relayer = $2 AND nonce = $3)";
            let (chain_id, relayer, nonce): (u64, Vec<u8>, u64) =
                (placement.get(0)?, placement.get(1)?, placement.get(2)?);
            tx.execute(sql, params![chain_id, relayer, nonce])?;
        }
        tx.execute("DELETE FROM facilitator_settlements WHERE id = $1", &id)?;
    }
    for rows in [OLD_ZERO_CHARGES, OLD_UNPLACED_TRANSACTIONS] {
        tx.execute(&format!("DELETE FROM {rows}"), params![cutoff])?;
    }
    let sql = "DELETE FROM facilitator_relayers AS r WHERE NOT EXISTS
               (SELECT 1 FROM facilitator_transactions t WHERE t.chain_id = r.chain_id AND t.relayer = r.relayer)";
    tx.execute(sql, params![]).map(drop)
}

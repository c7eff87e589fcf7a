//! The gateways' heartbeats. They show whether an unreported attempt is still under way, or its gateway has crashed.

use alloy_primitives::B128;
use bursar_receipt::Heartbeat;
use bursar_store::{StoreError, Tx, params};

/// Longer than any attempt can last.
const KEPT_SECONDS: u64 = 2 * 86_400;

pub fn record_heartbeat(tx: &mut Tx, Heartbeat { gateway, number }: Heartbeat, now: u64) -> Result<(), StoreError> {
    if number == 1 {
        tx.execute("DELETE FROM authority_gateways WHERE heard_at < $1", params![now.saturating_sub(KEPT_SECONDS)])?;
    }
    let sql = "INSERT INTO authority_gateways (id, heartbeat, heard_at) VALUES ($1, $2, $3)
               ON CONFLICT (id) DO UPDATE SET heartbeat = $2, heard_at = $3 WHERE authority_gateways.heartbeat < $2";
    tx.execute(sql, params![gateway, number, now]).map(drop)
}

/// The number of a gateway's last heartbeat, or 0 if it has sent none.
pub fn last_heartbeat(tx: &mut Tx, gateway: B128) -> Result<u64, StoreError> {
    let row = tx.query_opt("SELECT heartbeat FROM authority_gateways WHERE id = $1", params![gateway])?;
    row.map_or(Ok(0), |row| row.get(0))
}

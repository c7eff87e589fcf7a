//! Deletes the profiles and the tokens' claims of old months, except those of the decisions that had to stay.

use std::collections::BTreeSet;

use alloy_primitives::B256;
use bursar_store::{Row, StoreError, Tx, params};

use crate::ledger::profiles::Profiles;
use crate::ledger::{first_id_at, month_prefix};

/// Looks at up to `limit` profiles after the digest `done`. Gives the last of them.
pub fn sweep_profiles(tx: &mut Tx, horizon: u64, done: &[u8], limit: usize) -> Result<Option<Vec<u8>>, StoreError> {
    let needed = profiles_in_use(tx, horizon)?.iter().map(|row| row.get("profile")).collect::<Result<_, _>>()?;
    sweep(tx, "authority_profiles", &needed, horizon, done, limit)
}

/// The same for claims.
pub fn sweep_claims(tx: &mut Tx, horizon: u64, done: &[u8], limit: usize) -> Result<Option<Vec<u8>>, StoreError> {
    let rows = profiles_in_use(tx, horizon)?;
    let profiles = Profiles::of(tx, &rows)?;
    let needed = rows.iter().filter_map(|row| profiles.get(row).map(|it| it.claims).transpose());
    sweep(tx, "authority_claims", &needed.collect::<Result<_, _>>()?, horizon, done, limit)
}

/// The profiles of the few decisions that are left from before the horizon.
fn profiles_in_use(tx: &mut Tx, horizon: u64) -> Result<Vec<Row>, StoreError> {
    let sql =
        "SELECT profile FROM authority_holds WHERE id < $1 UNION SELECT profile FROM authority_history WHERE id < $1";
    tx.query(sql, params![first_id_at(horizon * 1000).to_bytes()])
}

fn sweep(
    tx: &mut Tx,
    table: &str,
    needed: &BTreeSet<B256>,
    horizon: u64,
    done: &[u8],
    limit: usize,
) -> Result<Option<Vec<u8>>, StoreError> {
    let sql = format!("SELECT digest FROM {table} WHERE digest > $1 AND digest < $2 ORDER BY digest LIMIT $3");
    let rows = tx.query(&sql, params![done, month_prefix(horizon), limit])?;
    let old = rows.iter().map(|row| row.get(0)).collect::<Result<BTreeSet<B256>, _>>()?;
    tx.execute_many(&format!("DELETE FROM {table} WHERE digest = $1"), old.difference(needed).map(|it| params![it]))?;
    Ok(old.last().map(|digest| digest.to_vec()))
}

//! The payers who have paid, whom every instance then serves apart from strangers, and those who are blocked.

use bursar_money::Address;
use bursar_store::{StoreError, Tx, params};

/// A column that is 1 if the payer `$1` is blocked. It joins a query that a sale makes anyway.
pub const IS_BLOCKED: &str = "(SELECT COUNT(*) FROM paywall_blocks WHERE payer = $1 AND lifted_at_ms IS NULL)";

/// What the seller has on record of a payer.
pub struct Standing {
    pub has_paid: bool,
    pub is_blocked: bool,
}

pub fn add(tx: &mut Tx, payer: Address) -> Result<(), StoreError> {
    tx.execute("INSERT INTO paywall_payers (payer) VALUES ($1) ON CONFLICT (payer) DO NOTHING", params![payer])
        .map(drop)
}

pub fn standing(tx: &mut Tx, payer: Address) -> Result<Standing, StoreError> {
    let sql = format!("SELECT (SELECT COUNT(*) FROM paywall_payers WHERE payer = $1), {IS_BLOCKED}");
    let row = tx.query_one(&sql, params![payer])?;
    Ok(Standing { has_paid: row.get(0)?, is_blocked: row.get(1)? })
}

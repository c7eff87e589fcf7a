//! The payers who have paid, whom every instance then serves apart from strangers.

use bursar_money::Address;
use bursar_store::{StoreError, Tx, params};

pub fn add(tx: &mut Tx, payer: Address) -> Result<(), StoreError> {
    tx.execute("INSERT INTO paywall_payers (payer) VALUES ($1) ON CONFLICT (payer) DO NOTHING", params![payer])
        .map(drop)
}

pub fn has_paid(tx: &mut Tx, payer: Address) -> Result<bool, StoreError> {
    Ok(tx.query_opt("SELECT payer FROM paywall_payers WHERE payer = $1", params![payer])?.is_some())
}

//! The freezes in force. Every group of decisions reads them, so one stops payments on all instances as it commits.

use bursar_receipt::Freezes;
use bursar_store::{StoreError, Tx, params};

use super::from_json;

pub fn load(tx: &mut Tx) -> Result<Freezes, StoreError> {
    let rows = tx.query("SELECT scope FROM authority_freezes ORDER BY scope", params![])?;
    rows.iter().map(|row| from_json(row, "scope")).collect::<Result<_, _>>().map(Freezes)
}

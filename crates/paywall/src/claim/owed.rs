//! The unserved sales that may be refunded with no person's order. A sale leaves the list once it has any refund.

use bursar_money::{Address, Network, Value};
use bursar_store::{Row, StoreError, Tx, params};

/// What the daily limits ask of a sale on the list.
pub struct Owed {
    pub sale: i64,
    pub network: Network,
    pub payer: Address,
    pub value: Value,
}

pub fn add(tx: &mut Tx, sale: i64, now_ms: i64) -> Result<(), StoreError> {
    let sql = "INSERT INTO paywall_owed (sale, since_ms) VALUES ($1, $2) ON CONFLICT (sale) DO NOTHING";
    tx.execute(sql, params![sale, now_ms]).map(drop)
}

/// Its tool is still running, so its grace begins again.
pub fn put_off(tx: &mut Tx, sale: i64, now_ms: i64) -> Result<(), StoreError> {
    tx.execute("UPDATE paywall_owed SET since_ms = $1 WHERE sale = $2", params![now_ms, sale]).map(drop)
}

pub fn remove(tx: &mut Tx, sale: i64) -> Result<(), StoreError> {
    tx.execute("DELETE FROM paywall_owed WHERE sale = $1", params![sale]).map(drop)
}

/// Those that have been listed since `since_ms` or longer, and whose payments the chain has confirmed.
///
/// Of a payer's sales of one price, only the oldest is returned. So a long list costs few rows, and hides nobody.
pub fn ready(tx: &mut Tx, since_ms: i64) -> Result<Vec<Owed>, StoreError> {
    let sql = "SELECT MIN(sale), network, payer, currency, value_micros FROM paywall_owed CROSS JOIN paywall_claims
               WHERE id = sale AND since_ms <= $1 AND confirm_due_ms IS NULL GROUP BY 2, 3, 4, 5 ORDER BY 1";
    let read = |row: &Row| {
        let value = Value { currency: row.parsed(3)?, micros: row.get(4)? };
        Ok(Owed { sale: row.get(0)?, network: row.parsed(1)?, payer: row.get(2)?, value })
    };
    tx.query(sql, params![since_ms])?.iter().map(read).collect()
}

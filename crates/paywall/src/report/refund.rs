//! A sale's refunds, as reports show them.

use std::collections::BTreeMap;

use bursar_chain::B256;
use bursar_money::{Address, Value};
use bursar_store::{StoreError, Tx};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::claim::refunds::{self, RefundMethod, RefundRow, RefundState};

/// Money that goes back to a sale's payer.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Refund {
    /// Rises with time.
    pub id: i64,
    /// How the money goes back.
    pub method: RefundMethod,
    /// Where it stands.
    pub state: RefundState,
    /// In the token's units, in decimal.
    pub amount: String,
    /// What that is worth.
    pub value: Value,
    /// Who ordered or recorded it.
    pub by: String,
    /// Whether the paywall ordered it by itself.
    pub automatic: bool,
    /// When it was ordered or recorded.
    pub at: Timestamp,
    /// Why, in their words.
    pub note: String,
    /// The wallet that the money leaves.
    pub wallet: Option<Address>,
    /// Its transfer. While it is `sending` this is only the latest try, and if it is `unchecked` only a person's word.
    pub transaction: Option<B256>,
    /// The time of the block that shows the transfer.
    pub block_time: Option<Timestamp>,
    /// What its sender paid for gas, in decimal.
    pub gas_wei: Option<String>,
    /// Why it waits, or has failed.
    pub reason: Option<String>,
    /// Whether it waits for something that a person may have to mend.
    pub blocked: bool,
    /// When its state last changed.
    pub changed_at: Timestamp,
    /// Who withdrew it.
    pub withdrawn_by: Option<String>,
    /// Why, in their words.
    pub withdrawal_note: Option<String>,
}

impl Refund {
    pub(crate) fn of(row: RefundRow) -> Result<Self, StoreError> {
        let moment = |millis| Timestamp::from_millisecond(millis).map_err(StoreError::corrupt);
        Ok(Self {
            id: row.id,
            method: row.method,
            state: row.state,
            amount: row.units.to_string(),
            value: row.value,
            automatic: row.ordered_by.is_none(),
            by: row.ordered_by.unwrap_or_else(|| "the paywall".into()),
            at: moment(row.ordered_at_ms)?,
            note: row.note,
            wallet: row.wallet,
            transaction: row.transaction,
            block_time: row.block_time_ms.map(moment).transpose()?,
            gas_wei: row.gas_wei.map(|wei| wei.to_string()),
            reason: row.reason,
            blocked: row.is_blocked,
            changed_at: moment(row.changed_at_ms)?,
            withdrawn_by: row.withdrawn_by,
            withdrawal_note: row.withdrawal_note,
        })
    }
}

/// By sale, oldest first.
pub(super) fn of_sales(
    tx: &mut Tx,
    sales: impl Iterator<Item = i64>,
) -> Result<BTreeMap<i64, Vec<Refund>>, StoreError> {
    let mut found = BTreeMap::<i64, Vec<Refund>>::new();
    for row in tx.query_in("SELECT * FROM paywall_refunds WHERE sale IN ({keys}) ORDER BY id", &[], sales)? {
        let row = refunds::read(&row)?;
        found.entry(row.sale).or_default().push(Refund::of(row)?);
    }
    Ok(found)
}

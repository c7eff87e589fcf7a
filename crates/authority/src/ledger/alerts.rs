//! Money that left a wallet otherwise than the ledger expected.

use alloy_primitives::{Address, B256};
use bursar_receipt::ReceiptId;
use bursar_store::{StoreError, Tx, params};
use serde::Serialize;

/// What was wrong with a transfer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, strum::Display, strum::EnumString, strum::IntoStaticStr)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum AlertKind {
    /// No receipt explains it.
    UnexplainedTransfer,
    /// It used a receipt's nonce, but not for that receipt's payee and amount.
    MismatchedTransfer,
    /// Its reservation had been released, on the word of a block that was then undone.
    SettledAfterRelease,
}

pub struct Alert {
    pub kind: AlertKind,
    pub transaction: B256,
    pub block_number: u64,
    pub log_index: Option<u64>,
    /// Payee and units, where the logs showed them.
    pub transfer: Option<(Address, u128)>,
    pub receipt: Option<ReceiptId>,
}

impl Alert {
    /// Stores the alert, and says whether it is new.
    pub fn raise(&self, tx: &mut Tx, wallet: i64, now: u64) -> Result<bool, StoreError> {
        let Self { kind, transaction, block_number, log_index, transfer, receipt } = *self;
        let (receipt, (pay_to, units)) = (receipt.map(String::from), transfer.unzip());
        let event = match &receipt {
            Some(receipt) => format!("{kind} {receipt}"),
            None => format!("{kind} {wallet} {transaction} {}", log_index.unwrap_or(0)),
        };
        let inserted = tx.execute(
            "INSERT INTO authority_alerts
                 (event, kind, raised_at, wallet, transaction_hash, block_number, pay_to, amount_units, receipt)
             VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9) ON CONFLICT (event) DO NOTHING",
            params![event, kind.to_string(), now, wallet, transaction, block_number, pay_to, units, receipt],
        )?;
        Ok(inserted > 0)
    }
}

//! Alerts: transfers out of a wallet that the ledger did not expect.

use alloy_primitives::{Address, B256};
use bursar_audit::{AlertKind, Event};
use bursar_receipt::ReceiptId;
use bursar_store::{StoreError, Tx, params};
use jiff::Timestamp;

use super::{evidence, reclassifications, seconds, wallets::WalletKey};

pub struct Alert {
    pub kind: AlertKind,
    /// For money that left in no transaction that can be found, the hash of the block whose balance showed it.
    pub transaction: B256,
    pub block_number: u64,
    pub log_index: Option<u64>,
    pub pay_to: Option<Address>,
    pub units: Option<u128>,
    pub receipt: Option<ReceiptId>,
}

impl Alert {
    pub fn event(&self, wallet: WalletKey) -> Event {
        Event::Alert {
            alert: self.kind,
            wallet,
            transaction: self.transaction,
            block: self.block_number,
            pay_to: self.pay_to,
            amount: self.units.map(|units| units.to_string()),
            receipt_id: self.receipt,
        }
    }

    /// Stores the alert, and says whether it is new.
    pub fn raise(&self, tx: &mut Tx, wallet: i64, now: u64) -> Result<bool, StoreError> {
        let Self { kind, transaction, block_number, log_index, pay_to, units, receipt } = *self;
        let receipt = receipt.map(String::from);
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

/// Records a person's explanation of a transaction. It replaces an earlier one, which stays in the evidence.
pub fn explain(tx: &mut Tx, transaction: B256, by: String, note: String, now: Timestamp) -> Result<(), StoreError> {
    reclassifications::of_withdrawals(tx, transaction, &by, now)?;
    tx.execute(
        "INSERT INTO authority_explanations (transaction_hash, explained_at, explained_by, explanation)
         VALUES ($1, $2, $3, $4)
         ON CONFLICT (transaction_hash) DO UPDATE SET explained_at = $2, explained_by = $3, explanation = $4",
        params![transaction, seconds(now), by, note],
    )?;
    evidence::record(tx, &Event::Explanation { transaction, by, note }, now)
}

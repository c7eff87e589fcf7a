//! Transfers into a wallet, and whether each is a top-up or a vendor's refund.

use alloy_primitives::{Address, B256};
use bursar_store::{Row, StoreError, Tx, Value, params};
use serde::{Deserialize, Serialize};

/// The condition that picks one deposit's row, or its refunds, by the values of [`Deposit::key`].
pub const BY_KEY: &str = "wallet = $1 AND block_number = $2 AND log_index = $3";
/// The payments that a vendor may owe back.
pub const CONTESTED: &str =
    "(SELECT id, pay_to FROM authority_undelivered UNION SELECT id, pay_to FROM authority_disputes) AS contested";
/// The wallets that pay in the token and network of the wallet `$1`. There are several once a key has been replaced.
pub const SAME_TOKEN: &str = "(SELECT other.id FROM authority_wallets other JOIN authority_wallets own USING (network, asset) WHERE own.id = $1)";

/// What a deposit is. If some of it has been matched to payments, it says what the rest is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, strum::Display, strum::EnumString)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum DepositKind {
    /// The authority has yet to look at it, or its block is not finalized.
    Pending,
    /// It may be a refund, and a person has to say.
    Unmatched,
    /// All of it is matched to payments.
    Refund,
    /// It funds the wallet.
    TopUp,
}

/// One transfer into a wallet.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Deposit {
    pub wallet: i64,
    pub block_number: u64,
    pub log_index: u64,
    pub block_time: u64,
    pub transaction: B256,
    pub sender: Address,
    pub units: u128,
    pub kind: DepositKind,
}

impl Deposit {
    /// Reads a row of `authority_transfers`.
    pub fn read(row: &Row) -> Result<Self, StoreError> {
        Ok(Self {
            wallet: row.get("wallet")?,
            block_number: row.get("block_number")?,
            log_index: row.get("log_index")?,
            block_time: row.get("happened_at")?,
            transaction: row.get("transaction_hash")?,
            sender: row.get("counterparty")?,
            units: row.get("amount_units")?,
            kind: row.parsed("deposit_kind")?,
        })
    }

    pub fn key(&self) -> [Value; 3] {
        params![self.wallet, self.block_number, self.log_index]
    }

    /// Whether the ledger still has it as it was read.
    pub fn is_unchanged(&self, tx: &mut Tx) -> Result<bool, StoreError> {
        Ok(select(tx, BY_KEY, self.key())?.contains(self))
    }

    /// Whether its sender has made another deposit that nobody took for a refund, with as many digits as `min_units` or
    /// more. Such a sender may be the company's own treasury.
    pub fn is_from_funder(&self, tx: &mut Tx, min_units: u128) -> Result<bool, StoreError> {
        let sql = "SELECT 1 FROM authority_transfers deposit
                   WHERE is_in = 1 AND counterparty = $1 AND deposit_kind = 'top_up'
                     AND LENGTH(amount_units) >= LENGTH($2) AND NOT EXISTS (
                       SELECT 1 FROM authority_refunds WHERE reversed_at IS NULL AND wallet = deposit.wallet
                         AND block_number = deposit.block_number AND log_index = deposit.log_index) LIMIT 1";
        Ok(tx.query_opt(sql, params![self.sender, min_units])?.is_some())
    }

    /// Whether a person has yet to say what another deposit of its sender is.
    pub fn follows_unmatched(&self, tx: &mut Tx) -> Result<bool, StoreError> {
        let sql = "SELECT 1 FROM authority_transfers WHERE deposit_kind = 'unmatched' AND counterparty = $1 LIMIT 1";
        Ok(tx.query_opt(sql, params![self.sender])?.is_some())
    }

    /// Whether it was minted, or came from one of the ledger's own wallets. No vendor sent it then.
    pub fn is_own_money(&self, tx: &mut Tx) -> Result<bool, StoreError> {
        let sql = "SELECT 1 FROM authority_wallets WHERE payer = $1 LIMIT 1";
        Ok(self.sender.is_zero() || tx.query_opt(sql, params![self.sender])?.is_some())
    }
}

/// Gives pending deposits their kinds. One that another instance has taken, or that has left the chain, is left alone.
pub fn file(tx: &mut Tx, deposits: &[(Deposit, DepositKind)]) -> Result<(), StoreError> {
    let sql = format!(
        "UPDATE authority_transfers SET deposit_kind = $5
         WHERE is_in = 1 AND {BY_KEY} AND transaction_hash = $4 AND deposit_kind = 'pending'"
    );
    let values =
        |(it, kind): &(Deposit, DepositKind)| [&it.key()[..], &params![it.transaction, kind.to_string()]].concat();
    tx.execute_many(&sql, deposits.iter().map(values)).map(drop)
}

/// The deposits that one transaction made, in order.
pub fn in_transaction(tx: &mut Tx, transaction: B256) -> Result<Vec<Deposit>, StoreError> {
    select(tx, "transaction_hash = $1 ORDER BY log_index", params![transaction])
}

/// `key` is a deposit's [`Deposit::key`].
pub fn set_kind(tx: &mut Tx, key: [Value; 3], kind: DepositKind) -> Result<(), StoreError> {
    let sql = format!("UPDATE authority_transfers SET deposit_kind = $4 WHERE is_in = 1 AND {BY_KEY}");
    tx.execute(&sql, [&key[..], &params![kind.to_string()]].concat()).map(drop)
}

/// `rest` is a condition, with any order and limit.
pub fn select(tx: &mut Tx, rest: &str, values: impl AsRef<[Value]>) -> Result<Vec<Deposit>, StoreError> {
    let rows = tx.query(&format!("SELECT * FROM authority_transfers WHERE is_in = 1 AND {rest}"), values)?;
    rows.iter().map(Deposit::read).collect()
}

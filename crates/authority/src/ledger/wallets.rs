//! The wallets that pay: their balances, what is held against them, and how far their history has been read.

use alloy_primitives::{Address, B256};
use bursar_chain::Cursor;
use bursar_money::Network;
use bursar_receipt::Payment;
use bursar_store::{Row, StoreError, Tx, params};

use super::parsed;

/// One token in one account.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct WalletKey {
    pub network: Network,
    pub asset: Address,
    pub payer: Address,
}

#[derive(Clone, Copy)]
pub struct Wallet {
    pub id: i64,
    pub key: WalletKey,
    pub watched_since: u64,
    pub held_units: u128,
    pub cursor: Option<Cursor>,
    pub balance: Option<Balance>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Balance {
    /// At the block up to which payments have been settled, so that none is both deducted from it and held.
    pub final_units: u128,
    /// At the newest block, so that a top-up or a withdrawal shows at once.
    pub latest_units: u128,
    /// The newest block's time.
    pub at: u64,
}

impl From<&Payment> for WalletKey {
    fn from(payment: &Payment) -> Self {
        Self { network: payment.network, asset: payment.asset, payer: payment.payer }
    }
}

impl Wallet {
    /// Reads a wallet, which is watched from `now` if it was not yet.
    pub fn open(tx: &mut Tx, key: WalletKey, now: u64) -> Result<Self, StoreError> {
        let WalletKey { network, asset, payer } = key;
        let find = "SELECT * FROM authority_wallets WHERE network = $1 AND asset = $2 AND payer = $3";
        let create = "INSERT INTO authority_wallets (network, asset, payer, watched_since, held_units)
                      VALUES ($1, $2, $3, $4, '0') RETURNING *";
        Self::read(&match tx.query_opt(find, params![network.to_string(), asset, payer])? {
            Some(row) => row,
            None => tx.query_one(create, params![network.to_string(), asset, payer, now])?,
        })
    }

    pub fn get(tx: &mut Tx, id: i64) -> Result<Self, StoreError> {
        Self::read(&tx.query_one("SELECT * FROM authority_wallets WHERE id = $1", params![id])?)
    }

    pub fn all(tx: &mut Tx) -> Result<Vec<Self>, StoreError> {
        tx.query("SELECT * FROM authority_wallets ORDER BY id", params![])?.iter().map(Self::read).collect()
    }

    /// What a new payment can count on, once the balance is known.
    pub fn spendable_units(&self) -> Option<u128> {
        let Balance { final_units, latest_units, .. } = self.balance?;
        Some(final_units.max(latest_units).saturating_sub(self.held_units).min(latest_units))
    }

    pub fn save(&self, tx: &mut Tx) -> Result<(), StoreError> {
        let Self { id, held_units, cursor, balance, .. } = *self;
        let (number, hash) = cursor.map(|it| (it.number, it.hash)).unzip();
        let (final_units, latest_units) = balance.map(|it| (it.final_units, it.latest_units)).unzip();
        tx.execute(
            "UPDATE authority_wallets SET held_units = $2, cursor_number = $3, cursor_hash = $4,
                 final_units = $5, latest_units = $6, balance_at = $7 WHERE id = $1",
            params![id, held_units, number, hash, final_units, latest_units, balance.map(|it| it.at)],
        )?;
        Ok(())
    }

    fn read(row: &Row) -> Result<Self, StoreError> {
        let cursor = row.get::<Option<u64>>("cursor_number")?.zip(row.get::<Option<B256>>("cursor_hash")?);
        let balance = match row.get("balance_at")? {
            Some(at) => {
                Some(Balance { final_units: row.get("final_units")?, latest_units: row.get("latest_units")?, at })
            }
            None => None,
        };
        Ok(Self {
            id: row.get("id")?,
            key: WalletKey { network: parsed(row, "network")?, asset: row.get("asset")?, payer: row.get("payer")? },
            watched_since: row.get("watched_since")?,
            held_units: row.get("held_units")?,
            cursor: cursor.map(|(number, hash)| Cursor { number, hash }),
            balance,
        })
    }
}

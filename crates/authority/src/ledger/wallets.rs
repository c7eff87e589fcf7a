//! The wallets that pay: their balances, what is held against them, and how far their history has been read.

use alloy_primitives::B256;
pub use bursar_audit::Wallet as WalletKey;
use bursar_audit::{Blocks, WalletBlocks};
use bursar_chain::Cursor;
use bursar_store::{Row, StoreError, Tx, params};

#[derive(Clone, Copy)]
pub struct Wallet {
    pub id: i64,
    pub key: WalletKey,
    pub watched_since: u64,
    pub held_units: u128,
    pub cursor: Option<Cursor>,
    pub balance: Option<Balance>,
    /// The block before the first whose logs were read.
    pub first_block: Option<u64>,
    /// The time of the last head that the cursor reached.
    pub read_at: Option<u64>,
    /// What has been booked in, less what has been booked out.
    pub net_units: i128,
    /// What the chain's balance last was beyond `net_units`. It stays the same for as long as the books miss nothing.
    pub gap_units: Option<i128>,
    pub is_low: bool,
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

impl Wallet {
    /// Reads a wallet, which is watched from `now` if it was not yet.
    pub fn open(tx: &mut Tx, key: WalletKey, now: u64) -> Result<Self, StoreError> {
        let WalletKey { network, asset, payer } = key;
        let create =
            "INSERT INTO authority_wallets (network, asset, payer, watched_since, held_units, net_units, is_low)
                      VALUES ($1, $2, $3, $4, '0', '0', 0) RETURNING *";
        match Self::find(tx, key)? {
            Some(wallet) => Ok(wallet),
            None => Self::read(&tx.query_one(create, params![network.to_string(), asset, payer, now])?),
        }
    }

    pub fn find(tx: &mut Tx, WalletKey { network, asset, payer }: WalletKey) -> Result<Option<Self>, StoreError> {
        let sql = "SELECT * FROM authority_wallets WHERE network = $1 AND asset = $2 AND payer = $3";
        tx.query_opt(sql, params![network.to_string(), asset, payer])?.as_ref().map(Self::read).transpose()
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

    /// Whether it is known to be unable to pay `units` more.
    pub fn lacks(&self, units: u128) -> bool {
        self.spendable_units().is_some_and(|spendable| spendable < units)
    }

    /// The blocks that have been read.
    pub fn blocks(&self) -> WalletBlocks {
        let blocks = |(after, cursor): (u64, Cursor)| Blocks { after, through: cursor.number.max(after) };
        WalletBlocks { wallet: self.key, blocks: self.first_block.zip(self.cursor).map(blocks) }
    }

    /// Saves all that a decision can change.
    pub fn save_held(&self, tx: &mut Tx) -> Result<(), StoreError> {
        tx.execute("UPDATE authority_wallets SET held_units = $2 WHERE id = $1", params![self.id, self.held_units])?;
        Ok(())
    }

    pub fn save(&self, tx: &mut Tx) -> Result<(), StoreError> {
        let Self { id, held_units, cursor, balance, first_block, read_at, is_low, .. } = *self;
        let (net, gap) = (self.net_units.to_string(), self.gap_units.map(|units| units.to_string()));
        let (number, hash) = cursor.map(|it| (it.number, it.hash)).unzip();
        let (final_units, latest_units) = balance.map(|it| (it.final_units, it.latest_units)).unzip();
        tx.execute(
            "UPDATE authority_wallets SET held_units = $2, cursor_number = $3, cursor_hash = $4,
                 final_units = $5, latest_units = $6, balance_at = $7,
                 first_block = $8, read_at = $9, net_units = $10, gap_units = $11, is_low = $12 WHERE id = $1",
            params![
                id,
                held_units,
                number,
                hash,
                final_units,
                latest_units,
                balance.map(|it| it.at),
                first_block,
                read_at,
                net,
                gap,
                is_low
            ],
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
            key: WalletKey { network: row.parsed("network")?, asset: row.get("asset")?, payer: row.get("payer")? },
            watched_since: row.get("watched_since")?,
            held_units: row.get("held_units")?,
            cursor: cursor.map(|(number, hash)| Cursor { number, hash }),
            balance,
            first_block: row.get("first_block")?,
            read_at: row.get("read_at")?,
            net_units: row.parsed("net_units")?,
            gap_units: row.get::<Option<String>>("gap_units")?.map(|_| row.parsed("gap_units")).transpose()?,
            is_low: row.get("is_low")?,
        })
    }
}

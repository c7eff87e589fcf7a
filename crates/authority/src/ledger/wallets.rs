//! The wallets that pay: their balances, what is held against them, and how far their history has been read.

use alloy_primitives::B256;
use bursar_audit::{Blocks, WalletBlocks};
use bursar_chain::{Cursor, Mark, TokenAccount};
use bursar_receipt::Payment;
use bursar_store::{Row, StoreError, Tx, params};

pub use bursar_audit::Wallet as WalletKey;

#[derive(Clone, Copy)]
pub struct Wallet {
    pub id: i64,
    pub key: WalletKey,
    pub watched_since: u64,
    pub held_units: u128,
    /// The part of `held_units` that would go through Permit2.
    pub held_allowance: u128,
    pub cursor: Option<Cursor>,
    pub balance: Option<Balance>,
    /// The block before the first that was read.
    pub first_block: Option<u64>,
    /// The time of the cursor's block, or of an earlier one.
    pub read_at: Option<u64>,
    /// What has been booked in, less what has been booked out.
    pub net_units: i128,
    /// The chain's last balance less `net_units`. It changes only if the books have missed a transfer.
    pub gap_units: Option<i128>,
    pub is_low: bool,
    /// Whether its key has been replaced, so that no new purchase may pay from it.
    pub is_retired: bool,
    /// Until this second its money may be in the other wallet of a key change, and a signer may still be loading the new key.
    pub moving_until: u64,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Balance {
    pub tokens: Reading,
    /// What Permit2 may take. Version 1 of the ledger did not read it.
    pub allowance: Option<Reading>,
    /// The height of the block that was read. Version 1 of the ledger did not keep it.
    pub block: Option<u64>,
    /// That block's time.
    pub at: u64,
}

/// A number of units at the newest block that was read, so that a top-up or a withdrawal shows at once.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Reading {
    pub units: u128,
    /// The payments that have already been taken out of `units`, and are still held because they are not final.
    pub spent_units: u128,
}

impl Reading {
    fn left_after(self, held_units: u128) -> u128 {
        self.units.saturating_sub(held_units.saturating_sub(self.spent_units))
    }
}

impl Wallet {
    /// Reads a wallet. One that is new is created, and watched from `now`.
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
        Some(self.balance?.tokens.left_after(self.held_units))
    }

    /// The balance that follows from all that has been booked.
    pub fn books_units(&self) -> Option<i128> {
        Some(self.gap_units?.saturating_add(self.net_units))
    }

    pub fn account(&self) -> TokenAccount {
        TokenAccount { token: self.key.asset, owner: self.key.payer }
    }

    /// The last block that has been read.
    pub fn read_through(&self) -> Option<Mark> {
        Some(Mark { number: self.cursor?.number, timestamp: self.read_at.unwrap_or(self.watched_since) })
    }

    /// Whether the payment needs an allowance that is not known to be there. A wallet starts with none.
    pub fn lacks_allowance(&self, payment: &Payment) -> bool {
        let allowance = self.balance.and_then(|balance| balance.allowance);
        payment.needs_allowance() && allowance.is_none_or(|it| it.left_after(self.held_allowance) < payment.amount)
    }

    /// Counts a payment as held.
    pub fn hold(&mut self, payment: &Payment) {
        self.change_held(payment, u128::saturating_add);
    }

    /// Stops counting a payment as held. If it was captured, it may be among those that the balance knows as spent.
    pub fn end_hold(&mut self, payment: &Payment, is_captured: bool) {
        self.change_held(payment, u128::saturating_sub);
        let Some(Balance { tokens, allowance, .. }) = &mut self.balance else { return };
        let allowance = allowance.as_mut().filter(|_| payment.needs_allowance());
        for (reading, held) in [(tokens, self.held_units)].into_iter().chain(allowance.zip(Some(self.held_allowance))) {
            let taken = if is_captured { payment.amount } else { 0 };
            reading.spent_units = reading.spent_units.saturating_sub(taken).min(held);
        }
    }

    /// Whether it is known to be unable to pay `units` more.
    pub fn lacks_funds(&self, units: u128) -> bool {
        self.spendable_units().is_some_and(|spendable| spendable < units)
    }

    /// The blocks that have been read.
    pub fn blocks(&self) -> WalletBlocks {
        let blocks = |(after, cursor): (u64, Cursor)| Blocks { after, through: cursor.number.max(after) };
        WalletBlocks { wallet: self.key, blocks: self.first_block.zip(self.cursor).map(blocks) }
    }

    /// Saves all that a decision can change.
    pub fn save_held(&self, tx: &mut Tx) -> Result<(), StoreError> {
        let sql = "UPDATE authority_wallets SET held_units = $2, held_allowance = $3 WHERE id = $1";
        tx.execute(sql, params![self.id, self.held_units, self.held_allowance]).map(drop)
    }

    pub fn save(&self, tx: &mut Tx) -> Result<(), StoreError> {
        let Self { id, held_units, held_allowance, cursor, balance, first_block, read_at, is_low, .. } = *self;
        let (net, gap) = (self.net_units.to_string(), self.gap_units.map(|units| units.to_string()));
        let (number, hash) = cursor.map(|it| (it.number, it.hash)).unzip();
        let both = |reading: Option<Reading>| params![reading.map(|it| it.spent_units), reading.map(|it| it.units)];
        let values = [
            &params![id, held_units, held_allowance, number, hash, first_block, read_at, net, gap, is_low][..],
            &both(balance.map(|it| it.tokens)),
            &both(balance.and_then(|it| it.allowance)),
            &params![balance.map(|it| it.at), balance.and_then(|it| it.block)],
        ];
        tx.execute(
            "UPDATE authority_wallets SET held_units = $2, held_allowance = $3, cursor_number = $4, cursor_hash = $5,
                 first_block = $6, read_at = $7, net_units = $8, gap_units = $9, is_low = $10, spent_units = $11,
                 latest_units = $12, spent_allowance = $13, latest_allowance = $14, balance_at = $15,
                 balance_block = $16 WHERE id = $1",
            values.concat(),
        )?;
        Ok(())
    }

    fn change_held(&mut self, payment: &Payment, by: fn(u128, u128) -> u128) {
        self.held_units = by(self.held_units, payment.amount);
        if payment.needs_allowance() {
            self.held_allowance = by(self.held_allowance, payment.amount);
        }
    }

    fn read(row: &Row) -> Result<Self, StoreError> {
        let cursor = row.get::<Option<u64>>("cursor_number")?.zip(row.get::<Option<B256>>("cursor_hash")?);
        let reading = |units, spent| {
            let spent_units = row.get::<Option<u128>>(spent)?.unwrap_or(0);
            Ok::<_, StoreError>(row.get::<Option<u128>>(units)?.map(|units| Reading { units, spent_units }))
        };
        let allowance = reading("latest_allowance", "spent_allowance")?;
        let balance = reading("latest_units", "spent_units")?.zip(row.get::<Option<u64>>("balance_at")?);
        let block = row.get("balance_block")?;
        let balance = balance.map(|(tokens, at)| Balance { tokens, allowance, block, at });
        Ok(Self {
            id: row.get("id")?,
            key: WalletKey { network: row.parsed("network")?, asset: row.get("asset")?, payer: row.get("payer")? },
            watched_since: row.get("watched_since")?,
            held_units: row.get("held_units")?,
            held_allowance: row.get("held_allowance")?,
            cursor: cursor.map(|(number, hash)| Cursor { number, hash }),
            balance,
            first_block: row.get("first_block")?,
            read_at: row.get("read_at")?,
            net_units: row.parsed("net_units")?,
            gap_units: row.get::<Option<String>>("gap_units")?.map(|_| row.parsed("gap_units")).transpose()?,
            is_low: row.get("is_low")?,
            is_retired: row.get("is_retired")?,
            moving_until: row.get("moving_until")?,
        })
    }
}

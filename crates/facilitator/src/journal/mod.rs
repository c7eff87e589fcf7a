//! The durable record of every payment admitted and every transaction signed.
//!
//! It is the only thing that instances share: nonces are handed out here, and whatever is here and not yet mined is
//! broadcast by whichever instance sees it.

mod admit;
mod backlog;
pub(crate) mod gas;
mod nonce_use;
mod prune;

use alloy_primitives::{Address, B256, Bytes};
use bursar_chain::{ContractCall, Fees, Hold, Key, SignedTransaction, Since};
use bursar_money::Network;
use bursar_scheme::{Instrument, Obligation};
use bursar_store::{Row, StoreError, Tx, params};

pub(crate) use self::admit::{Admission, Admitted, admit};
pub(crate) use self::backlog::{Backlog, Change, Outcome, PendingSettlement};
pub(crate) use self::nonce_use::NonceUse;
pub(crate) use self::prune::{PRUNED_AT_ONCE, needs_pruning, prune};
use crate::refusal::Reason;

/// One key's sequence of transactions on one network.
#[derive(Clone)]
pub(crate) struct Account {
    pub(crate) network: Network,
    pub(crate) key: Key,
}

/// A payment that was admitted.
#[derive(Clone, Debug)]
pub(crate) struct SettlementRecord {
    pub(crate) id: i64,
    pub(crate) hold: Hold,
    pub(crate) charge_units: u128,
    pub(crate) fingerprint: B256,
    pub(crate) relayer: Address,
    pub(crate) nonce: u64,
    pub(crate) call: ContractCall,
    pub(crate) state: State,
    pub(crate) transaction: B256,
    pub(crate) created_at: i64,
    /// Its share of the gas, once it is finished.
    pub(crate) gas_wei: Option<u128>,
}

/// A settlement's place among those that share an account nonce.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Placement {
    pub(crate) nonce: u64,
    pub(crate) index: u64,
    pub(crate) batch_size: u64,
}

/// A settlement stops being pending only once its account nonce is spent, when no transaction of ours can change it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum State {
    Pending,
    Settled,
    Failed(Reason),
}

/// A journalled transaction.
#[derive(Clone, Debug)]
pub(crate) struct Attempt {
    pub(crate) nonce: u64,
    pub(crate) number: u32,
    /// The first settlement that it pays. `None` for a transaction that pays nobody, such as a filler.
    pub(crate) settlement: Option<i64>,
    pub(crate) signed: SignedTransaction,
    pub(crate) fees: Fees,
    pub(crate) signed_at: i64,
}

impl SettlementRecord {
    pub(crate) fn get(tx: &mut Tx, id: i64) -> Result<Self, StoreError> {
        Self::read(&tx.query_one("SELECT * FROM facilitator_settlements WHERE id = $1", params![id])?)
    }

    fn read(row: &Row) -> Result<Self, StoreError> {
        let state = match row.get::<String>("state")?.as_str() {
            "pending" => State::Pending,
            "settled" => State::Settled,
            _ => State::Failed(row.parsed("reason")?),
        };
        Ok(Self {
            id: row.get("id")?,
            hold: Hold {
                obligation: Obligation {
                    instrument: instrument(row)?,
                    network: Network::new(row.get("chain_id")?),
                    asset: row.get("asset")?,
                    payer: row.get("payer")?,
                    pay_to: row.get("pay_to")?,
                    max_units: row.get("max_units")?,
                    nonce: row.get("authorization_nonce")?,
                    valid_after: 0,
                    valid_before: row.get("valid_before")?,
                },
                since: Since::Block(row.get("unused_at_block")?),
            },
            charge_units: row.get("amount_units")?,
            fingerprint: row.get("fingerprint")?,
            relayer: row.get("relayer")?,
            nonce: row.get("nonce")?,
            call: ContractCall {
                callee: row.get("callee")?,
                calldata: bytes(row, "calldata")?,
                gas_limit: row.get("gas_limit")?,
            },
            state,
            transaction: row.get("transaction_hash")?,
            created_at: row.get("created_at")?,
            gas_wei: row.get("gas_wei")?,
        })
    }
}

impl Attempt {
    fn read(row: &Row) -> Result<Self, StoreError> {
        Ok(Self {
            nonce: row.get("nonce")?,
            number: row.get("attempt")?,
            settlement: row.get("settlement")?,
            signed: SignedTransaction { hash: row.get("hash")?, raw: bytes(row, "raw")? },
            fees: Fees { max_fee: row.get("max_fee_wei")?, tip: row.get("tip_wei")? },
            signed_at: row.get("signed_at")?,
        })
    }
}

impl Account {
    /// Takes the next nonce for a call that is no settlement, and returns its transaction's hash.
    ///
    /// Broadcasters treat it as a filler: if it holds up a payment, they replace it with an empty transaction.
    pub(crate) fn enqueue(
        &self,
        tx: &mut Tx,
        call: &ContractCall,
        fees: Fees,
        mined_nonces: u64,
        now: i64,
    ) -> Result<B256, StoreError> {
        let nonce = self.next_nonce(tx)?.max(mined_nonces);
        let signed = self.key.sign(self.network, nonce, call, fees);
        let hash = signed.hash;
        self.record(tx, &Attempt { nonce, number: 0, settlement: None, signed, fees, signed_at: now })?;
        self.take_nonce(tx, nonce)?;
        Ok(hash)
    }

    fn next_nonce(&self, tx: &mut Tx) -> Result<u64, StoreError> {
        let sql = "SELECT next_nonce FROM facilitator_relayers WHERE chain_id = $1 AND relayer = $2";
        tx.query_opt(sql, params![self.network.chain_id(), self.key.address])?.map_or(Ok(0), |row| row.get(0))
    }

    fn take_nonce(&self, tx: &mut Tx, nonce: u64) -> Result<(), StoreError> {
        let sql = "INSERT INTO facilitator_relayers (chain_id, relayer, next_nonce) VALUES ($1, $2, $3)
                   ON CONFLICT (chain_id, relayer) DO UPDATE SET next_nonce = excluded.next_nonce";
        tx.execute(sql, params![self.network.chain_id(), self.key.address, nonce + 1]).map(drop)
    }

    fn place(&self, tx: &mut Tx, settlement: i64, placement: Placement) -> Result<(), StoreError> {
        let Placement { nonce, index, batch_size } = placement;
        let sql = "INSERT INTO facilitator_placements (chain_id, relayer, nonce, batch_index, batch_size, settlement)
                   VALUES ($1, $2, $3, $4, $5, $6)";
        let row = params![self.network.chain_id(), self.key.address, nonce, index, batch_size, settlement];
        tx.execute(sql, row).map(drop)
    }

    /// Makes `hash` the transaction that the pending settlements at `nonce` answer with.
    fn show_transaction(&self, tx: &mut Tx, nonce: u64, hash: B256) -> Result<(), StoreError> {
        let sql = "UPDATE facilitator_settlements SET transaction_hash = $4
                   WHERE chain_id = $1 AND relayer = $2 AND nonce = $3 AND state = 'pending'";
        tx.execute(sql, params![self.network.chain_id(), self.key.address, nonce, hash]).map(drop)
    }

    /// False if another instance has recorded this attempt at this nonce first.
    fn record(&self, tx: &mut Tx, attempt: &Attempt) -> Result<bool, StoreError> {
        let Attempt { nonce, number, settlement, signed, fees, signed_at } = attempt;
        let sql = "INSERT INTO facilitator_transactions
                   (chain_id, relayer, nonce, attempt, settlement, hash, raw, max_fee_wei, tip_wei, signed_at)
                   VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10) ON CONFLICT DO NOTHING";
        let (chain_id, relayer, Fees { max_fee, tip }) = (self.network.chain_id(), self.key.address, fees);
        let row =
            params![chain_id, relayer, nonce, number, settlement, signed.hash, signed.raw[..], max_fee, tip, signed_at];
        Ok(tx.execute(sql, row)? == 1)
    }
}

/// Whether the journal has a settled payment of this payer's.
pub(crate) fn has_paid(tx: &mut Tx, payer: Address) -> Result<bool, StoreError> {
    let sql = "SELECT id FROM facilitator_settlements WHERE payer = $1 AND state = 'settled' LIMIT 1";
    Ok(tx.query_opt(sql, params![payer])?.is_some())
}

fn instrument(row: &Row) -> Result<Instrument, StoreError> {
    serde_json::from_str(&row.get::<String>("instrument")?).map_err(StoreError::corrupt)
}

fn bytes(row: &Row, column: &str) -> Result<Bytes, StoreError> {
    row.get::<Vec<u8>>(column).map(Bytes::from)
}

//! Transfers by an authorization that the ledger does not know. After a restore, they are payments that it has lost.

use std::collections::BTreeSet;

use alloy_primitives::{Address, B256};
use bursar_chain::{Block, Movement, Outflow};
use bursar_gate::Policy;
use bursar_store::{Row, StoreError, Tx, params};
use jiff::Timestamp;

use super::wallets::Wallet;
use super::{decisions, restores};

/// How far the chain's clock may be ahead of the authority's.
const CLOCK_SKEW_SECONDS: u64 = 60;

/// Selects the unknown transfers that show the ledger to be behind: those that Bursar could have signed before this
/// process started.
/// A later one cannot be Bursar's, and only raises an alert.
#[derive(Clone)]
pub struct LostPaymentFilter {
    /// The policy's payees.
    payees: BTreeSet<Address>,
    /// When the last payment that was signed before the start has expired.
    until: u64,
}

impl LostPaymentFilter {
    pub fn of_start_at(started_at: u64, policy: &Policy) -> Self {
        let until = started_at + policy.max_validity().as_secs() + CLOCK_SKEW_SECONDS;
        Self { payees: policy.payees().map(|(_, payee)| payee).collect(), until }
    }

    /// Whether a payment that was signed before the start could land at this time.
    pub fn covers(&self, time: u64) -> bool {
        time <= self.until
    }
}

pub struct UnknownTransfer {
    pub nonce: B256,
    pub wallet: i64,
    pub pay_to: Address,
    pub units: u128,
    pub transaction: B256,
    pub block: Block,
    pub log_index: u64,
}

/// Records the unknown transfers among a wallet's outflows. A new one that may be a lost payment marks the ledger as
/// behind.
pub fn record(
    tx: &mut Tx,
    wallet: i64,
    outflows: &[Outflow],
    lost_filter: Option<&LostPaymentFilter>,
    now: Timestamp,
) -> Result<(), StoreError> {
    for UnknownTransfer { nonce, pay_to, units, transaction, block, log_index, .. } in find_among(tx, wallet, outflows)?
    {
        // It may have been seen before it was final, and in another block.
        let sql = "DELETE FROM authority_strays WHERE nonce = $1 AND wallet = $2 RETURNING is_suspect";
        let was_suspect = tx.query_opt(sql, params![nonce, wallet])?.map(|row| row.get::<bool>(0)).transpose()?;
        let could_be_lost = |it: &LostPaymentFilter| it.covers(block.timestamp) && it.payees.contains(&pay_to);
        let is_suspect = was_suspect.unwrap_or_else(|| lost_filter.is_some_and(could_be_lost));
        let (what, place) = (params![nonce, wallet, pay_to, units, transaction], params![block.number, block.hash]);
        let row = [&what[..], &place, &params![block.timestamp, log_index, is_suspect]].concat();
        tx.insert_rows("authority_strays", [row])?;
        if is_suspect && was_suspect.is_none() {
            let reason = format!("transaction {transaction} paid {pay_to} under a nonce that is not in the ledger");
            restores::mark_behind(tx, reason, now)?;
        }
    }
    Ok(())
}

/// The transfers among a wallet's outflows whose nonces no purchase has.
pub fn find_among(tx: &mut Tx, wallet: i64, outflows: &[Outflow]) -> Result<Vec<UnknownTransfer>, StoreError> {
    let transfer = |&Outflow { transaction, block, log_index, movement }: &Outflow| match movement {
        Movement::Transfer { to: pay_to, value: units, nonce } => {
            Some(UnknownTransfer { nonce: nonce?, wallet, pay_to, units, transaction, block, log_index })
        }
        Movement::Cancellation { .. } => None,
    };
    let mut unknown: Vec<_> = outflows.iter().filter_map(transfer).collect();
    let known = known_nonces(tx, unknown.iter().map(|it| it.nonce).collect())?;
    unknown.retain(|it| !known.contains(&it.nonce));
    Ok(unknown)
}

/// Those of these nonces that a purchase has.
pub fn known_nonces(tx: &mut Tx, nonces: BTreeSet<B256>) -> Result<BTreeSet<B256>, StoreError> {
    decisions::find(tx, "nonce", nonces)?.iter().map(|it| Ok(it.reserved()?.nonce)).collect()
}

/// The unknown transfers that may be lost payments and that nobody has explained, oldest first.
pub fn possibly_lost(tx: &mut Tx) -> Result<Vec<UnknownTransfer>, StoreError> {
    let sql = "SELECT * FROM authority_strays
               WHERE is_suspect = 1 AND transaction_hash NOT IN (SELECT transaction_hash FROM authority_explanations)
               ORDER BY block_time, log_index";
    let mut transfers = tx.query(sql, [])?.iter().map(read).collect::<Result<Vec<_>, _>>()?;
    let booked = known_nonces(tx, transfers.iter().map(|it| it.nonce).collect())?;
    transfers.retain(|it| !booked.contains(&it.nonce));
    Ok(transfers)
}

/// The transfer that was recorded with this nonce. Its row stays once the payment is booked, for [`unscanned`].
pub fn find(tx: &mut Tx, wallet: i64, nonce: B256) -> Result<Option<UnknownTransfer>, StoreError> {
    let sql = "SELECT * FROM authority_strays WHERE nonce = $1 AND wallet = $2";
    tx.query_opt(sql, params![nonce, wallet])?.as_ref().map(read).transpose()
}

/// The nonces of the transfers that were seen in blocks that reconciliation has yet to read.
pub fn unscanned(tx: &mut Tx, wallet: &Wallet) -> Result<BTreeSet<B256>, StoreError> {
    let sql = "SELECT nonce FROM authority_strays WHERE wallet = $1 AND block_number > $2";
    let scanned_through = wallet.cursor.map_or(0, |cursor| cursor.number);
    tx.query(sql, params![wallet.id, scanned_through])?.iter().map(|row| row.get(0)).collect()
}

fn read(row: &Row) -> Result<UnknownTransfer, StoreError> {
    Ok(UnknownTransfer {
        nonce: row.get("nonce")?,
        wallet: row.get("wallet")?,
        pay_to: row.get("pay_to")?,
        units: row.get("amount_units")?,
        transaction: row.get("transaction_hash")?,
        block: Block {
            number: row.get("block_number")?,
            hash: row.get("block_hash")?,
            timestamp: row.get("block_time")?,
        },
        log_index: row.get("log_index")?,
    })
}

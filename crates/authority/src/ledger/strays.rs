//! Transfers by an authorization that the ledger does not know. After a restore, they are payments that it has lost.

use std::collections::BTreeSet;

use alloy_primitives::{Address, B256};
use bursar_chain::{Block, Movement, Outflow};
use bursar_gate::Policy;
use bursar_store::{Row, StoreError, Tx, params};
use jiff::Timestamp;

use super::{decisions, restores};

/// How far the chain's clock may be ahead of the authority's.
const CLOCK_SKEW_SECONDS: u64 = 60;

/// Which strays show that the ledger is behind: those that Bursar could have signed before this process started.
/// A later one cannot be its own, and only raises an alert.
#[derive(Clone)]
pub struct Suspicion {
    /// The policy's payees.
    payees: BTreeSet<Address>,
    /// When the last payment that was signed before the start has expired.
    until: u64,
}

impl Suspicion {
    pub fn of_start_at(started_at: u64, policy: &Policy) -> Self {
        let until = started_at + policy.max_validity().as_secs() + CLOCK_SKEW_SECONDS;
        Self { payees: policy.payees().map(|(_, payee)| payee).collect(), until }
    }
}

pub struct Stray {
    pub nonce: B256,
    pub wallet: i64,
    pub pay_to: Address,
    pub units: u128,
    pub transaction: B256,
    pub block: Block,
    pub log_index: u64,
}

/// Records the strays among a wallet's outflows, and notices that the ledger is behind if a new one is suspicious.
pub fn note(
    tx: &mut Tx,
    wallet: i64,
    outflows: &[Outflow],
    suspicion: Option<&Suspicion>,
    now: Timestamp,
) -> Result<(), StoreError> {
    for Stray { nonce, pay_to, units, transaction, block, log_index, .. } in among(tx, wallet, outflows)? {
        // It may have been seen before it was final, and in another block.
        let sql = "DELETE FROM authority_strays WHERE nonce = $1 AND wallet = $2 RETURNING is_suspect";
        let was_suspect = tx.query_opt(sql, params![nonce, wallet])?.map(|row| row.get::<bool>(0)).transpose()?;
        let could_be_lost = |it: &Suspicion| block.timestamp <= it.until && it.payees.contains(&pay_to);
        let is_suspect = was_suspect.unwrap_or_else(|| suspicion.is_some_and(could_be_lost));
        let (what, place) = (params![nonce, wallet, pay_to, units, transaction], params![block.number, block.hash]);
        let row = [&what[..], &place, &params![block.timestamp, log_index, is_suspect]].concat();
        tx.insert_rows("authority_strays", [row])?;
        if is_suspect && was_suspect.is_none() {
            let reason = format!("transaction {transaction} paid {pay_to} under a nonce that is not in the ledger");
            restores::notice(tx, reason, now)?;
        }
    }
    Ok(())
}

/// The transfers among a wallet's outflows whose nonces no purchase has.
pub fn among(tx: &mut Tx, wallet: i64, outflows: &[Outflow]) -> Result<Vec<Stray>, StoreError> {
    let stray = |&Outflow { transaction, block, log_index, movement }: &Outflow| match movement {
        Movement::Transfer { to: pay_to, value: units, nonce } => {
            Some(Stray { nonce: nonce?, wallet, pay_to, units, transaction, block, log_index })
        }
        Movement::Cancellation { .. } => None,
    };
    let mut strays: Vec<_> = outflows.iter().filter_map(stray).collect();
    let known = known_nonces(tx, strays.iter().map(|it| it.nonce).collect())?;
    strays.retain(|it| !known.contains(&it.nonce));
    Ok(strays)
}

/// Those of these nonces that a purchase has.
pub fn known_nonces(tx: &mut Tx, nonces: BTreeSet<B256>) -> Result<BTreeSet<B256>, StoreError> {
    decisions::find(tx, "nonce", nonces)?.iter().map(|it| Ok(it.reserved()?.nonce)).collect()
}

/// The strays that may be lost payments and that nobody has explained, oldest first.
pub fn suspects(tx: &mut Tx) -> Result<Vec<Stray>, StoreError> {
    let sql = "SELECT * FROM authority_strays
               WHERE is_suspect = 1 AND transaction_hash NOT IN (SELECT transaction_hash FROM authority_explanations)
               ORDER BY block_time, log_index";
    tx.query(sql, [])?.iter().map(read).collect()
}

/// Removes the stray with this nonce, and gives it.
pub fn take(tx: &mut Tx, wallet: i64, nonce: B256) -> Result<Option<Stray>, StoreError> {
    let sql = "DELETE FROM authority_strays WHERE nonce = $1 AND wallet = $2 RETURNING *";
    tx.query_opt(sql, params![nonce, wallet])?.as_ref().map(read).transpose()
}

fn read(row: &Row) -> Result<Stray, StoreError> {
    Ok(Stray {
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

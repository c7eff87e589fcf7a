//! What the broadcaster reads from the journal, and the changes that it makes there.

use std::collections::{BTreeMap, BTreeSet};

use alloy_primitives::B256;
use bursar_store::{StoreError, Tx, params};

use super::{Account, Attempt, SettlementRecord};
use crate::{fees::Fees, refusal::Reason};

const PRUNED_AT_ONCE: usize = 500;

/// An account's pending settlements.
pub(crate) struct Backlog {
    pub(crate) next_nonce: u64,
    /// In order of nonce, each with the transactions that were signed to pay it.
    pub(crate) pending: Vec<(SettlementRecord, Vec<Attempt>)>,
    /// The nonce and time of the last settlement that is finished.
    pub(crate) last_finished: Option<(u64, i64)>,
}

/// Another instance may have seen the same thing and acted first, so each change names the nonce that it was decided
/// at, and does nothing if the settlement has moved on.
pub(crate) enum Change {
    Settle {
        id: i64,
        nonce: u64,
        transaction: B256,
    },
    Fail {
        id: i64,
        nonce: u64,
        transaction: B256,
        reason: Reason,
    },
    /// Its nonce went to some other transaction, so it needs a new one.
    Requeue {
        settlement: Box<SettlementRecord>,
        mined_nonces: u64,
        fees: Fees,
        now: i64,
    },
    /// A replacement or a filler.
    Record(Attempt),
    /// A reorganisation has undone the transactions at the nonces from `first` to `last`.
    Reopen {
        first: u64,
        last: u64,
    },
}

impl Account {
    pub(crate) fn backlog(&self, tx: &mut Tx) -> Result<Backlog, StoreError> {
        let account = params![self.network.chain_id(), self.key.address];
        let sql = "SELECT t.* FROM facilitator_settlements s JOIN facilitator_transactions t ON t.settlement = s.id
                   WHERE s.chain_id = $1 AND s.relayer = $2 AND s.state = 'pending' ORDER BY t.nonce, t.attempt";
        let mut attempts = BTreeMap::<_, Vec<_>>::new();
        for row in tx.query(sql, &account)? {
            let attempt = Attempt::read(&row)?;
            attempts.entry(attempt.settlement).or_default().push(attempt);
        }
        let sql = "SELECT * FROM facilitator_settlements WHERE chain_id = $1 AND relayer = $2 AND state = 'pending' ORDER BY nonce";
        let mut pending = Vec::new();
        for row in tx.query(sql, &account)? {
            let settlement = SettlementRecord::read(&row)?;
            let attempts = attempts.remove(&Some(settlement.id)).unwrap_or_default();
            pending.push((settlement, attempts));
        }
        let sql = "SELECT nonce, created_at FROM facilitator_settlements
                   WHERE chain_id = $1 AND relayer = $2 AND state <> 'pending' ORDER BY nonce DESC LIMIT 1";
        let last_finished = match tx.query_opt(sql, &account)? {
            Some(row) => Some((row.get(0)?, row.get(1)?)),
            None => None,
        };
        Ok(Backlog { next_nonce: self.next_nonce(tx)?, pending, last_finished })
    }

    /// The newest transaction at each nonce from `first` on.
    pub(crate) fn queue(&self, tx: &mut Tx, first: u64) -> Result<BTreeMap<u64, Attempt>, StoreError> {
        let sql = "SELECT * FROM facilitator_transactions WHERE chain_id = $1 AND relayer = $2 AND nonce >= $3
                   ORDER BY nonce, attempt";
        let rows = tx.query(sql, params![self.network.chain_id(), self.key.address, first])?;
        let mut queue = BTreeMap::new();
        for row in rows {
            let attempt = Attempt::read(&row)?;
            queue.insert(attempt.nonce, attempt);
        }
        Ok(queue)
    }

    pub(crate) fn apply(&self, tx: &mut Tx, change: Change) -> Result<(), StoreError> {
        match change {
            Change::Settle { id, nonce, transaction } => finish(tx, id, nonce, transaction, None),
            Change::Fail { id, nonce, transaction, reason } => finish(tx, id, nonce, transaction, Some(reason)),
            Change::Requeue { settlement, mined_nonces, fees, now } => {
                let nonce = self.next_nonce(tx)?.max(mined_nonces);
                let signed = self.key.sign(self.network, nonce, &settlement.call, fees);
                let sql = "UPDATE facilitator_settlements SET nonce = $3, transaction_hash = $4
                           WHERE id = $1 AND nonce = $2 AND state = 'pending'";
                if tx.execute(sql, params![settlement.id, settlement.nonce, nonce, signed.hash])? == 1 {
                    self.record(
                        tx,
                        &Attempt { nonce, number: 0, settlement: Some(settlement.id), signed, fees, signed_at: now },
                    )?;
                    self.take_nonce(tx, nonce)?;
                }
                Ok(())
            }
            Change::Record(attempt) => {
                if self.record(tx, &attempt)? {
                    let sql = "UPDATE facilitator_settlements SET transaction_hash = $3
                               WHERE id = $1 AND nonce = $2 AND state = 'pending'";
                    tx.execute(sql, params![attempt.settlement, attempt.nonce, attempt.signed.hash])?;
                }
                Ok(())
            }
            Change::Reopen { first, last } => {
                let sql = "UPDATE facilitator_settlements SET state = 'pending', reason = NULL
                           WHERE chain_id = $1 AND relayer = $2 AND nonce BETWEEN $3 AND $4";
                tx.execute(sql, params![self.network.chain_id(), self.key.address, first, last]).map(drop)
            }
        }
    }
}

impl Backlog {
    pub(crate) fn pending_nonces(&self) -> BTreeSet<u64> {
        self.pending.iter().map(|(settlement, _)| settlement.nonce).collect()
    }
}

/// Deletes a batch of finished settlements that are older than `cutoff`, and says whether there may be more.
pub(crate) fn prune(tx: &mut Tx, cutoff: i64) -> Result<bool, StoreError> {
    let sql = "SELECT id FROM facilitator_settlements WHERE created_at < $1 AND state <> 'pending' LIMIT $2";
    let rows = tx.query(sql, params![cutoff, PRUNED_AT_ONCE])?;
    let ids = rows.iter().map(|row| Ok(params![row.get::<i64>(0)?])).collect::<Result<Vec<_>, StoreError>>()?;
    tx.execute_many("DELETE FROM facilitator_transactions WHERE settlement = $1", &ids)?;
    tx.execute_many("DELETE FROM facilitator_settlements WHERE id = $1", &ids)?;
    let sql = "DELETE FROM facilitator_transactions AS t WHERE settlement IS NULL AND signed_at < $1 AND NOT EXISTS
               (SELECT 1 FROM facilitator_settlements s WHERE s.chain_id = t.chain_id AND s.relayer = t.relayer AND s.nonce = t.nonce)";
    tx.execute(sql, params![cutoff])?;
    tx.execute("DELETE FROM facilitator_zero_charges WHERE created_at < $1", params![cutoff])?;
    let sql = "DELETE FROM facilitator_relayers AS r WHERE NOT EXISTS
               (SELECT 1 FROM facilitator_transactions t WHERE t.chain_id = r.chain_id AND t.relayer = r.relayer)";
    tx.execute(sql, params![])?;
    Ok(ids.len() == PRUNED_AT_ONCE)
}

fn finish(tx: &mut Tx, id: i64, nonce: u64, transaction: B256, failure: Option<Reason>) -> Result<(), StoreError> {
    let sql = "UPDATE facilitator_settlements SET state = $3, reason = $4, transaction_hash = $5
               WHERE id = $1 AND nonce = $2 AND state = 'pending'";
    let state = if failure.is_some() { "failed" } else { "settled" };
    tx.execute(sql, params![id, nonce, state, failure.map(<&str>::from), transaction]).map(drop)
}

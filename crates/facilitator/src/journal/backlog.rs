//! What the broadcaster reads from the journal, and the changes that it makes there.

use std::collections::{BTreeMap, BTreeSet};

use alloy_primitives::B256;
use bursar_chain::{Fees, GasCost};
use bursar_store::{StoreError, Tx, params};

use super::{Account, Attempt, Placement, SettlementRecord};
use crate::refusal::Reason;

/// An account's pending settlements.
pub(crate) struct Backlog {
    pub(crate) next_nonce: u64,
    /// In order of nonce.
    pub(crate) pending: Vec<PendingSettlement>,
    /// The hash of every transaction at each nonce that one of them has had, oldest first.
    pub(crate) transactions: BTreeMap<u64, Vec<AttemptSummary>>,
    /// The nonce and time of the last settlement that is finished.
    pub(crate) last_finished: Option<(u64, i64)>,
}

/// A pending settlement, and each place that it has had.
pub(crate) struct PendingSettlement {
    pub(crate) settlement: SettlementRecord,
    pub(crate) placements: Vec<Placement>,
}

/// A journalled transaction, without its bytes.
pub(crate) struct AttemptSummary {
    pub(crate) hash: B256,
    pub(crate) is_filler: bool,
    pub(crate) signed_at: i64,
}

/// How a settlement ended.
pub(crate) struct Outcome {
    pub(crate) failure: Option<Reason>,
    pub(crate) transaction: B256,
    /// A block by which its account nonce was spent.
    pub(crate) block: u64,
    pub(crate) cost: Option<GasCost>,
}

/// Another instance may have seen the same thing and acted first, so each change names the nonce that it was decided
/// at, and does nothing if the settlement has moved on.
pub(crate) enum Change {
    Finish {
        id: i64,
        nonce: u64,
        outcome: Outcome,
    },
    /// Its nonce is spent and it can still be paid, so it gets a new nonce and a transaction of its own.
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
        let sql = "SELECT s.id, p.nonce, p.batch_index, p.batch_size FROM facilitator_settlements s
                   JOIN facilitator_placements p ON p.settlement = s.id
                   WHERE s.chain_id = $1 AND s.relayer = $2 AND s.state = 'pending' ORDER BY s.nonce";
        let mut placements = BTreeMap::<i64, Vec<_>>::new();
        for row in tx.query(sql, &account)? {
            let placement = Placement { nonce: row.get(1)?, index: row.get(2)?, batch_size: row.get(3)? };
            placements.entry(row.get(0)?).or_default().push(placement);
        }
        let mut transactions = BTreeMap::new();
        for nonce in placements.values().flatten().map(|it| it.nonce).collect::<BTreeSet<_>>() {
            transactions.insert(nonce, self.attempts(tx, nonce)?);
        }
        let sql = "SELECT * FROM facilitator_settlements WHERE chain_id = $1 AND relayer = $2 AND state = 'pending' ORDER BY nonce, id";
        let mut pending = Vec::new();
        for row in tx.query(sql, &account)? {
            let settlement = SettlementRecord::read(&row)?;
            pending.push(PendingSettlement {
                placements: placements.remove(&settlement.id).unwrap_or_default(),
                settlement,
            });
        }
        let sql = "SELECT nonce, created_at FROM facilitator_settlements
                   WHERE chain_id = $1 AND relayer = $2 AND state <> 'pending' ORDER BY nonce DESC LIMIT 1";
        let last_finished = match tx.query_opt(sql, &account)? {
            Some(row) => Some((row.get(0)?, row.get(1)?)),
            None => None,
        };
        Ok(Backlog { next_nonce: self.next_nonce(tx)?, pending, transactions, last_finished })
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

    /// The lowest block in which the journal has seen a nonce from `first` on as spent.
    pub(crate) fn first_block_from(&self, tx: &mut Tx, first: u64) -> Result<Option<u64>, StoreError> {
        let sql = "SELECT MIN(finished_at_block) FROM facilitator_settlements
                   WHERE chain_id = $1 AND relayer = $2 AND nonce >= $3 AND state <> 'pending'";
        tx.query_one(sql, params![self.network.chain_id(), self.key.address, first])?.get(0)
    }

    pub(crate) fn apply(&self, tx: &mut Tx, change: Change) -> Result<(), StoreError> {
        match change {
            Change::Finish { id, nonce, outcome } => finish(tx, id, nonce, outcome),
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
                    self.place(tx, settlement.id, Placement { nonce, index: 0, batch_size: 1 })?;
                    self.take_nonce(tx, nonce)?;
                }
                Ok(())
            }
            Change::Record(attempt) => {
                if self.record(tx, &attempt)? && attempt.settlement.is_some() {
                    self.show_transaction(tx, attempt.nonce, attempt.signed.hash)?;
                }
                Ok(())
            }
            Change::Reopen { first, last } => {
                let sql = "UPDATE facilitator_settlements
                           SET state = 'pending', reason = NULL, gas_used = NULL, gas_wei = NULL, l1_fee_wei = NULL
                           WHERE chain_id = $1 AND relayer = $2 AND nonce BETWEEN $3 AND $4";
                tx.execute(sql, params![self.network.chain_id(), self.key.address, first, last]).map(drop)
            }
        }
    }

    fn attempts(&self, tx: &mut Tx, nonce: u64) -> Result<Vec<AttemptSummary>, StoreError> {
        let sql = "SELECT hash, settlement, signed_at FROM facilitator_transactions
                   WHERE chain_id = $1 AND relayer = $2 AND nonce = $3 ORDER BY attempt";
        let mut attempts = Vec::new();
        for row in tx.query(sql, params![self.network.chain_id(), self.key.address, nonce])? {
            let is_filler = row.get::<Option<i64>>(1)?.is_none();
            attempts.push(AttemptSummary { hash: row.get(0)?, is_filler, signed_at: row.get(2)? });
        }
        Ok(attempts)
    }
}

impl Backlog {
    pub(crate) fn pending_nonces(&self) -> BTreeSet<u64> {
        self.pending.iter().map(|it| it.settlement.nonce).collect()
    }
}

fn finish(tx: &mut Tx, id: i64, nonce: u64, outcome: Outcome) -> Result<(), StoreError> {
    let Outcome { failure, transaction, block, cost } = outcome;
    let sql =
        "UPDATE facilitator_settlements SET state = $3, reason = $4, transaction_hash = $5, finished_at_block = $6,
               gas_used = $7, gas_wei = $8, l1_fee_wei = $9 WHERE id = $1 AND nonce = $2 AND state = 'pending'";
    let (state, reason) = (if failure.is_some() { "failed" } else { "settled" }, failure.map(<&str>::from));
    let (gas_used, gas_wei, l1_fee_wei) =
        (cost.map(|it| it.gas_used), cost.map(|it| it.total_wei), cost.map(|it| it.l1_fee_wei));
    tx.execute(sql, params![id, nonce, state, reason, transaction, block, gas_used, gas_wei, l1_fee_wei]).map(drop)
}

//! Reads a wallet's open holds, as what to look for on the chain.

use std::collections::BTreeSet;

use alloy_primitives::B256;
use bursar_chain::{Activity, ActivityQuery, Block, Hold, Mark, Since};
use bursar_store::{Row, StoreError, Tx, params};

use super::decisions::{self, HOLDS, StoredDecision};
use super::wallets::Wallet;
use super::{postings, signed};
use crate::attempts::Attempts;

/// When some open holds were decided, and when the first of their nonces is due to be read.
#[derive(Clone, Copy)]
pub struct HoldTimes {
    pub oldest: u64,
    pub newest: u64,
    pub first_due: u64,
}

/// What the ledger expects the blocks after a wallet's cursor to show.
pub struct Expectations {
    pub wallet: Wallet,
    /// The balance at the cursor by the books, less any later payment that has no transaction to be found.
    pub opening_units: Option<i128>,
    /// The holds that were decided by the head's time.
    pub holds: Vec<Hold>,
    /// The transactions that vendors have named for those, and those of captures that are after the cursor.
    hints: Vec<B256>,
    /// The transactions named for later holds. Our clock may be ahead of the chain's.
    spare_hints: Vec<B256>,
    /// Whether there are more holds than these that were decided by then.
    pub has_more_hints: bool,
}

impl HoldTimes {
    pub fn merge(self, other: Self) -> Self {
        Self {
            oldest: self.oldest.min(other.oldest),
            newest: self.newest.max(other.newest),
            first_due: self.first_due.min(other.first_due),
        }
    }

    /// Whether a block is late enough to show what became of any of them.
    pub fn are_reached_by(&self, block: &Block) -> bool {
        self.oldest.min(self.first_due) <= block.timestamp
    }
}

impl Expectations {
    pub fn query(&self, after: u64, logs_after: Mark, max_log_queries: u64) -> ActivityQuery<'_> {
        let Self { wallet, opening_units, holds, hints, spare_hints, has_more_hints } = self;
        let (account, opening_units, has_more_hints) = (wallet.account(), *opening_units, *has_more_hints);
        ActivityQuery {
            account,
            after,
            opening_units,
            logs_after,
            max_log_queries,
            hints,
            spare_hints,
            has_more_hints,
            holds,
        }
    }

    /// Leaves what is expected of the blocks after these, for a caller that does not book them. A payment that was
    /// still expected would be searched for again, and taken off the balance twice.
    pub fn move_past(&mut self, activity: &Activity) {
        let Activity { outflows, fates, closing_units, has_read_logs, .. } = activity;
        let used = outflows.iter().filter_map(|outflow| outflow.movement.nonce());
        let nonces: BTreeSet<_> = used.chain(fates.iter().map(|(nonce, _)| *nonce)).collect();
        let transactions: BTreeSet<_> = outflows.iter().map(|outflow| outflow.transaction).collect();
        self.holds.retain(|hold| !nonces.contains(&hold.nonce));
        // Where logs are read, the hints are not, and their number decides how many queries the logs are worth.
        self.hints.retain(|hint| *has_read_logs || !transactions.contains(hint));
        self.opening_units = closing_units.map(signed);
    }
}

/// `None` if the wallet has no open hold.
pub fn times(tx: &mut Tx, wallet: i64) -> Result<Option<HoldTimes>, StoreError> {
    let mut first = |column: &str, order: &str| {
        let sql = format!("SELECT {column} FROM authority_holds WHERE {order} LIMIT 1");
        tx.query_opt(&sql, params![wallet])?.map(|row| row.get::<u64>(0)).transpose()
    };
    let Some(first_due) = first("due_at", "wallet = $1 ORDER BY due_at")? else { return Ok(None) };
    // `wallet + 0` makes a planner walk the ids, which sort by time, and not sort all of the wallet's holds.
    let oldest = first("decided_at", "wallet + 0 = $1 ORDER BY id")?;
    let newest = first("decided_at", "wallet + 0 = $1 ORDER BY id DESC")?;
    Ok(oldest.zip(newest).map(|(oldest, newest)| HoldTimes { oldest, newest, first_due }))
}

/// The holds whose state is worth reading at a block of this time, those that have waited longest first. Each comes with
/// the transaction that its vendor named.
pub fn due(tx: &mut Tx, wallet: i64, chain_time: u64, limit: usize) -> Result<Vec<(Hold, Option<B256>)>, StoreError> {
    let sql = format!("{} WHERE wallet = $1 AND due_at <= $2 ORDER BY due_at LIMIT $3", with_attempts());
    let rows = tx.query(&sql, params![wallet, chain_time, limit])?;
    read(tx, &rows)?.into_iter().zip(&rows).map(|(hold, row)| Ok((hold, hint(row)?))).collect()
}

pub fn oldest(tx: &mut Tx, wallet: i64, limit: usize) -> Result<Vec<Hold>, StoreError> {
    let sql = format!("SELECT * FROM {HOLDS} WHERE wallet + 0 = $1 ORDER BY id LIMIT $2");
    let rows = tx.query(&sql, params![wallet, limit])?;
    read(tx, &rows)
}

/// What the oldest `limit` holds lead the ledger to expect of the blocks up to one of this time.
pub fn expectations(tx: &mut Tx, wallet: i64, chain_time: u64, limit: usize) -> Result<Expectations, StoreError> {
    let wallet = Wallet::get(tx, wallet)?;
    let captured = postings::captures_after(tx, wallet.id, wallet.cursor.map_or(0, |cursor| cursor.number))?;
    let opening_units = wallet.books_units().map(|units| units.saturating_add(captured.traced_units));
    let (mut hints, mut spare_hints) = (captured.transactions, Vec::new());

    let sql = format!("{} WHERE wallet + 0 = $1 ORDER BY holds.id LIMIT $2", with_attempts());
    let mut rows = tx.query(&sql, params![wallet.id, limit])?;
    let mut reached = 0;
    for row in &rows {
        let is_reached = row.get::<u64>("decided_at")? <= chain_time;
        reached += usize::from(is_reached);
        if is_reached { &mut hints } else { &mut spare_hints }.extend(hint(row)?);
    }
    rows.truncate(reached);
    let (holds, has_more_hints) = (read(tx, &rows)?, reached == limit);
    Ok(Expectations { wallet, opening_units, holds, hints, spare_hints, has_more_hints })
}

fn with_attempts() -> String {
    format!("SELECT holds.*, attempts FROM {HOLDS} JOIN authority_attempts ON authority_attempts.id = holds.id")
}

fn hint(row: &Row) -> Result<Option<B256>, StoreError> {
    let attempts: Attempts = serde_json::from_str(&row.get::<String>("attempts")?).map_err(StoreError::corrupt)?;
    Ok(attempts.claimed_transaction)
}

fn read(tx: &mut Tx, rows: &[Row]) -> Result<Vec<Hold>, StoreError> {
    let hold = |it: &StoredDecision| {
        let obligation = it.action.payment.obligation(it.reserved()?.nonce);
        let obligation = obligation.ok_or_else(|| StoreError::corrupt(format!("{} has no known instrument", it.id)))?;
        Ok(Hold { obligation, since: Since::Time(it.decided_at) })
    };
    decisions::read(tx, rows)?.iter().map(hold).collect()
}

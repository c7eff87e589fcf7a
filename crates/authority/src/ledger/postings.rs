//! Postings: what the chain has shown of each hold. They are only ever added, so a reorganisation posts a reversal.

use std::collections::{BTreeMap, BTreeSet};

use alloy_primitives::B256;
use bursar_chain::Cursor;
use bursar_receipt::ReceiptId;
use bursar_store::{StoreError, Tx, Value, params};

use super::{receipt_id, signed};
use crate::state::State;

/// How a hold ended.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Resolution {
    /// `None` if nothing was taken.
    pub capture: Option<Capture>,
    /// The block that shows it. Version 1 of the ledger did not keep it for a release.
    pub block: Option<Cursor>,
    pub block_time: u64,
}

/// What a hold cost.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Capture {
    pub units: u128,
    /// `None` if its nonce is spent and no transfer can be tied to it.
    pub transaction: Option<B256>,
    /// Whether the chain shows something other than the approved transfer. The whole hold is then captured.
    pub is_mismatched: bool,
}

/// The net result of one hold's postings.
#[derive(Clone, Copy, Default)]
pub struct Posted {
    /// `None` while it is open.
    pub resolution: Option<Resolution>,
    /// When the last one was made, by the authority's clock.
    pub at: Option<u64>,
    count: u32,
}

/// Postings that are to be stored.
#[derive(Default)]
pub struct NewPostings(Vec<Vec<Value>>);

#[derive(Clone, Copy, strum::Display, strum::EnumString)]
#[strum(serialize_all = "lowercase")]
enum Kind {
    /// Units that were taken.
    Capture,
    /// Units that can no longer be taken.
    Void,
    /// Undoes the postings before it. Its units are those that had been captured.
    Reversal,
}

impl Resolution {
    pub fn captured_units(&self) -> u128 {
        self.capture.map_or(0, |capture| capture.units)
    }

    pub fn transaction(&self) -> Option<B256> {
        self.capture?.transaction
    }

    pub fn state(&self) -> State {
        if self.capture.is_some() { State::Settled } else { State::Released }
    }
}

impl NewPostings {
    /// Adds the postings that take a hold of `max_units` from where it stands to `resolution`.
    pub fn add(
        &mut self,
        (id, wallet, max_units): (ReceiptId, i64, u128),
        posted: Posted,
        resolution: Option<Resolution>,
        now: u64,
    ) {
        let mut position = posted.count;
        let mut post = |kind: Kind, units: u128, evidence: Option<Resolution>| {
            let capture = evidence.and_then(|it| it.capture).filter(|_| matches!(kind, Kind::Capture));
            let (number, hash) = evidence.and_then(|it| it.block).map(|block| (block.number, block.hash)).unzip();
            let what = params![id.to_bytes(), position, kind.to_string(), units, wallet, now];
            let place = params![capture.and_then(|it| it.transaction), number, hash, evidence.map(|it| it.block_time)];
            self.0.push(
                what.into_iter().chain(place).chain(params![capture.is_some_and(|it| it.is_mismatched)]).collect(),
            );
            position += 1;
        };
        if let Some(undone) = posted.resolution {
            post(Kind::Reversal, undone.captured_units(), None);
        }
        let Some(resolved) = resolution else { return };
        let rest = max_units.saturating_sub(resolved.captured_units());
        if let Some(capture) = resolved.capture {
            post(Kind::Capture, capture.units, resolution);
        }
        if rest > 0 || resolved.capture.is_none() {
            post(Kind::Void, rest, resolution);
        }
    }

    pub fn save(self, tx: &mut Tx) -> Result<(), StoreError> {
        tx.insert_rows("authority_postings", self.0)
    }
}

/// The net result of the postings of each of these permits. One that has none is left out.
pub fn load(tx: &mut Tx, ids: impl Iterator<Item = ReceiptId>) -> Result<BTreeMap<ReceiptId, Posted>, StoreError> {
    let sql = "SELECT * FROM authority_postings WHERE receipt IN ({keys}) ORDER BY receipt, position";
    let mut all = BTreeMap::<_, Posted>::new();
    for row in tx.query_in(sql, &[], BTreeSet::from_iter(ids.map(ReceiptId::to_bytes)))? {
        let posted = all.entry(receipt_id(&row, "receipt")?).or_default();
        let resolved = |capture| {
            let block = row.get::<Option<u64>>("block_number")?.zip(row.get::<Option<B256>>("block_hash")?);
            let block = block.map(|(number, hash)| Cursor { number, hash });
            Ok::<_, StoreError>(Some(Resolution { capture, block, block_time: row.get("block_time")? }))
        };
        posted.resolution = match row.parsed("kind")? {
            Kind::Capture => resolved(Some(Capture {
                units: row.get("units")?,
                transaction: row.get("transaction_hash")?,
                is_mismatched: row.get("is_mismatched")?,
            }))?,
            Kind::Void => resolved(posted.resolution.and_then(|it| it.capture))?,
            Kind::Reversal => None,
        };
        (posted.count, posted.at) = (posted.count + 1, Some(row.get("posted_at")?));
    }
    Ok(all)
}

/// The permits that have had a capture in a block after `number`, even if it has been reversed.
pub fn captured_after(tx: &mut Tx, wallet: i64, number: u64) -> Result<BTreeSet<ReceiptId>, StoreError> {
    let sql = "SELECT receipt FROM authority_postings WHERE kind = 'capture' AND wallet = $1 AND block_number > $2";
    tx.query(sql, params![wallet, number])?.iter().map(|row| receipt_id(row, "receipt")).collect()
}

/// What the captures after a block come to.
#[derive(Default)]
pub struct Captures {
    /// What they have taken out of the wallet's books.
    pub units: i128,
    /// The part of that whose transactions are known, and those transactions.
    pub traced_units: i128,
    pub transactions: Vec<B256>,
}

/// The wallet's captures that have not been reversed.
const STANDING_CAPTURES: &str = "authority_postings AS capture WHERE kind = 'capture' AND wallet = $1
    AND NOT EXISTS (SELECT 1 FROM authority_postings
                    WHERE receipt = capture.receipt AND position > capture.position AND kind = 'reversal')";

/// The captures in blocks after `number`. A nonce's state can show one before the cursor has reached its block.
pub fn captures_after(tx: &mut Tx, wallet: i64, number: u64) -> Result<Captures, StoreError> {
    let sql = format!("SELECT units, is_mismatched, transaction_hash FROM {STANDING_CAPTURES} AND block_number > $2");
    let mut captures = Captures::default();
    for row in tx.query(&sql, params![wallet, number])? {
        let units = if row.get(1)? { 0 } else { signed(row.get(0)?) };
        captures.units = captures.units.saturating_add(units);
        if let Some(transaction) = row.get(2)? {
            captures.traced_units = captures.traced_units.saturating_add(units);
            captures.transactions.push(transaction);
        }
    }
    Ok(captures)
}

/// The newest block before `before` in which one of the wallet's holds was captured.
pub fn last_capture(tx: &mut Tx, wallet: i64, before: u64) -> Result<Option<Cursor>, StoreError> {
    let sql = format!(
        "SELECT block_number, block_hash FROM {STANDING_CAPTURES} AND block_number < $2 ORDER BY block_number DESC LIMIT 1"
    );
    let row = tx.query_opt(&sql, params![wallet, before])?;
    row.map(|row| Ok(Cursor { number: row.get(0)?, hash: row.get(1)? })).transpose()
}

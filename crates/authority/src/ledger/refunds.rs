//! Refund postings. Each credits some units of one deposit to one payment, and so to every sum that counts that payment.
//!
//! No deposit is credited with more than it brought, and no payment with more than it took. The postings are kept for
//! good, as deposits are. One that is reversed stays, and no longer counts.

use std::collections::{BTreeMap, BTreeSet};

use alloy_primitives::B256;
use bursar_audit::{Event, MatchMethod, VendorRefund};
use bursar_receipt::ReceiptId;
use bursar_store::{Row, StoreError, Tx, params};
use jiff::Timestamp;

use super::decisions::{self, StoredDecision};
use super::deposits::{self, BY_KEY, Deposit, DepositKind};
use super::postings::{self, Resolution};
use super::totals::{Sums, TotalKey, Totals};
use super::wallets::Wallet;
use super::{disputes, evidence, receipt_id, reclassifications, rollups, seconds, to_json};
use crate::state::State;

/// One posting that stands. It names its payment's agent, vendor and tool, since it outlasts that payment's row.
#[derive(Clone)]
pub struct Refund {
    pub id: i64,
    pub receipt: ReceiptId,
    /// With the next two, the key of its deposit.
    pub wallet: i64,
    pub block_number: u64,
    pub log_index: u64,
    pub transaction: B256,
    pub units: u128,
    pub agent: String,
    pub target: String,
    pub tool: String,
    pub method: MatchMethod,
    pub matched_at: u64,
    pub matched_by: Option<String>,
    pub note: Option<String>,
}

/// A settled payment, with what has come back of it.
pub struct Paid {
    pub decision: StoredDecision,
    pub resolution: Resolution,
    pub refunded_units: u128,
}

/// Who or what matched a refund, or reversed it.
#[derive(Clone, Default)]
pub struct Author {
    /// `None` for the authority itself.
    pub by: Option<String>,
    pub note: Option<String>,
}

impl Paid {
    /// Those of these payments that are settled.
    pub fn load(tx: &mut Tx, ids: &[ReceiptId]) -> Result<BTreeMap<ReceiptId, Self>, StoreError> {
        let decisions = decisions::find(tx, "id", ids.iter().map(|id| id.to_bytes()).collect())?;
        let posted = postings::load(tx, ids.iter().copied())?;
        let paid = decisions.into_iter().filter(|it| it.state == State::Settled).filter_map(|decision| {
            let resolution = posted.get(&decision.id)?.resolution?;
            Some((decision.id, Self { decision, resolution, refunded_units: 0 }))
        });
        let mut paid: BTreeMap<_, _> = paid.collect();
        for refund in of_payments(tx, ids)? {
            paid.entry(refund.receipt).and_modify(|it| it.refunded_units += refund.units);
        }
        Ok(paid)
    }

    /// What it took, less what has come back.
    pub fn unrefunded_units(&self) -> u128 {
        self.resolution.captured_units().saturating_sub(self.refunded_units)
    }

    /// Whether the chain shows that it paid what was approved. If not, what it took is unknown or booked elsewhere.
    pub fn is_traced(&self) -> bool {
        self.resolution.capture.is_some_and(|capture| !capture.is_mismatched)
    }

    /// Whether it was made no later than the deposit.
    pub fn precedes(&self, deposit: &Deposit) -> bool {
        self.resolution.block.is_some_and(|block| block.number <= deposit.block_number)
    }

    /// The most of it that this deposit can refund.
    pub fn refundable_by(&self, deposit: &Deposit) -> u128 {
        if self.is_traced() && self.precedes(deposit) { self.unrefunded_units() } else { 0 }
    }
}

/// Credits some units of a deposit to each payment. What is left of the deposit is then unmatched, unless it is a top-up.
pub fn post(
    tx: &mut Tx,
    deposit: &Deposit,
    shares: &[(ReceiptId, u128)],
    method: MatchMethod,
    author: &Author,
    now: Timestamp,
) -> Result<Vec<VendorRefund>, StoreError> {
    let mut rest = unmatched_units(tx, deposit)?;
    let step = author.by.as_ref().map_or(Ok(0), |by| reclassifications::of_deposit(tx, deposit, rest, by, now))?;
    let mut credited = Vec::new();
    for &share @ (_, units) in shares {
        credited.push(post_one(tx, (deposit, rest), share, (method, step), author.clone(), now)?);
        rest -= units;
    }
    let kind = match deposit.kind {
        _ if rest == 0 => DepositKind::Refund,
        DepositKind::TopUp => DepositKind::TopUp,
        _ => DepositKind::Unmatched,
    };
    deposits::set_kind(tx, deposit.key(), kind).map(|()| credited)
}

/// `rest` is what is left of the deposit before it.
fn post_one(
    tx: &mut Tx,
    (deposit, rest): (&Deposit, u128),
    (receipt, units): (ReceiptId, u128),
    (method, step): (MatchMethod, u32),
    Author { by, note }: Author,
    now: Timestamp,
) -> Result<VendorRefund, StoreError> {
    let paid = Paid::load(tx, &[receipt])?.remove(&receipt);
    let Some(mut paid) = paid.filter(|paid| (1..=rest.min(paid.refundable_by(deposit))).contains(&units)) else {
        return Err(StoreError::corrupt(format!("a refund of {units} units does not fit {receipt} and its deposit")));
    };
    paid.refunded_units += units;
    let micros = restate(tx, &paid)?;

    let Deposit { wallet, block_number, log_index, block_time, transaction, sender, .. } = *deposit;
    let (StoredDecision { action, target, decided_at, .. }, reserved) = (&paid.decision, paid.decision.reserved()?);
    let values = [
        &params![wallet, block_number, log_index, block_time, transaction, sender, units, micros][..],
        &params![reserved.max_value.currency.to_string(), receipt.to_bytes(), decided_at, action.principal.sub],
        &params![target, action.request.name, to_json(&reserved.budgets), method.to_string(), seconds(now), by, note],
        &params![step],
    ];
    let row = tx.query_one(
        "INSERT INTO authority_refunds (wallet, block_number, log_index, block_time, transaction_hash, sender, units,
             micros, currency, receipt, reserved_at, agent, target, tool, budgets, method, matched_at, matched_by, note,
             matched_step)
         VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12, $13, $14, $15, $16, $17, $18, $19, $20) RETURNING id",
        values.concat(),
    )?;

    let record = VendorRefund {
        refund_id: row.get(0)?,
        receipt_id: receipt,
        nonce: reserved.nonce,
        wallet: Wallet::get(tx, wallet)?.key,
        transaction,
        block: block_number,
        log_index,
        from: sender,
        amount: units,
        method,
        by,
        note,
    };
    evidence::record(tx, &Event::VendorRefund(Box::new(record.clone())), now)?;
    Ok(record)
}

/// Takes back these postings. Their payments count in full again, even past a limit, and their deposits are unmatched.
///
/// A person's undoing is a change at this time. The authority's own follows a reorganisation, and leaves no trace in the sums.
pub fn reverse(tx: &mut Tx, refunds: &[Refund], author: &Author, now: Timestamp) -> Result<(), StoreError> {
    let mut steps = BTreeMap::new();
    for place @ (wallet, block_number, log_index) in
        BTreeSet::from_iter(refunds.iter().map(|it| (it.wallet, it.block_number, it.log_index)))
    {
        let key = params![wallet, block_number, log_index];
        if let Some((by, deposit)) = author.by.as_ref().zip(deposits::select(tx, BY_KEY, &key)?.pop()) {
            let rest = unmatched_units(tx, &deposit)?;
            steps.insert(place, reclassifications::of_deposit(tx, &deposit, rest, by, now)?);
        } else {
            reclassifications::forget(tx, BY_KEY, &key)?;
        }
        deposits::set_kind(tx, key, DepositKind::Unmatched)?;
    }
    for &Refund { id, receipt, wallet, block_number, log_index, transaction, units, .. } in refunds {
        let (Author { by, note }, step) = (author.clone(), steps.get(&(wallet, block_number, log_index)).copied());
        let sql = "UPDATE authority_refunds SET reversed_at = $2, reversed_by = $3, reversed_step = $4 WHERE id = $1";
        tx.execute(sql, params![id, seconds(now), by, step])?;
        if let Some(paid) = Paid::load(tx, &[receipt])?.get(&receipt) {
            restate(tx, paid)?;
        }
        let (refund_id, receipt_id, amount) = (id, receipt, units.to_string());
        evidence::record(
            tx,
            &Event::VendorRefundReversal { refund_id, receipt_id, transaction, amount, by, note },
            now,
        )?;
    }
    Ok(())
}

/// What of a deposit is matched to no payment.
pub fn unmatched_units(tx: &mut Tx, deposit: &Deposit) -> Result<u128, StoreError> {
    Ok(deposit.units.saturating_sub(of_deposit(tx, deposit)?.iter().map(|it| it.units).sum()))
}

pub fn of_deposit(tx: &mut Tx, deposit: &Deposit) -> Result<Vec<Refund>, StoreError> {
    read(&tx.query(&standing(BY_KEY), deposit.key())?)
}

pub fn of_payments(tx: &mut Tx, ids: &[ReceiptId]) -> Result<Vec<Refund>, StoreError> {
    read(&tx.query_in(
        &standing("receipt IN ({keys})"),
        &[],
        BTreeSet::from_iter(ids.iter().map(|id| id.to_bytes())),
    )?)
}

/// Those that reached the wallet in a block after `number`.
pub fn after_block(tx: &mut Tx, wallet: i64, number: u64) -> Result<Vec<Refund>, StoreError> {
    read(&tx.query(&standing("wallet = $1 AND block_number > $2"), params![wallet, number])?)
}

/// Makes every sum that counts a payment agree with its refunds, in the second in which it was reserved. Gives the
/// change in what is refunded. What stays counted is rounded up, as its capture was.
fn restate(tx: &mut Tx, paid: &Paid) -> Result<i64, StoreError> {
    let (StoredDecision { id, decided_at, action, target, .. }, reserved) = (&paid.decision, paid.decision.reserved()?);
    let kept_micros = reserved.micros_of(paid.unrefunded_units(), action.payment.amount);
    let refunded_micros = reserved.captured_micros.saturating_sub(kept_micros);
    let (change, currency) =
        (refunded_micros.cast_signed() - reserved.refunded_micros.cast_signed(), reserved.max_value.currency);

    let sql = "UPDATE authority_history SET refunded_micros = $2 WHERE id = $1";
    tx.execute(sql, params![id.to_bytes(), refunded_micros])?;
    let mut totals = Totals::load(tx, reserved.totals.iter().map(TotalKey::id).collect())?;
    for key in &reserved.totals {
        totals.add(key, currency, *decided_at, Sums { settled: -change, ..Sums::default() });
    }
    totals.save(tx)?;
    rollups::add_refund(tx, [&action.principal.sub, target, &action.request.name], currency, *decided_at, change)?;
    disputes::set_refunded(tx, *id, paid.unrefunded_units() == 0)?;
    Ok(change)
}

fn standing(condition: &str) -> String {
    format!("SELECT * FROM authority_refunds WHERE reversed_at IS NULL AND {condition} ORDER BY id")
}

fn read(rows: &[Row]) -> Result<Vec<Refund>, StoreError> {
    let read_one = |row: &Row| {
        Ok(Refund {
            id: row.get("id")?,
            receipt: receipt_id(row, "receipt")?,
            wallet: row.get("wallet")?,
            block_number: row.get("block_number")?,
            log_index: row.get("log_index")?,
            transaction: row.get("transaction_hash")?,
            units: row.get("units")?,
            agent: row.get("agent")?,
            target: row.get("target")?,
            tool: row.get("tool")?,
            method: row.parsed("method")?,
            matched_at: row.get("matched_at")?,
            matched_by: row.get("matched_by")?,
            note: row.get("note")?,
        })
    };
    rows.iter().map(read_one).collect()
}

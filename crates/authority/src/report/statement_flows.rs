//! The money that moved otherwise than by payments: top-ups, vendors' refunds, moves between wallets, and withdrawals.
//!
//! A period shows each of its transfers as it was when the period ended. A later change is in the period when it was made.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::ops::Range;

use alloy_primitives::{Address, B256};
use bursar_receipt::ReceiptId;
use bursar_store::{StoreError, Tx, params};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::statement_refunds::Refund;
use crate::ledger::deposits::DepositKind;
use crate::ledger::reclassifications::{Classification, Reclassifications};
use crate::ledger::wallets::{Wallet, WalletKey};
use crate::ledger::{instant, signed};

/// A transfer that was not a payment, as it was when the period ended.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct TransferRow {
    /// Its block's time.
    pub time: Timestamp,
    /// `in` or `out`.
    pub direction: Direction,
    /// What it is. If some of it refunds payments, this says what the rest is.
    pub kind: TransferKind,
    /// The sender or the receiver.
    pub counterparty: Address,
    /// A decimal in the token.
    pub amount: String,
    /// The parts of `amount` that refund payments.
    pub refunds: Vec<RefundPart>,
    /// The transaction.
    pub transaction: B256,
    /// Its block's height.
    pub block: u64,
    /// Its place in that block.
    pub log_index: u64,
    /// What a person said that it was for.
    pub explanation: Option<String>,
    /// Who said so.
    pub explained_by: Option<String>,
}

/// A person's change to what a transfer of an earlier period is. It moves no money.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ReclassificationRow {
    /// When it was made.
    pub time: Timestamp,
    /// By whom.
    pub by: String,
    /// It counts the changes to its transfer, from 1.
    pub step: u32,
    /// The transfer's `kind` before it.
    pub was: TransferKind,
    /// The part of the transfer that was matched to no payment before it. A decimal in the token.
    pub rest_before: String,
    /// The same after it.
    pub rest: String,
    /// The transfer after it. Its `refunds` are only those that this change made, or if negative undid.
    pub transfer: TransferRow,
}

/// Which way money moved.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Direction {
    /// Into the wallet.
    In,
    /// Out of it.
    Out,
}

/// What a transfer is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, strum::IntoStaticStr)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum TransferKind {
    /// A top-up.
    Deposit,
    /// Money in that the authority has yet to look at.
    Pending,
    /// Money in that may be a refund. A person has to say.
    Unmatched,
    /// A vendor's refund.
    Refund,
    /// Between two of the ledger's wallets, as when the payment key is replaced.
    Move,
    /// Money out that a person has explained.
    Withdrawal,
    /// Any other money out.
    Unexplained,
}

/// What a transfer refunds of one payment.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct RefundPart {
    /// The payment.
    pub receipt_id: ReceiptId,
    /// A decimal in the token.
    pub amount: String,
    /// The key of the payment's line.
    pub key: String,
    /// Whether that is the line of what is unallocated.
    pub unallocated: bool,
}

/// The sums are in the token's units, and leave out refunds.
#[derive(Default)]
pub(super) struct Flows {
    /// In less out, before the period. This does have the refunds.
    pub earlier: i128,
    pub money_in: i128,
    pub unmatched_in: i128,
    pub moved_in: i128,
    pub moved_out: i128,
    pub other_out: i128,
    pub unexplained_out: i128,
    /// The opposite of the refunds that were matched among earlier periods' deposits.
    pub reclassified: i128,
    pub transfers: Vec<TransferRow>,
    pub reclassifications: Vec<ReclassificationRow>,
}

pub(super) fn flows(
    tx: &mut Tx,
    wallet: &Wallet,
    blocks: Range<u64>,
    (refunds, changes): (&[Refund], &Reclassifications),
    show: &impl Fn(i128) -> String,
) -> Result<Flows, StoreError> {
    let mut refunds_at = BTreeMap::<_, Vec<_>>::new();
    refunds.iter().filter(|it| it.is_in_period).for_each(|it| refunds_at.entry(it.place).or_default().push(it));
    let (mut flows, wallets) = (Flows::default(), Wallet::all(tx)?);
    let sql = "SELECT transfer.*, explanation, explained_by FROM authority_transfers transfer
               LEFT JOIN authority_explanations explained ON explained.transaction_hash = transfer.transaction_hash AND is_in = 0
               WHERE wallet = $1 AND happened_at < $2 ORDER BY block_number DESC, log_index DESC";
    for row in tx.query(sql, params![wallet.id, blocks.end])? {
        let (time, is_in, units) = (row.get("happened_at")?, row.get("is_in")?, signed(row.get("amount_units")?));
        let place @ (block, log_index) = (row.get("block_number")?, row.get("log_index")?);
        let (counterparty, transaction) = (row.get("counterparty")?, row.get("transaction_hash")?);
        let refunds = refunds_at.get(&place).filter(|_| is_in).map_or(&[][..], Vec::as_slice);
        let (changes, latest) = (changes.of(place, is_in), Classification::read(&row)?);
        // The other wallet's books have its other side, so the two cancel out.
        let is_move = wallets.iter().any(|other| {
            other.key == WalletKey { payer: counterparty, ..wallet.key }
                && other.first_block.map_or(other.watched_since <= time, |first| first < block)
        });
        let after = |steps: usize| changes.get(steps).map_or(&latest, |next| &next.before);
        let shown = |state: &Classification, parts: &[&Refund]| TransferRow {
            time: instant(time),
            direction: if is_in { Direction::In } else { Direction::Out },
            kind: TransferKind::of(state, is_in, is_move),
            counterparty,
            amount: show(units),
            refunds: parts.iter().map(|refund| RefundPart::of(refund, show)).collect(),
            transaction,
            block,
            log_index,
            explanation: state.explanation.clone(),
            explained_by: state.explained_by.clone(),
        };

        if time >= blocks.start {
            let mut standing = BTreeMap::new();
            for &refund in refunds {
                if refund.units > 0 {
                    standing.insert(refund.id, refund)
                } else {
                    standing.remove(&refund.id)
                };
            }
            let steps = changes.iter().take_while(|it| it.booked_at < blocks.end).count();
            let transfer = shown(after(steps), &Vec::from_iter(standing.into_values()));
            flows.add(transfer.kind, is_in, units.saturating_sub(total(refunds)));
            flows.transfers.push(transfer);
            continue;
        }
        flows.earlier = flows.earlier.saturating_add(if is_in { units } else { -units });
        flows.reclassified = flows.reclassified.saturating_sub(total(refunds));
        for (step, change) in (1..).zip(changes).filter(|(_, it)| blocks.contains(&it.booked_at)) {
            let (parts, rest) =
                (Vec::from_iter(refunds.iter().copied().filter(|it| it.step == step)), signed(change.rest_units));
            flows.reclassifications.push(ReclassificationRow {
                time: instant(change.booked_at),
                by: change.by.clone(),
                step,
                was: TransferKind::of(&change.before, is_in, is_move),
                rest_before: show(rest),
                rest: show(rest.saturating_sub(total(&parts))),
                transfer: shown(after(step as usize), &parts),
            });
        }
    }
    flows.reclassifications.sort_by_key(|it| Reverse((it.time, it.step)));
    Ok(flows)
}

fn total(refunds: &[&Refund]) -> i128 {
    refunds.iter().fold(0, |sum, refund| sum.saturating_add(refund.units))
}

impl TransferKind {
    fn of(state: &Classification, is_in: bool, is_move: bool) -> Self {
        match (is_in, state.deposit_kind) {
            _ if is_move => Self::Move,
            (true, DepositKind::TopUp) => Self::Deposit,
            (true, DepositKind::Pending) => Self::Pending,
            (true, DepositKind::Unmatched) => Self::Unmatched,
            (true, DepositKind::Refund) => Self::Refund,
            (false, _) if state.explanation.is_some() => Self::Withdrawal,
            (false, _) => Self::Unexplained,
        }
    }
}

impl RefundPart {
    fn of(Refund { receipt_id, units, key, .. }: &Refund, show: &impl Fn(i128) -> String) -> Self {
        let (key, unallocated) = (key.clone().unwrap_or_default(), key.is_none());
        Self { receipt_id: *receipt_id, amount: show(*units), key, unallocated }
    }
}

impl Flows {
    fn add(&mut self, kind: TransferKind, is_in: bool, units: i128) {
        let (sum, part) = match (kind, is_in) {
            (TransferKind::Move, true) => (&mut self.moved_in, None),
            (TransferKind::Move, false) => (&mut self.moved_out, None),
            (TransferKind::Unmatched, _) => (&mut self.money_in, Some(&mut self.unmatched_in)),
            (TransferKind::Unexplained, _) => (&mut self.other_out, Some(&mut self.unexplained_out)),
            (_, true) => (&mut self.money_in, None),
            (_, false) => (&mut self.other_out, None),
        };
        part.into_iter().chain([sum]).for_each(|sum| *sum = sum.saturating_add(units));
    }
}

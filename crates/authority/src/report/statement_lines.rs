//! The payments of one wallet in one period, line by line.

use std::collections::BTreeMap;
use std::ops::Range;

use bursar_store::{Tx, params};

use super::grouping::{Grouping, LineKey, SumsError};
use super::period::{self, Millis, block_times};
use super::statement_refunds::Refund;
use super::tallies::{Kind, Selection};
use crate::ledger::months::{AGENT, TOTAL, VENDOR};
use crate::ledger::wallets::Wallet;
use crate::ledger::{instant, seconds};
use crate::month::Month;

/// In the token's units.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) struct LineSums {
    pub payments: i64,
    pub settled: i128,
    pub held: i128,
    pub brought_forward: i128,
    pub carried_forward: i128,
    pub mismatched: i128,
    /// The refunds that count in the period, less those that were undone in it.
    pub refunded: i128,
    /// The part of those that is for payments decided in other periods.
    pub refunds_brought_forward: i128,
    /// The refunds that count in other periods, for payments decided in this one.
    pub refunds_carried_forward: i128,
}

pub(super) type Lines = BTreeMap<LineKey, LineSums>;

/// Picks one of a line's sums.
type Field = fn(&mut LineSums) -> &mut i128;

impl LineSums {
    pub fn plus(self, other: &Self) -> Self {
        Self {
            payments: self.payments + other.payments,
            settled: self.settled.saturating_add(other.settled),
            held: self.held.saturating_add(other.held),
            brought_forward: self.brought_forward.saturating_add(other.brought_forward),
            carried_forward: self.carried_forward.saturating_add(other.carried_forward),
            mismatched: self.mismatched.saturating_add(other.mismatched),
            refunded: self.refunded.saturating_add(other.refunded),
            refunds_brought_forward: self.refunds_brought_forward.saturating_add(other.refunds_brought_forward),
            refunds_carried_forward: self.refunds_carried_forward.saturating_add(other.refunds_carried_forward),
        }
    }
}

pub(super) fn lines(
    tx: &mut Tx,
    wallet: &Wallet,
    period: &Millis,
    by: &Grouping,
    refunds: &[Refund],
) -> Result<Lines, SumsError> {
    let heading = match by {
        Grouping::Agent => Some(AGENT),
        Grouping::Vendor => Some(VENDOR),
        _ => None,
    };
    let (blocks, end_ms) = (block_times(period), period::between(None, None).end);
    let mut lines = paid(tx, wallet, blocks.clone(), by, heading)?;

    // The chain's clock may be behind the authority's, so a payment can cross either end in either direction.
    let (until_end, always, later) = (0..period.end, 0..end_ms / 1000, blocks.end..end_ms / 1000);
    let crossings: [(Kind, Millis, Range<u64>, Field); 7] = [
        (Kind::Paid, 0..period.start, blocks.clone(), |line| &mut line.brought_forward),
        (Kind::Paid, period.end..end_ms, blocks.clone(), |line| &mut line.brought_forward),
        (Kind::Paid, period.clone(), later.clone(), |line| &mut line.carried_forward),
        (Kind::Paid, period.clone(), 0..blocks.start, |line| &mut line.carried_forward),
        (Kind::Mismatched, period.clone(), always.clone(), |line| &mut line.mismatched),
        (Kind::Resolved, until_end.clone(), later, |line| &mut line.held),
        (Kind::Open, until_end, always, |line| &mut line.held),
    ];
    for (kind, decided, resolved, field) in crossings {
        Selection { wallet: Some(wallet.id), decided, resolved, ..Selection::all(kind, by) }.tally(tx, |tally| {
            let sum = field(lines.entry(tally.key).or_default());
            *sum = sum.saturating_add(tally.units);
        })?;
    }
    for Refund { key, units, is_in_period, was_decided, .. } in refunds {
        let only_if = |holds: bool| if holds { *units } else { 0 };
        let line = lines.entry(key.clone()).or_default();
        *line = line.plus(&LineSums {
            refunded: only_if(*is_in_period),
            refunds_brought_forward: only_if(!was_decided),
            refunds_carried_forward: only_if(!is_in_period),
            ..LineSums::default()
        });
    }
    lines.retain(|_, line| *line != LineSums::default());
    Ok(lines)
}

/// What payments took in blocks before the second `end`.
pub(super) fn paid_before(tx: &mut Tx, wallet: &Wallet, end: u64) -> Result<i128, SumsError> {
    let lines = paid(tx, wallet, 0..end, &Grouping::Vendor, Some(TOTAL))?;
    Ok(lines.values().fold(LineSums::default(), LineSums::plus).settled)
}

/// What payments took in these blocks. With a `heading` that the months are summed under, it begins with the nearest
/// whole months and corrects both ends, if that reads fewer payments.
fn paid(
    tx: &mut Tx,
    wallet: &Wallet,
    blocks: Range<u64>,
    by: &Grouping,
    heading: Option<&str>,
) -> Result<Lines, SumsError> {
    let in_use = |time: u64| time.min(wallet.read_at.unwrap_or(0)).max(wallet.watched_since);
    let cost = |from: u64, to: u64| in_use(from).abs_diff(in_use(to));
    let nearest = |time: u64| {
        let month = Month::of(instant(time));
        let [this, next] = [month, month.next()].map(|month| (month, seconds(month.start())));
        if cost(this.1, time) <= cost(time, next.1) { this } else { next }
    };
    let ((first, start), (after_last, end)) = (nearest(blocks.start), nearest(blocks.end));
    let is_shorter = cost(blocks.start, start) + cost(end, blocks.end) < cost(blocks.start, blocks.end);

    let (mut lines, mut stretches) = (Lines::new(), vec![(blocks.start, blocks.end)]);
    let mut add = |key: LineKey, payments: i64, settled: i128| {
        let line = lines.entry(key).or_default();
        *line = line.plus(&LineSums { payments, settled, ..LineSums::default() });
    };
    if let Some(heading) = heading.filter(|_| is_shorter && first < after_last) {
        let sql = "SELECT * FROM authority_months WHERE wallet = $1 AND heading = $2 AND month >= $3 AND month < $4";
        for row in tx.query(sql, params![wallet.id, heading, first.0, after_last.0])? {
            add(Some(row.get("line_key")?), row.get("payments")?, row.parsed("settled_units")?);
        }
        stretches = vec![(blocks.start, start), (end, blocks.end)];
    }
    for (from, to) in stretches {
        let (resolved, sign) = if from <= to { (from..to, 1) } else { (to..from, -1) };
        Selection { wallet: Some(wallet.id), resolved, ..Selection::all(Kind::Paid, by) }
            .tally(tx, |tally| add(tally.key, sign * tally.payments.cast_signed(), i128::from(sign) * tally.units))?;
    }
    Ok(lines)
}

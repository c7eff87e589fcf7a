//! The count of recent failures, for each payer and each group of payers.
//!
//! A failure is counted once it has happened, so that any number of good payments can be under way at once. Many may
//! then fail together, so a count can pass its rate, and takes that much longer to fall back. A count that others can
//! raise stops at twice its rate.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use bursar_config::Rate;
use bursar_money::Address;
use tokio::time::Instant;

/// Past this many payers, the one that was first seen longest ago is forgotten.
const MAX_PAYERS: usize = 65_536;
/// How many failures one payment makes up for. After as many in a row, a payer counts as unknown again.
const FAILURES_PER_PAYMENT: u32 = 16;

/// Whose failures are counted together.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Key {
    /// A proven payer's new payments.
    Payments(Address),
    /// Their requests about earlier payments.
    Repeats(Address),
    /// Copies of their payments, which anyone may have sent. These never pace the payer.
    Copies(Address),
    Group(Group),
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Group {
    /// Unknown payers whose funds were not read first.
    Unscreened,
    /// Unknown payers with funds. Each counts once, however many of their payments fail.
    Funded,
    /// Those who keep failing. They are apart, so that a few funded keys cannot keep new payers out.
    FundedAndFailing,
    /// Copies of unknown payers' payments.
    Copies,
    /// Signatures that only the chain can check, in the name of a known payer.
    KnownWallets,
    /// The same, in any other name.
    UnknownWallets,
}

#[derive(Default)]
pub struct Failures {
    payers: BTreeMap<Address, Record>,
    oldest_first: VecDeque<Address>,
    groups: BTreeMap<Group, Count>,
}

#[derive(Clone, Copy, Default)]
pub struct Record {
    pub has_paid: bool,
    pub failures_in_a_row: u32,
    payments: Count,
    repeats: Count,
    copies: Count,
}

/// A count that falls at its rate, stored as the time when it reaches zero.
#[derive(Clone, Copy, Default)]
pub struct Count(Option<Instant>);

impl Failures {
    pub fn record(&self, payer: Address) -> Record {
        self.payers.get(&payer).copied().unwrap_or_default()
    }

    pub fn record_mut(&mut self, payer: Address) -> &mut Record {
        if !self.payers.contains_key(&payer) {
            if self.oldest_first.len() == MAX_PAYERS
                && let Some(oldest) = self.oldest_first.pop_front()
            {
                self.payers.remove(&oldest);
            }
            self.oldest_first.push_back(payer);
        }
        self.payers.entry(payer).or_default()
    }

    /// Whether one more failure would pass `rate`.
    pub fn is_used_up(&self, key: Key, rate: Rate) -> bool {
        let count = match key {
            Key::Payments(payer) => self.record(payer).payments,
            Key::Repeats(payer) => self.record(payer).repeats,
            Key::Copies(payer) => self.record(payer).copies,
            Key::Group(group) => self.groups.get(&group).copied().unwrap_or_default(),
        };
        count.time_to_zero() + rate.interval() > rate.period.0
    }

    /// Counts one failure.
    pub fn add(&mut self, key: Key, rate: Rate) {
        let count = self.count_mut(key);
        if matches!(key, Key::Payments(_) | Key::Repeats(_)) || count.time_to_zero() < 2 * rate.period.0 {
            count.0 = Some(Instant::now() + count.time_to_zero() + rate.interval());
        }
        if let Key::Payments(payer) = key {
            let record = self.record_mut(payer);
            record.failures_in_a_row = record.failures_in_a_row.saturating_add(1);
        }
    }

    /// Where copies of this payer's payments are counted.
    pub fn copies_of(&self, payer: Address) -> Key {
        if self.record(payer).is_known() { Key::Copies(payer) } else { Key::Group(Group::Copies) }
    }

    /// Whether this payer's funds must be read before their payment is tried.
    pub fn must_read_funds(&self, payer: Address, rate: Rate) -> bool {
        self.is_used_up(Key::Payments(payer), rate)
            || !self.record(payer).is_known() && self.is_used_up(Key::Group(Group::Unscreened), rate)
    }

    pub fn count_mut(&mut self, key: Key) -> &mut Count {
        match key {
            Key::Payments(payer) => &mut self.record_mut(payer).payments,
            Key::Repeats(payer) => &mut self.record_mut(payer).repeats,
            Key::Copies(payer) => &mut self.record_mut(payer).copies,
            Key::Group(group) => self.groups.entry(group).or_default(),
        }
    }
}

impl Record {
    pub fn is_known(self) -> bool {
        self.has_paid && !self.keeps_failing()
    }

    pub fn keeps_failing(self) -> bool {
        self.failures_in_a_row >= FAILURES_PER_PAYMENT
    }
}

impl Count {
    pub fn credit_payment(&mut self, rate: Rate) {
        self.0 = Some(Instant::now() + self.time_to_zero().saturating_sub(rate.interval() * FAILURES_PER_PAYMENT));
    }

    fn time_to_zero(self) -> Duration {
        self.0.map_or(Duration::ZERO, |at| at.saturating_duration_since(Instant::now()))
    }
}

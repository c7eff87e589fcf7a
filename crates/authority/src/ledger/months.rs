//! The lines of each month's statement, in exact units, kept as the chain resolves payments.

use std::collections::BTreeMap;

use alloy_primitives::B256;
use bursar_audit::BudgetKey;
use bursar_store::{Row, StoreError, Tx, params};

use super::{id_of, instant};
use crate::month::Month;

/// The heading of the one line that holds every payment.
pub const TOTAL: &str = "total";

/// The names that put a payment in a line.
#[derive(Clone, Copy)]
pub struct LineNames<'a> {
    pub agent: &'a str,
    pub target: &'a str,
    pub keys: &'a [BudgetKey],
}

/// A line's sums, or a change in them.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct LineSums {
    pub payments: i64,
    pub settled_units: i128,
    pub held_units: i128,
}

/// Changes to one wallet's lines, by month, heading and key.
#[derive(Default)]
pub struct Months<'a>(BTreeMap<(Month, String, &'a str), LineSums>);

impl<'a> LineNames<'a> {
    /// The heading and key of each line that the payment is in.
    pub fn lines(self) -> impl Iterator<Item = (String, &'a str)> {
        let general = [(TOTAL, ""), ("agent", self.agent), ("vendor", self.target)];
        let budgets = self.keys.iter().map(|it| (budget_heading(&it.budget), it.key.as_str()));
        general.into_iter().map(|(heading, key)| (heading.to_owned(), key)).chain(budgets)
    }
}

pub fn budget_heading(budget: &str) -> String {
    format!("budget {budget}")
}

impl LineSums {
    pub fn read(row: &Row) -> Result<Self, StoreError> {
        let (settled_units, held_units) = (row.parsed("settled_units")?, row.parsed("held_units")?);
        Ok(Self { payments: row.get("payments")?, settled_units, held_units })
    }

    pub fn add(&mut self, other: Self) {
        self.payments += other.payments;
        self.settled_units = self.settled_units.saturating_add(other.settled_units);
        self.held_units = self.held_units.saturating_add(other.held_units);
    }
}

impl<'a> Months<'a> {
    /// Counts a payment in the month of its block.
    pub fn settled(&mut self, subject: LineNames<'a>, block_time: u64, payments: i64, settled_units: i128) {
        self.add(subject, Month::of(instant(block_time)), LineSums { payments, settled_units, held_units: 0 });
    }

    /// Counts a payment as held at the close of each month that ended while it was.
    pub fn held(&mut self, subject: LineNames<'a>, reserved_at: u64, resolved_at: u64, held_units: i128) {
        for month in Month::of(instant(reserved_at)).0..Month::of(instant(resolved_at)).0 {
            self.add(subject, Month(month), LineSums { held_units, ..LineSums::default() });
        }
    }

    pub fn save(self, tx: &mut Tx, wallet: i64) -> Result<(), StoreError> {
        if self.0.is_empty() {
            return Ok(());
        }
        let with_id = |((month, heading, key), line): ((Month, String, &'a str), LineSums)| {
            (id_of(&(wallet, month.0, &heading, key)), (month, heading, key, line))
        };
        let mut lines: BTreeMap<B256, _> = self.0.into_iter().map(with_id).collect();
        for row in tx.query_in("SELECT * FROM authority_months WHERE id IN ({keys})", &[], lines.keys())? {
            let stored = LineSums::read(&row)?;
            lines.entry(row.get("id")?).and_modify(|(.., line)| line.add(stored));
        }
        tx.execute_many(
            "INSERT INTO authority_months (id, wallet, month, heading, line_key, payments, settled_units, held_units)
             VALUES ($1, $2, $3, $4, $5, $6, $7, $8)
             ON CONFLICT (id) DO UPDATE SET payments = $6, settled_units = $7, held_units = $8",
            lines.into_iter().map(|(id, (month, heading, key, line))| {
                let (settled, held) = (line.settled_units.to_string(), line.held_units.to_string());
                params![id, wallet, month.0, heading, key, line.payments, settled, held]
            }),
        )?;
        Ok(())
    }

    fn add(&mut self, subject: LineNames<'a>, month: Month, change: LineSums) {
        subject.lines().for_each(|(heading, key)| self.0.entry((month, heading, key)).or_default().add(change));
    }
}

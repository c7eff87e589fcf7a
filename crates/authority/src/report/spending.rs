//! Spending over time: whole days and hours from the rollups, and the edges of the period from the payments.

use std::collections::BTreeMap;

use bursar_money::{Currency, Value};
use bursar_store::{Conditions, Store, StoreError, Tx};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{
    HELD,
    period::{self, DAY_MS, HOUR_MS, Millis},
};
use crate::ledger::{first_id_at, instant};

/// The length of one row's period, in UTC.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, strum::Display, strum::EnumString)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Step {
    /// An hour.
    Hour,
    /// A day.
    #[default]
    Day,
}

/// What a row's key is.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, strum::Display, strum::EnumString)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Dimension {
    /// The subject of the agent's token.
    #[default]
    Agent,
    /// The target's name.
    Vendor,
    /// The tool's name.
    Tool,
}

/// Which spending to show. A field that is `None` matches all.
#[derive(Clone, Debug, Default)]
pub struct SpendingFilter {
    /// Reserved at or after this.
    pub since: Option<Timestamp>,
    /// Reserved before this.
    pub until: Option<Timestamp>,
    /// How long each row's period is.
    pub step: Step,
    /// What to sum by.
    pub by: Dimension,
    /// The subject of the agent's token.
    pub agent: Option<String>,
    /// The target's name.
    pub target: Option<String>,
    /// The tool's name.
    pub tool: Option<String>,
}

/// What one key reserved in one step, less what was released. Sums are decimals in `currency`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct SpendingRow {
    /// When the step begins. The first and last steps count only their part of the period.
    pub start: Timestamp,
    /// The agent, vendor or tool.
    pub key: String,
    /// What it counts in.
    pub currency: Currency,
    /// How many payments are settled or held.
    pub count: u64,
    /// What the chain shows as paid.
    pub settled: String,
    /// What may still be paid.
    pub held: String,
    /// `settled`, in millionths.
    #[serde(skip)]
    pub settled_micros: u64,
    /// `held`, in millionths.
    #[serde(skip)]
    pub held_micros: u64,
}

/// Spending by step and key, in that order.
pub async fn spending(store: &Store, filter: SpendingFilter) -> Result<Vec<SpendingRow>, StoreError> {
    let sums = store.read(move |tx| sum(tx, &filter)).await?;
    let rows = sums.into_iter().filter(|(_, sum)| sum.count > 0);
    let rows = rows.map(|((start, key, currency), Sum { count, settled_micros, held_micros })| {
        let [settled, held] = [settled_micros, held_micros].map(|micros| Value { currency, micros }.decimal());
        SpendingRow { start: instant(start), key, currency, count, settled, held, settled_micros, held_micros }
    });
    Ok(rows.collect())
}

#[derive(Default)]
struct Sum {
    count: u64,
    settled_micros: u64,
    held_micros: u64,
}

/// Where one part of the spending is read from.
enum Source {
    /// Settled payments, from the rollup with steps of this many milliseconds.
    Rollup(u64),
    /// Settled payments, one by one.
    Settled,
    /// Held payments, which no rollup has.
    Held,
}

/// By the step's first second, the key and the currency.
fn sum(tx: &mut Tx, filter: &SpendingFilter) -> Result<BTreeMap<(u64, String, Currency), Sum>, StoreError> {
    let mut sums = BTreeMap::<_, Sum>::new();
    for (source, part) in parts(period::between(filter.since, filter.until), filter.step) {
        let (sql, only) = query(filter, &source, &part);
        for row in tx.query(&sql, only.values)? {
            let sum = sums.entry((row.get(0)?, row.get(1)?, row.parsed("currency")?)).or_default();
            let micros = if let Source::Held = source { &mut sum.held_micros } else { &mut sum.settled_micros };
            *micros = micros.saturating_add(row.get(4)?);
            sum.count += row.get::<u64>(3)?;
        }
    }
    Ok(sums)
}

/// Covers the period once for held payments, and once for settled ones with the longest rollups that fit.
fn parts(period: Millis, step: Step) -> Vec<(Source, Millis)> {
    let (mut parts, mut rest) = (Vec::new(), vec![period.clone()]);
    for step_ms in [DAY_MS, HOUR_MS].into_iter().filter(|step_ms| *step_ms <= step.millis()) {
        for uncovered in std::mem::take(&mut rest) {
            let (whole, edges) = period::split(&uncovered, step_ms);
            parts.push((Source::Rollup(step_ms), whole));
            rest.extend(edges);
        }
    }
    parts.extend(rest.into_iter().map(|edge| (Source::Settled, edge)));
    parts.push((Source::Held, period));
    parts.retain(|(_, part)| !part.is_empty());
    parts
}

fn query(filter: &SpendingFilter, source: &Source, part: &Millis) -> (String, Conditions) {
    let mut only = Conditions::default();
    let (first_id, end_id) = (Some(first_id_at(part.start)), Some(first_id_at(part.end)));
    let (table, time, count) = match source {
        Source::Rollup(step_ms) => {
            only.add("start >= ?", Some(part.start / 1000)).add("start < ?", Some(part.end / 1000));
            (format!("authority_spending WHERE step = {}", step_ms / 1000), "start", "SUM(payments)")
        }
        Source::Settled => {
            only.add("id >= ?", first_id).add("id < ?", end_id);
            ("authority_payments WHERE state = 'settled'".to_owned(), "decided_at", "COUNT(*)")
        }
        Source::Held => {
            // `|| ''` keeps the planner on the index of held payments. By id it would read the whole period.
            only.add("id || '' >= ?", first_id).add("id || '' < ?", end_id);
            (format!("authority_payments WHERE {HELD}"), "decided_at", "COUNT(*)")
        }
    };
    only.add("agent = ?", filter.agent.as_ref())
        .add("target = ?", filter.target.as_ref())
        .add("tool = ?", filter.tool.as_ref());
    let key = match filter.by {
        Dimension::Agent => "agent",
        Dimension::Vendor => "target",
        Dimension::Tool => "tool",
    };
    let step = filter.step.millis() / 1000;
    let sql = format!(
        "SELECT {time} / {step} * {step}, {key}, currency, CAST({count} AS BIGINT), CAST(SUM(micros) AS BIGINT)
         FROM {table}{} GROUP BY 1, 2, 3",
        only.sql
    );
    (sql, only)
}

impl Step {
    fn millis(self) -> u64 {
        match self {
            Self::Hour => HOUR_MS,
            Self::Day => DAY_MS,
        }
    }
}

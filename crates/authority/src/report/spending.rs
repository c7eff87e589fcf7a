//! Spending over time: whole days and hours from the rollups, and the edges of the period from the payments.

use std::collections::BTreeMap;

use bursar_money::{Currency, Value};
use bursar_store::{Conditions, Row, Store, StoreError, Tx};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::period::{self, DAY_MS, HOUR_MS, Millis};
use crate::ledger::profiles::{Profile, Profiles};
use crate::ledger::{first_id_at, instant, tag};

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
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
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

/// A step's first second, a key and a currency.
type RowKey = (u64, String, Currency);

fn sum(tx: &mut Tx, filter: &SpendingFilter) -> Result<BTreeMap<RowKey, Sum>, StoreError> {
    let mut sums = BTreeMap::<_, Sum>::new();
    for (source, part) in parts(period::between(filter.since, filter.until), filter.step) {
        let lines = match source {
            Source::Rollup(step_ms) => from_rollup(tx, filter, step_ms, &part)?,
            Source::Settled => {
                from_decisions(tx, filter, "authority_history WHERE state = 'settled'", "captured_micros", &part)?
            }
            Source::Held => from_decisions(tx, filter, "authority_holds WHERE TRUE", "max_micros", &part)?,
        };
        for (line, count, micros) in lines {
            let sum = sums.entry(line).or_default();
            let total = if let Source::Held = source { &mut sum.held_micros } else { &mut sum.settled_micros };
            *total = total.saturating_add(micros);
            sum.count += count;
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

fn from_rollup(
    tx: &mut Tx,
    filter: &SpendingFilter,
    step_ms: u64,
    part: &Millis,
) -> Result<Vec<(RowKey, u64, u64)>, StoreError> {
    let mut only = Conditions::default();
    only.add("step = ?", Some(step_ms / 1000))
        .add("start >= ?", Some(part.start / 1000))
        .add("start < ?", Some(part.end / 1000))
        .add("agent = ?", filter.agent.as_ref())
        .add("target = ?", filter.target.as_ref())
        .add("tool = ?", filter.tool.as_ref());
    let (step, key) = (filter.step.millis() / 1000, filter.by.pick("agent", "target", "tool"));
    let sql = format!(
        "SELECT start / {step} * {step}, {key}, currency, CAST(SUM(payments) AS BIGINT), CAST(SUM(micros) AS BIGINT)
         FROM authority_spending WHERE TRUE{} GROUP BY 1, 2, 3",
        only.sql
    );
    let read = |row: &Row| Ok(((row.get(0)?, row.get(1)?, row.parsed(2)?), row.get(3)?, row.get(4)?));
    tx.query(&sql, only.values)?.iter().map(read).collect()
}

/// Sums the column `micros` over `rows`, which is a table and a condition.
fn from_decisions(
    tx: &mut Tx,
    filter: &SpendingFilter,
    rows: &str,
    micros: &str,
    part: &Millis,
) -> Result<Vec<(RowKey, u64, u64)>, StoreError> {
    let mut only = Conditions::default();
    only.add("id >= ?", Some(first_id_at(part.start).to_bytes()))
        .add("id < ?", Some(first_id_at(part.end).to_bytes()))
        .add("agent_tag = ?", filter.agent.as_deref().map(tag))
        .add("target_tag = ?", filter.target.as_deref().map(tag))
        .add("tool_tag = ?", filter.tool.as_deref().map(tag));
    let step = filter.step.millis() / 1000;
    let sql = format!(
        "SELECT decided_at / {step} * {step}, profile, COUNT(*), CAST(SUM({micros}) AS BIGINT) FROM {rows}{} GROUP BY 1, 2",
        only.sql
    );
    let rows = tx.query(&sql, only.values)?;
    let profiles = Profiles::of(tx, &rows)?;
    let read = |row: &Row| {
        let Profile { action, target, currency, .. } = profiles.get(row)?;
        let currency = currency.ok_or_else(|| StoreError::corrupt("a permit has no currency"))?;
        let key = filter.by.pick(&action.principal.sub, target, &action.request.name).to_owned();
        Ok(((row.get(0)?, key, currency), row.get(2)?, row.get(3)?))
    };
    rows.iter().map(read).collect()
}

impl Dimension {
    fn pick<'a>(self, agent: &'a str, vendor: &'a str, tool: &'a str) -> &'a str {
        match self {
            Self::Agent => agent,
            Self::Vendor => vendor,
            Self::Tool => tool,
        }
    }
}

impl Step {
    fn millis(self) -> u64 {
        match self {
            Self::Hour => HOUR_MS,
            Self::Day => DAY_MS,
        }
    }
}

//! Spending over time, and refusals, from the rollups.

use std::collections::BTreeMap;

use bursar_money::{Currency, Value};
use bursar_receipt::Code;
use bursar_store::{Conditions, Row, Store, StoreError};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::HELD;
use crate::ledger::{instant, seconds};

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
    /// From the step that holds this.
    pub since: Option<Timestamp>,
    /// Steps that start before this.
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
    /// When the step begins.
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

/// How often one role refused with one code.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct RefusalRow {
    /// `authority`, `signer` or `gateway`.
    pub role: String,
    /// The refusal's code.
    pub code: Code,
    /// How many times.
    pub count: u64,
}

/// Spending by step and key, in that order.
pub async fn spending(store: &Store, filter: SpendingFilter) -> Result<Vec<SpendingRow>, StoreError> {
    let step: u64 = if filter.step == Step::Hour { 3600 } else { 86_400 };
    let key = match filter.by {
        Dimension::Agent => "agent",
        Dimension::Vendor => "target",
        Dimension::Tool => "tool",
    };
    let query = |count: &str, table: &str, time: &str| {
        let mut only = Conditions::default();
        only.add(&format!("{time} >= ?"), filter.since.map(|since| seconds(since) / step * step))
            .add(&format!("{time} < ?"), filter.until.map(|until| seconds(until).next_multiple_of(step)))
            .add("agent = ?", filter.agent.as_ref())
            .add("target = ?", filter.target.as_ref())
            .add("tool = ?", filter.tool.as_ref());
        let sums = format!("CAST({count} AS BIGINT), CAST(SUM(micros) AS BIGINT)");
        let sql = format!("SELECT {time} / {step}, {key}, currency, {sums} FROM {table}{} GROUP BY 1, 2, 3", only.sql);
        (sql, only.values)
    };
    let settled = query("SUM(payments)", &format!("authority_spending WHERE step = {step}"), "start");
    let held = query("COUNT(*)", &format!("authority_payments WHERE {HELD}"), "decided_at");
    let both = store.read(move |tx| Ok([tx.query(&settled.0, settled.1)?, tx.query(&held.0, held.1)?])).await?;

    let mut sums = BTreeMap::<(u64, String, Currency), (u64, [u64; 2])>::new();
    for (side, rows) in both.iter().enumerate() {
        for row in rows {
            let (count, micros) = sums.entry((row.get(0)?, row.get(1)?, row.parsed("currency")?)).or_default();
            (*count, micros[side]) = (*count + row.get::<u64>(3)?, row.get(4)?);
        }
    }
    let rows = sums.into_iter().filter(|(_, (count, _))| *count > 0);
    let rows = rows.map(|((steps, key, currency), (count, both @ [settled_micros, held_micros]))| {
        let [settled, held] = both.map(|micros| Value { currency, micros }.decimal());
        SpendingRow { start: instant(steps * step), key, currency, count, settled, held, settled_micros, held_micros }
    });
    Ok(rows.collect())
}

/// Every denial, and each refusal that a gateway reported of a permitted purchase, in the hours that the period
/// touches. The most frequent come first.
pub async fn refusals(
    store: &Store,
    since: Option<Timestamp>,
    until: Option<Timestamp>,
) -> Result<Vec<RefusalRow>, StoreError> {
    let mut only = Conditions::default();
    only.add("start >= ?", since.map(|since| seconds(since) / 3600 * 3600)).add("start < ?", until.map(seconds));
    let sql = format!(
        "SELECT role, code, CAST(SUM(refusals) AS BIGINT) FROM authority_refusals WHERE TRUE{}
         GROUP BY 1, 2 ORDER BY 3 DESC, 1, 2",
        only.sql
    );
    let read = |row: &Row| Ok(RefusalRow { role: row.get(0)?, code: row.parsed("code")?, count: row.get(2)? });
    store.read(move |tx| tx.query(&sql, only.values)?.iter().map(read).collect()).await
}

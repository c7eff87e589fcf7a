//! The `revenue` report.

use std::collections::BTreeMap;

use bursar_config::{Step, Zone};
use bursar_money::{Address, Currency};
use bursar_paywall::report::{self as sales, RevenueFilter};
use jiff::Timestamp;
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

use crate::decimal::{micros, show_micros};
use crate::file_name::recent_file_stem;
use crate::report::parse_flag;
use crate::{Books, BooksError, Needs, Period, Report};

/// What the paywall took over time, by tool or payer. Without a start, it covers 30 days, or 12 months.
#[derive(Clone, Default, clap::Args, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Revenue {
    /// What to sum by: tool, payer, both with a comma between, or none [default: tool]
    #[arg(long, value_name = "WHAT", value_delimiter = ',', value_parser = parse_flag::<RevenueKey>)]
    #[serde(default, skip_serializing_if = "Vec::is_empty", serialize_with = "join", deserialize_with = "split")]
    pub by: Vec<RevenueKey>,
    /// The length of each row's period: hour, day or month [default: day]
    #[arg(long, value_parser = parse_flag::<Step>)]
    pub step: Option<Step>,
    /// One row for the whole period: for each currency, and for each tool or payer if --by is given
    #[arg(long, conflicts_with = "step")]
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub total: bool,
    /// Only in this period
    #[command(flatten)]
    #[serde(flatten)]
    pub period: Period,
}

/// What revenue is summed by.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum RevenueKey {
    /// The tool or route.
    Tool,
    /// The payer's address.
    Payer,
    /// Only time and currency.
    None,
}

/// What was taken in one step. Sums are decimals in `currency`.
#[derive(Clone, Serialize, Deserialize)]
pub struct RevenueRow {
    /// When the step begins, or the period if there are no steps.
    pub start: Timestamp,
    /// The tool's name, if the sums are by tool.
    pub tool: Option<String>,
    /// What the sums are counted in.
    pub currency: Currency,
    /// How many sales were paid for.
    pub count: u64,
    /// All that was paid.
    pub paid: String,
    /// All that was refunded in this step, also of earlier sales, less the refunds that were withdrawn.
    pub refunded: String,
    /// The difference.
    pub net: String,
    /// The payer, if the sums are by payer.
    pub payer: Option<Address>,
    /// The step by the zone's calendar, such as `2026-03`, `2026-03-31` or `2026-03-31 14:00`.
    pub period: Option<String>,
    /// That zone.
    pub timezone: Zone,
}

impl Report for Revenue {
    const NAME: &'static str = "revenue";
    const NEEDS: Needs = Needs::SALES;
    const HEADINGS: &'static str = "start,tool,currency,count,paid,refunded,net,payer,period,timezone";
    type Row = RevenueRow;

    async fn read(self, books: &Books) -> Result<Vec<RevenueRow>, BooksError> {
        if self.total && self.step.is_some() {
            return Err(BooksError::Invalid("give either `total` or `step`".into()));
        }
        if self.by.contains(&RevenueKey::None) && self.by.len() > 1 {
            return Err(BooksError::Invalid("sum by `tool`, `payer`, both, or `none`".into()));
        }
        let (step, zone) = (self.step.unwrap_or_default(), self.period.zone(books));
        let (since, until) = self.period.or_recent(books, step)?;
        let filter = RevenueFilter {
            since: Some(since),
            until,
            steps: (!self.total).then(|| (step, zone.clone())),
            by_tool: self.by.contains(&RevenueKey::Tool) || self.by.is_empty() && !self.total,
            by_payer: self.by.contains(&RevenueKey::Payer),
            payer: None,
        };
        let format = match step {
            Step::Hour => "%F %R",
            Step::Day => "%F",
            Step::Month => "%Y-%m",
        };
        let row = |sums: sales::Revenue| {
            RevenueRow {
                tool: sums.tool,
                payer: sums.payer,
                period: sums.start.map(|start| zone.local(start).strftime(format).to_string()),
                ..RevenueRow::new(sums.start.unwrap_or(since), &zone, sums.currency)
            }
            .plus(sums.count, sums.micros.into(), sums.refunded_micros.into())
        };
        Ok(sales::revenue(books.sales()?, filter).await?.into_iter().map(row).collect())
    }

    fn file_stem(&self, books: &Books) -> Result<String, BooksError> {
        recent_file_stem(Self::NAME, &self.period, self.step.unwrap_or_default(), books)
    }
}

impl RevenueRow {
    /// The sums of `rows`: one row for each currency.
    pub fn totals(rows: &[Self]) -> Vec<Self> {
        let mut totals = BTreeMap::new();
        for row in rows {
            let total =
                totals.remove(&row.currency).unwrap_or_else(|| Self::new(row.start, &row.timezone, row.currency));
            totals.insert(row.currency, total.plus(row.count, micros(&row.paid), micros(&row.refunded)));
        }
        totals.into_values().collect()
    }

    fn new(start: Timestamp, zone: &Zone, currency: Currency) -> Self {
        let [paid, refunded, net] = [0; 3].map(show_micros);
        let timezone = zone.clone();
        Self { start, tool: None, currency, count: 0, paid, refunded, net, payer: None, period: None, timezone }
    }

    fn plus(self, count: u64, paid_micros: i128, refunded_micros: i128) -> Self {
        let (paid, refunded) = (micros(&self.paid) + paid_micros, micros(&self.refunded) + refunded_micros);
        let [paid, refunded, net] = [paid, refunded, paid - refunded].map(show_micros);
        Self { count: self.count + count, paid, refunded, net, ..self }
    }
}

/// A URL's query has no lists.
fn join<S: Serializer>(keys: &[RevenueKey], serializer: S) -> Result<S::Ok, S::Error> {
    let name = |key: &RevenueKey| match key {
        RevenueKey::Tool => "tool",
        RevenueKey::Payer => "payer",
        RevenueKey::None => "none",
    };
    serializer.serialize_str(&keys.iter().map(name).collect::<Vec<_>>().join(","))
}

fn split<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<RevenueKey>, D::Error> {
    String::deserialize(deserializer)?.split(',').map(|key| parse_flag(key).map_err(de::Error::custom)).collect()
}

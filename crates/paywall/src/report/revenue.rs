//! Revenue by time, tool and payer. It is read from the kept sums, and from claims only where a step cuts one of those.

use std::collections::BTreeMap;
use std::ops::Range;

use bursar_config::{Step, Zone};
use bursar_money::{Address, Currency};
use bursar_store::{Conditions, Row, Store, StoreError, Tx};
use jiff::Timestamp;

use super::{horizon_ms, moment};
use crate::claim::revenue::{DAY_MS, PAID, QUARTER_HOUR_MS, REFUND_ENTRIES, floor};

/// Which revenue to sum, and how finely. The default is all of it, in one row for each currency.
#[derive(Clone, Debug, Default)]
pub struct RevenueFilter {
    /// Only at or after this moment.
    pub since: Option<Timestamp>,
    /// Only before this moment.
    pub until: Option<Timestamp>,
    /// A row for each hour, day or month of this zone.
    pub steps: Option<(Step, Zone)>,
    /// A row for each tool.
    pub by_tool: bool,
    /// A row for each payer.
    pub by_payer: bool,
    /// Only from this payer.
    pub payer: Option<Address>,
}

/// One row of sums. A sale counts when its payment was claimed, and a refund when it was made.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Revenue {
    /// When the step begins, if there are steps. The first and last count only their part of the period.
    pub start: Option<Timestamp>,
    /// The tool, if the sums are by tool.
    pub tool: Option<String>,
    /// The payer, if the sums are by payer.
    pub payer: Option<Address>,
    /// What the sums are counted in.
    pub currency: Currency,
    /// How many sales were paid for. It is 0 in a row that has only refunds.
    pub count: u64,
    /// All that was paid, in millionths.
    pub micros: u64,
    /// All that was refunded, also of earlier sales, less the refunds that were withdrawn.
    pub refunded_micros: i64,
    /// When the first of these sales was, if the sums are by payer.
    pub first_sale: Option<Timestamp>,
    /// When the last was.
    pub last_sale: Option<Timestamp>,
}

/// Why revenue could not be summed.
#[derive(Debug, thiserror::Error)]
pub enum RevenueError {
    /// The period or one of its steps cuts a kept sum whose sales have been deleted.
    #[error("what happened before {horizon} is past retention, and only its sums by {kept} are kept; {advice}")]
    PastRetention {
        /// Sales before this time may have been deleted.
        horizon: Timestamp,
        /// What one kept sum covers.
        kept: &'static str,
        /// What to ask for instead.
        advice: &'static str,
    },
    /// The database failed.
    #[error(transparent)]
    Store(#[from] StoreError),
}

/// The rows that have a sale or a refund, in order of step, tool, payer and currency.
pub async fn revenue(store: &Store, filter: RevenueFilter) -> Result<Vec<Revenue>, RevenueError> {
    let table = if filter.by_payer || filter.payer.is_some() { &BY_PAYER } else { &BY_TOOL };
    let read = move |tx: &mut Tx| {
        let mut sums = Sums { filter: &filter, table, rows: BTreeMap::new(), earliest_cut_ms: i64::MAX };
        sums.read(tx)?;
        let horizon_ms = horizon_ms(tx)?.cast_signed();
        Ok(if sums.earliest_cut_ms < horizon_ms { Err(moment(horizon_ms)?) } else { Ok(sums.rows) })
    };
    let past_retention = |horizon| RevenueError::PastRetention { horizon, kept: table.covers, advice: table.advice };
    let rows = store.read(read).await?.map_err(past_retention)?;
    Ok(rows.into_values().filter(|row| row.count > 0 || row.refunded_micros != 0).collect())
}

/// A table of kept sums.
struct Table {
    name: &'static str,
    row_ms: i64,
    /// The columns for the times of the first and last sale.
    times: &'static str,
    covers: &'static str,
    advice: &'static str,
}

const BY_TOOL: Table = Table {
    name: "paywall_revenue_by_tool",
    row_ms: QUARTER_HOUR_MS,
    times: "MIN(start_ms), MAX(start_ms)",
    covers: "the quarter hour",
    advice: "begin and end the period on a quarter hour",
};

const BY_PAYER: Table = Table {
    name: "paywall_revenue_by_payer",
    row_ms: DAY_MS,
    times: "MIN(first_ms), MAX(last_ms)",
    covers: "payer and day of UTC",
    advice: "ask for whole days or months in the time zone UTC",
};

/// A step's start, a tool, a payer and a currency.
type RowKey = (Option<Timestamp>, Option<String>, Option<Address>, Currency);

/// The rows so far.
struct Sums<'a> {
    filter: &'a RevenueFilter,
    table: &'a Table,
    rows: BTreeMap<RowKey, Revenue>,
    /// The earliest time for which claims were read in place of a kept sum.
    earliest_cut_ms: i64,
}

impl Sums<'_> {
    fn read(&mut self, tx: &mut Tx) -> Result<(), StoreError> {
        let since_ms = self.filter.since.map_or(0, Timestamp::as_millisecond).max(0);
        let period_ms = since_ms..self.filter.until.unwrap_or(Timestamp::MAX).as_millisecond();

        let (mut from_ms, name) = (since_ms, self.table.name);
        let sql = format!("SELECT (SELECT MIN(start_ms) FROM {name}), (SELECT MAX(start_ms) FROM {name})");
        let kept = tx.query_one(&sql, [])?;
        if let Some((first_ms, last_ms)) = Option::<i64>::zip::<i64>(kept.get(0)?, kept.get(1)?) {
            from_ms = from_ms.max(first_ms);
            let end_ms = period_ms.end.min(last_ms + self.table.row_ms);
            while from_ms < end_ms {
                let to_ms = self.step_around(from_ms)?.map_or(end_ms, |step| step.end.as_millisecond().min(end_ms));
                self.read_archived(tx, from_ms..to_ms)?;
                from_ms = to_ms;
            }
        }

        let open = "COUNT(*), CAST(SUM(value_micros) AS BIGINT), CAST(0 AS BIGINT), claimed_at_ms, claimed_at_ms";
        self.add(tx, open, &format!("paywall_open_claims WHERE {PAID}"), "claimed_at_ms", &period_ms, true)?;
        let refunds = "CAST(0 AS BIGINT), CAST(0 AS BIGINT), CAST(SUM(refunded_micros) AS BIGINT), at_ms, at_ms";
        self.add(tx, refunds, &format!("({REFUND_ENTRIES}) AS entries WHERE TRUE"), "at_ms", &period_ms, true)?;
        self.add(tx, refunds, "paywall_revenue_refunds WHERE TRUE", "at_ms", &period_ms, true)
    }

    /// Adds the archived sales of a span that lies within one step.
    fn read_archived(&mut self, tx: &mut Tx, span_ms: Range<i64>) -> Result<(), StoreError> {
        let &Table { name, row_ms, times, .. } = self.table;
        let whole_start = floor(span_ms.start + row_ms - 1, row_ms).min(span_ms.end);
        let whole_end = floor(span_ms.end, row_ms).max(whole_start);
        let sums = format!("CAST(SUM(sales) AS BIGINT), CAST(SUM(paid_micros) AS BIGINT), CAST(0 AS BIGINT), {times}");
        self.add(tx, &sums, &format!("{name} WHERE TRUE"), "start_ms", &(whole_start..whole_end), false)?;

        let sums =
            "COUNT(*), CAST(SUM(value_micros) AS BIGINT), CAST(0 AS BIGINT), MIN(claimed_at_ms), MAX(claimed_at_ms)";
        for edge in [span_ms.start..whole_start, whole_end..span_ms.end].into_iter().filter(|edge| !edge.is_empty()) {
            self.earliest_cut_ms = self.earliest_cut_ms.min(edge.start);
            self.add(tx, sums, &format!("paywall_claims WHERE {PAID}"), "claimed_at_ms", &edge, false)?;
        }
        Ok(())
    }

    /// Adds the rows of `source` whose column `time` is in `span_ms`. `sums` selects the count, what was paid, what was
    /// refunded, and the first and last time. Rows that may be in several steps are grouped by their time too.
    fn add(
        &mut self,
        tx: &mut Tx,
        sums: &str,
        source: &str,
        time: &str,
        span_ms: &Range<i64>,
        has_several_steps: bool,
    ) -> Result<(), StoreError> {
        if span_ms.is_empty() {
            return Ok(());
        }
        let RevenueFilter { by_tool, by_payer, payer, .. } = *self.filter;
        let keys = [(by_payer, "payer"), (by_tool, "tool"), (true, "currency"), (has_several_steps, time)];
        let keys = keys.iter().filter_map(|(is_key, key)| is_key.then_some(*key)).collect::<Vec<_>>().join(", ");
        let mut only = Conditions::default();
        only.add(&format!("{time} >= ?"), Some(span_ms.start))
            .add(&format!("{time} < ?"), Some(span_ms.end))
            .add("payer = ?", payer);
        let sql = format!("SELECT {sums}, {keys} FROM {source}{} GROUP BY {keys}", only.sql);
        tx.query(&sql, only.values)?.iter().try_for_each(|row| self.add_row(row))
    }

    fn add_row(&mut self, row: &Row) -> Result<(), StoreError> {
        let (count, first_ms, last_ms): (u64, i64, i64) = (row.get(0)?, row.get(3)?, row.get(4)?);
        let start = self.step_around(first_ms)?.map(|step| step.start);
        let tool = self.filter.by_tool.then(|| row.get::<String>("tool")).transpose()?;
        let payer = self.filter.by_payer.then(|| row.get("payer")).transpose()?;
        let currency = row.parsed("currency")?;
        let sum = self.rows.entry((start, tool.clone(), payer, currency)).or_insert(Revenue {
            start,
            tool,
            payer,
            currency,
            count: 0,
            micros: 0,
            refunded_micros: 0,
            first_sale: None,
            last_sale: None,
        });
        sum.count += count;
        sum.micros = sum.micros.saturating_add(row.get(1)?);
        sum.refunded_micros = sum.refunded_micros.saturating_add(row.get(2)?);
        if payer.is_some() && count > 0 {
            let first = moment(first_ms)?;
            sum.first_sale = Some(sum.first_sale.map_or(first, |earlier| earlier.min(first)));
            sum.last_sale = sum.last_sale.max(Some(moment(last_ms)?));
        }
        Ok(())
    }

    fn step_around(&self, millis: i64) -> Result<Option<Range<Timestamp>>, StoreError> {
        let time = moment(millis)?;
        Ok(self.filter.steps.as_ref().map(|(step, zone)| zone.step_around(*step, time)))
    }
}

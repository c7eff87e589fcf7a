//! The `revenue` report.

use bursar_money::{Currency, Value};
use bursar_paywall::report as sales;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::horizon::Horizon;
use crate::{Books, BooksError, Needs, Period, Report, Step};

/// What the paywall took over time, by tool. Without a start, it covers 30 days.
#[derive(Clone, Default, clap::Args, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Revenue {
    /// The length of each row's period, in UTC [default: day]
    #[arg(long, value_enum)]
    pub step: Option<Step>,
    /// Only in this period
    #[command(flatten)]
    #[serde(flatten)]
    pub period: Period,
}

/// What one tool took in one step. Sums are decimals in `currency`.
#[derive(Clone, Serialize, Deserialize)]
pub struct RevenueRow {
    /// When the step begins.
    pub start: Timestamp,
    /// The tool's name.
    pub tool: String,
    /// What the sums are counted in.
    pub currency: Currency,
    /// How many sales were paid for.
    pub count: u64,
    /// All that was paid.
    pub paid: String,
    /// The part of it that was marked as refunded.
    pub refunded: String,
}

impl Report for Revenue {
    const NAME: &'static str = "revenue";
    const NEEDS: Needs = Needs::SALES;
    type Row = RevenueRow;

    async fn read(self, books: &Books) -> Result<Vec<RevenueRow>, BooksError> {
        let (since, until) = self.period.or_thirty_days(books.clock.now());
        let step = match self.step.unwrap_or_default() {
            Step::Hour => sales::Step::Hour,
            Step::Day => sales::Step::Day,
        };
        let sums = sales::revenue(books.sales()?, since, until.unwrap_or(Timestamp::MAX), step).await?;
        Horizon::of_sales(books).await?.check_sums(Some(since), until)?;
        Ok(sums.into_iter().map(RevenueRow::from).collect())
    }
}

impl From<sales::Revenue> for RevenueRow {
    fn from(sales::Revenue { start, tool, currency, micros, refunded_micros, count }: sales::Revenue) -> Self {
        let [paid, refunded] = [micros, refunded_micros].map(|micros| Value { currency, micros }.decimal());
        Self { start, tool, currency, count, paid, refunded }
    }
}

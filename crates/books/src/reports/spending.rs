//! The `spending` report.

use bursar_authority::report::{self as ledger, Dimension, SpendingFilter, SpendingRow};
use serde::{Deserialize, Serialize};

use crate::horizon::Horizon;
use crate::{Books, BooksError, Period, Report, Step};

/// What was spent over time. Without a start, it covers 30 days.
#[derive(Clone, Default, clap::Args, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Spending {
    /// What to sum by [default: agent]
    #[arg(long, value_enum)]
    pub by: Option<GroupBy>,
    /// The length of each row's period, in UTC [default: day]
    #[arg(long, value_enum)]
    pub step: Option<Step>,
    /// Only in this period
    #[command(flatten)]
    #[serde(flatten)]
    pub period: Period,
    /// Only this agent's, by the subject of its token
    #[arg(long, value_name = "NAME")]
    pub agent: Option<String>,
    /// Only at this target
    #[arg(long, value_name = "NAME", alias = "vendor")]
    pub target: Option<String>,
    /// Only for this tool
    #[arg(long, value_name = "NAME")]
    pub tool: Option<String>,
}

/// What spending is summed by.
#[derive(Clone, Copy, Default, clap::ValueEnum, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[allow(missing_docs, reason = "clap would show them in --help")]
pub enum GroupBy {
    #[default]
    Agent,
    Vendor,
    Tool,
}

impl Report for Spending {
    const NAME: &'static str = "spending";
    type Row = SpendingRow;

    async fn read(self, books: &Books) -> Result<Vec<SpendingRow>, BooksError> {
        let Self { by, step, period, agent, target, tool } = self;
        let (since, until) = period.or_thirty_days(books.clock.now());
        let step = match step.unwrap_or_default() {
            Step::Hour => ledger::Step::Hour,
            Step::Day => ledger::Step::Day,
        };
        let by = match by.unwrap_or_default() {
            GroupBy::Agent => Dimension::Agent,
            GroupBy::Vendor => Dimension::Vendor,
            GroupBy::Tool => Dimension::Tool,
        };
        let filter = SpendingFilter { since: Some(since), until, step, by, agent, target, tool };
        let rows = ledger::spending(books.ledger()?, filter).await?;
        Horizon::of_ledger(books).await?.check_sums(Some(since), until).map(|()| rows)
    }
}

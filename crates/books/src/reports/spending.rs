//! The `spending` report.

use std::collections::{BTreeMap, BTreeSet};

use bursar_authority::report::{self as ledger, Grouping, SpendingFilter, SpendingRow};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::file_name::recent_file_stem;
use crate::horizon::Horizon;
use crate::report::parse_flag;
use crate::{Books, BooksError, Needs, Period, Report, Step, Zone, buyer};

/// What was spent over time. Without a start, it covers 30 days, or 12 months.
#[derive(Clone, Default, clap::Args, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Spending {
    /// What to sum by: agent, vendor, tool, card, a claim such as jwt.cc, or a budget's name [default: agent]
    #[arg(long, value_name = "WHAT")]
    pub by: Option<Grouping>,
    /// The length of each row's period: hour, day or month [default: day]
    #[arg(long, value_parser = parse_flag::<Step>)]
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

impl Report for Spending {
    const NAME: &'static str = "spending";
    const HEADINGS: &'static str = "start,key,currency,count,settled,held,unallocated,refunded,net";
    type Row = SpendingRow;

    async fn read(self, books: &Books) -> Result<Vec<SpendingRow>, BooksError> {
        let Self { by, step, period, agent, target, tool } = self;
        let (step, zone) = (step.unwrap_or_default(), period.zone(books));
        let (since, until) = period.or_recent(books, step)?;
        let by = buyer::grouping(by.unwrap_or_default(), books);
        let ledger_step = if step == Step::Hour && zone == Zone::UTC { ledger::Step::Hour } else { ledger::Step::Day };
        let filter = SpendingFilter { since: Some(since), until, step: ledger_step, by, agent, target, tool };
        let mut rows = ledger::spending(books.ledger()?, filter.clone()).await?;
        buyer::check_budget(&filter.by, rows.iter().any(|row| !row.unallocated), books)?;
        let mut cuts = Vec::new();
        if step == Step::Month || zone != Zone::UTC {
            let days = rows.iter().map(|row| row.start).collect();
            (rows, cuts) = in_steps(books, &filter, &days, step, &zone).await?;
        }
        let horizon = Horizon::of_ledger(books).await?;
        cuts.into_iter().try_for_each(|cut| horizon.check_payments(Some(cut), None))?;
        horizon.check_payments(Some(since), until).map(|()| rows)
    }

    fn needs(&self, _: bool) -> Needs {
        Needs { policy: buyer::needs_policy(self.by.as_ref()), ..Needs::LEDGER }
    }

    fn file_stem(&self, books: &Books) -> Result<String, BooksError> {
        recent_file_stem(Self::NAME, &self.period, self.step.unwrap_or_default(), books)
    }
}

/// The ledger sums by hours and days of UTC, so any other step is asked for as a period of its own. Only the steps that
/// touch one of `days` have spending. It gives their rows, and the times at which they were cut.
async fn in_steps(
    books: &Books,
    whole: &SpendingFilter,
    days: &BTreeSet<Timestamp>,
    step: Step,
    zone: &Zone,
) -> Result<(Vec<SpendingRow>, Vec<Timestamp>), BooksError> {
    let (mut sums, mut cuts) = (BTreeMap::<_, SpendingRow>::new(), Vec::new());
    let (mut from, end) = (whole.since.unwrap_or(Timestamp::MIN), whole.until.unwrap_or(Timestamp::MAX));
    for day in days.iter().map(|day| Zone::UTC.step_around(Step::Day, *day)) {
        while from.max(day.start) < day.end.min(end) {
            let this = zone.step_around(step, from.max(day.start));
            let (since, until) = (from.max(this.start), this.end.min(end));
            let part = SpendingFilter { since: Some(since), until: Some(until), ..whole.clone() };
            for row in ledger::spending(books.ledger()?, part).await? {
                let line = (this.start, row.unallocated, row.key.clone(), row.currency);
                let sum = sums.entry(line).and_modify(|sum| sum.add(&row));
                sum.or_insert(SpendingRow { start: this.start, ..row });
            }
            cuts.extend([since, until]);
            from = until;
        }
    }
    Ok((sums.into_values().collect(), cuts))
}

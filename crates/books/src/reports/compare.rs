//! The `compare` report.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::ops::Range;

use bursar_authority::report::{self as ledger, Bought, BoughtFilter, Grouping};
use bursar_money::Currency;
use jiff::civil::Date;
use jiff::{Timestamp, ToSpan};
use serde::{Deserialize, Serialize};

use crate::decimal::{micros, show_micros};
use crate::horizon::Horizon;
use crate::variance::Variance;
use crate::{Books, BooksError, Moment, Needs, Period, PeriodName, Report, Step, Zone, buyer, file_stem};

/// What was settled in a period against another, and whether prices or volume made the difference. Without a start, it
/// covers 30 days.
#[derive(Clone, Default, clap::Args, Serialize, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
pub struct Compare {
    /// What to sum by: agent, vendor, tool, card, a claim such as jwt.cc, or a budget's name [default: vendor]
    #[arg(long, value_name = "WHAT")]
    pub by: Option<Grouping>,
    /// This period
    #[command(flatten)]
    #[serde(flatten)]
    pub period: Period,
    /// The period to compare it with, named as for --period [default: the one before, of as many months, days or hours]
    #[arg(long, value_name = "NAME", conflicts_with_all = ["against_since", "against_until", "against_to"])]
    pub against: Option<PeriodName>,
    /// Or where that period begins
    #[arg(long, value_name = "TIME")]
    pub against_since: Option<Moment>,
    /// And the time before which it ends
    #[arg(long, value_name = "TIME")]
    pub against_until: Option<Moment>,
    /// Or its last day
    #[arg(long, value_name = "DATE", conflicts_with = "against_until")]
    pub against_to: Option<Moment>,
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

/// One key in both periods. Sums are decimals in `currency`, and `change` is exactly `price` plus `volume`.
#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Comparison {
    /// What it is summed by, such as the vendor. Empty for what is unallocated.
    pub key: String,
    /// Whether these are the payments that have no key.
    pub unallocated: bool,
    /// What it counts in.
    pub currency: Currency,
    /// How many payments settled in the period that is compared against.
    pub count_before: u64,
    /// How many in the period itself.
    pub count: u64,
    /// What the first cost.
    pub settled_before: String,
    /// What the second cost.
    pub settled: String,
    /// The second less the first.
    pub change: String,
    /// The part that is due to tools costing more or less for each call.
    pub price: String,
    /// The rest, which is the sum of the next four.
    pub volume: String,
    /// Due to more or fewer calls of the tools that were bought in both periods.
    pub volume_calls: String,
    /// Due to a shift among those tools.
    pub volume_mix: String,
    /// Due to tools that were not bought before.
    pub volume_new: String,
    /// Due to tools that are no longer bought.
    pub volume_gone: String,
    /// When the period begins.
    pub since: Timestamp,
    /// When it ends.
    pub until: Timestamp,
    /// When the other begins.
    pub against_since: Timestamp,
    /// When the other ends.
    pub against_until: Timestamp,
}

impl Report for Compare {
    const NAME: &'static str = "compare";
    const HEADINGS: &'static str = "key,unallocated,currency,countBefore,count,settledBefore,settled,change,price,\
        volume,volumeCalls,volumeMix,volumeNew,volumeGone,since,until,againstSince,againstUntil";
    type Row = Comparison;

    async fn read(self, books: &Books) -> Result<Vec<Comparison>, BooksError> {
        let (periods, Self { by, agent, target, tool, .. }) = (self.periods(books)?, self);
        let by = buyer::grouping(by.unwrap_or(Grouping::Vendor), books);
        let filter = BoughtFilter { periods: periods.clone(), by, agent, target, tool };
        let lines = ledger::bought(books.ledger()?, filter.clone()).await?;
        buyer::check_budget(&filter.by, lines.keys().any(|(_, key)| key.is_some()), books)?;
        let horizon = Horizon::of_ledger(books).await?;
        periods.iter().try_for_each(|period| horizon.check_payments(Some(period.start), Some(period.end)))?;

        let row = |((currency, key), tools): (_, BTreeMap<_, [Bought; 2]>)| {
            let sum = |index: usize| {
                let add = |(count, micros), it: &[Bought; 2]| {
                    (count + it[index].count, micros + i128::from(it[index].micros))
                };
                tools.values().fold((0, 0), add)
            };
            Comparison::new(key, currency, [sum(0), sum(1)], Variance::of(tools.values().copied()), &periods)
        };
        let mut rows: Vec<_> = lines.into_iter().map(row).collect();
        rows.sort_by_cached_key(|row| {
            (row.currency, Reverse(micros(&row.change).abs()), Reverse(micros(&row.price).abs()))
        });
        Ok(rows)
    }

    fn needs(&self, _: bool) -> Needs {
        Needs { policy: buyer::needs_policy(self.by.as_ref()), ..Needs::LEDGER }
    }

    fn file_stem(&self, books: &Books) -> Result<String, BooksError> {
        let [_, Range { start, end }] = self.periods(books)?;
        Ok(file_stem(Self::NAME, (Some(start), Some(end)), &self.period.zone(books), books.clock.now()))
    }
}

impl Compare {
    /// The period that is compared against, and then the period itself.
    pub fn periods(&self, books: &Books) -> Result<[Range<Timestamp>; 2], BooksError> {
        let zone = self.period.zone(books);
        let period = closed(&self.period, books)?;
        let against = Period {
            named: self.against.clone(),
            since: self.against_since,
            until: self.against_until,
            to: self.against_to,
            month: None,
            timezone: Some(zone.clone()),
        };
        if !against.is_given() {
            let step = self.period.named.as_ref().and_then(PeriodName::step);
            let step = step.or((!self.period.has_start()).then_some(Step::Day));
            return Ok([start_of_one_before(&period, step, &zone)..period.start, period]);
        }
        if against.named.is_none() && (against.since.is_none() || against.until.or(against.to).is_none()) {
            return Err(BooksError::Invalid("give both the start and the end of the period to compare with".into()));
        }
        Ok([closed(&against, books)?, period])
    }
}

/// A period with no end reaches to the end of today, or of the hour or the month if it counts those.
fn closed(period: &Period, books: &Books) -> Result<Range<Timestamp>, BooksError> {
    let (since, until) = period.or_recent(books, Step::Day)?;
    let step = period.named.as_ref().and_then(PeriodName::step).unwrap_or(Step::Day);
    let until = until.unwrap_or_else(|| period.zone(books).step_around(step, books.clock.now()).end);
    if since <= Timestamp::UNIX_EPOCH || until <= since {
        return Err(BooksError::Invalid("to be compared, a period needs a start, and an end after that".into()));
    }
    Ok(since..until)
}

/// Whole months are set against as many months, and whole days against as many days, however long those are. `step`
/// is what the period's name counts, if it says.
fn start_of_one_before(period: &Range<Timestamp>, step: Option<Step>, zone: &Zone) -> Timestamp {
    let is_in = |unit| {
        let is_whole = [period.start, period.end].iter().all(|time| zone.step_around(unit, *time).start == *time);
        step.map_or(is_whole, |step| step == unit)
    };
    let (first, after) = (zone.day_of(period.start), zone.day_of(period.end));
    let month_number = |day: Date| i32::from(day.year()) * 12 + i32::from(day.month());
    if is_in(Step::Month) {
        zone.start_of(first.saturating_sub((month_number(after) - month_number(first)).months()))
    } else if is_in(Step::Day) {
        zone.start_of(first.saturating_sub(after.duration_since(first)))
    } else {
        period.start.checked_sub(period.end.duration_since(period.start)).unwrap_or(Timestamp::MIN)
    }
}

impl Comparison {
    /// The sums of `rows`, with no key: one for each currency.
    pub fn totals(rows: &[Self]) -> Vec<Self> {
        let total = |rows: &[Self]| {
            let sum = |of: fn(&Self) -> &String| rows.iter().map(|row| micros(of(row))).sum();
            let before = (rows.iter().map(|row| row.count_before).sum(), sum(|row| &row.settled_before));
            let after = (rows.iter().map(|row| row.count).sum(), sum(|row| &row.settled));
            let parts = Variance {
                price: sum(|row| &row.price),
                calls: sum(|row| &row.volume_calls),
                mix: sum(|row| &row.volume_mix),
                new: sum(|row| &row.volume_new),
                gone: sum(|row| &row.volume_gone),
            };
            let Self { currency, since, until, against_since, against_until, .. } = rows[0];
            Self::new(
                Some(String::new()),
                currency,
                [before, after],
                parts,
                &[against_since..against_until, since..until],
            )
        };
        rows.chunk_by(|one, next| one.currency == next.currency).map(total).collect()
    }

    fn new(
        key: Option<String>,
        currency: Currency,
        [(count_before, before), (count, after)]: [(u64, i128); 2],
        parts: Variance,
        [against, period]: &[Range<Timestamp>; 2],
    ) -> Self {
        Self {
            unallocated: key.is_none(),
            key: key.unwrap_or_default(),
            currency,
            count_before,
            count,
            settled_before: show_micros(before),
            settled: show_micros(after),
            change: show_micros(after - before),
            price: show_micros(parts.price),
            volume: show_micros(parts.volume()),
            volume_calls: show_micros(parts.calls),
            volume_mix: show_micros(parts.mix),
            volume_new: show_micros(parts.new),
            volume_gone: show_micros(parts.gone),
            since: period.start,
            until: period.end,
            against_since: against.start,
            against_until: against.end,
        }
    }
}

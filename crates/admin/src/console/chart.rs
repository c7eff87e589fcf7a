//! Money over time: a ranking of whoever it went to or came from, and the stacked columns that show it.
//!
//! Lengths are percentages, so that the drawing fits any screen while its text keeps its size.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::figures::{decimal, micros, plain, share};
use super::period::Period;

/// A row of the `spending` or the `revenue` report.
#[derive(Deserialize)]
pub(super) struct Point {
    start: Timestamp,
    #[serde(alias = "tool")]
    key: String,
    currency: String,
    count: u64,
    #[serde(alias = "paid")]
    settled: String,
    /// Shown beside the sum, and neither added to it nor taken from it.
    #[serde(alias = "held", alias = "refunded")]
    aside: String,
}

/// One currency's money in one period.
#[derive(Serialize)]
pub(super) struct Chart {
    currency: String,
    total: Line,
    /// Largest first, with all that follow the first [`RANKED`] as one more.
    lines: Vec<Line>,
    /// The keys with a colour of their own, and `None` for the rest.
    legend: Vec<Option<String>>,
    /// From zero up.
    scale: Vec<String>,
    columns: Vec<Column>,
}

#[derive(Serialize)]
struct Line {
    /// `None` stands for several.
    key: Option<String>,
    keys: usize,
    colour: usize,
    count: u64,
    settled: String,
    aside: String,
    share: String,
}

#[derive(Serialize)]
struct Column {
    label: String,
    /// 2 if it is labelled on any screen, 1 if only on a wide one.
    prominence: u8,
    sum: String,
    slot: [String; 2],
    bar: [String; 2],
    middle: String,
    pieces: Vec<Piece>,
}

#[derive(Serialize)]
struct Piece {
    colour: usize,
    top: String,
    height: String,
    sum: String,
}

#[derive(Clone, Copy, Default)]
struct Tally {
    count: u64,
    settled: u64,
    aside: u64,
}

const COLOURED: usize = 5;
const RANKED: usize = 50;

/// One for each currency that has any.
pub(super) fn charts(points: &[Point], period: Period) -> Vec<Chart> {
    let mut currencies: BTreeMap<&str, Vec<(u64, &Point)>> = BTreeMap::new();
    for point in points {
        if let Some(index) = period.index_of(point.start) {
            currencies.entry(&point.currency).or_default().push((index, point));
        }
    }
    currencies.into_iter().map(|(currency, points)| chart(currency, &points, period)).collect()
}

fn chart(currency: &str, points: &[(u64, &Point)], period: Period) -> Chart {
    let mut tallies: BTreeMap<&str, Tally> = BTreeMap::new();
    for (_, point) in points {
        let tally = tallies.entry(&point.key).or_default();
        *tally = tally.plus(Tally { count: point.count, settled: micros(&point.settled), aside: micros(&point.aside) });
    }
    let mut ranking: Vec<_> = tallies.into_iter().collect();
    ranking.sort_by_key(|(_, tally)| Reverse((tally.settled, tally.aside)));

    let mut stacks = vec![[0_u64; COLOURED + 1]; period.steps as usize];
    for (index, point) in points {
        let colour = ranking.iter().take(COLOURED).position(|(key, _)| *key == point.key).unwrap_or(COLOURED);
        let piece = &mut stacks[*index as usize][colour];
        *piece = piece.saturating_add(micros(&point.settled));
    }
    let (tick, ticks) = scale(stacks.iter().map(|stack| sum(stack)).max().unwrap_or(0));

    let whole = sum(&ranking.iter().map(|(_, tally)| tally.settled).collect::<Vec<_>>());
    let (named, rest) = ranking.split_at(ranking.len().min(RANKED));
    let groups = named.chunks(1).chain(Some(rest).filter(|rest| !rest.is_empty()));
    let lines: Vec<_> = groups.enumerate().map(|(rank, group)| line(group, rank.min(COLOURED), whole)).collect();
    let is_alone_in_colour = |line: &Line| line.colour < COLOURED || lines.len() == COLOURED + 1;
    Chart {
        currency: currency.to_owned(),
        total: line(&ranking, 0, whole),
        legend: lines
            .iter()
            .take(COLOURED + 1)
            .map(|line| line.key.clone().filter(|_| is_alone_in_colour(line)))
            .collect(),
        lines,
        scale: (0..=ticks).map(|count| plain(&decimal(tick.saturating_mul(count)), currency)).collect(),
        columns: (0..)
            .zip(&stacks)
            .map(|(index, stack)| column(index, stack, tick.saturating_mul(ticks), period, currency))
            .collect(),
    }
}

fn line(group: &[(&str, Tally)], colour: usize, whole: u64) -> Line {
    let Tally { count, settled, aside } = group.iter().fold(Tally::default(), |sum, (_, tally)| sum.plus(*tally));
    let key = if let [(key, _)] = group { Some((*key).to_owned()) } else { None };
    Line {
        key,
        keys: group.len(),
        colour,
        count,
        settled: decimal(settled),
        aside: decimal(aside),
        share: share(settled, whole),
    }
}

fn column(index: u64, stack: &[u64], top: u64, period: Period, currency: &str) -> Column {
    let across = |tenths: u64| share(tenths, period.steps * 10);
    let piece = |colour: usize| Piece {
        colour,
        top: share(top.saturating_sub(sum(&stack[..=colour])), top),
        height: share(stack[colour], top),
        sum: plain(&decimal(stack[colour]), currency),
    };
    // Counted from the newest, so that it always has a label.
    let (age, spacing) = (period.steps - 1 - index, period.steps.div_ceil(8));
    Column {
        label: period.label(index),
        prominence: u8::from(age.is_multiple_of(spacing)) + u8::from(age.is_multiple_of(spacing * 2)),
        sum: plain(&decimal(sum(stack)), currency),
        slot: [across(index * 10), across(10)],
        bar: [across(index * 10 + 2), across(6)],
        middle: across(index * 10 + 5),
        pieces: (0..stack.len()).filter(|colour| stack[*colour] > 0).map(piece).collect(),
    }
}

/// A round step, and how many of them reach `highest`: at most five.
fn scale(highest: u64) -> (u64, u64) {
    let round = (0..=18).flat_map(|power| [1, 2, 5].map(|first| first * 10_u64.pow(power)));
    let highest = if highest == 0 { 1_000_000 } else { highest };
    let tick = round.into_iter().find(|tick| highest.div_ceil(*tick) <= 5).unwrap_or(highest);
    (tick, highest.div_ceil(tick))
}

fn sum(micros: &[u64]) -> u64 {
    micros.iter().fold(0, |sum, more| sum.saturating_add(*more))
}

impl Tally {
    fn plus(self, other: Self) -> Self {
        Self {
            count: self.count + other.count,
            settled: self.settled.saturating_add(other.settled),
            aside: self.aside.saturating_add(other.aside),
        }
    }
}

//! The ranges of time that a chart can cover, in whole hours, days or months of a time zone.

use bursar_books::{BooksError, Period, Step, Zone};
use jiff::{SignedDuration, Timestamp};

/// The last so many hours, days or months, the present one included.
#[derive(Clone)]
pub(super) struct TimeRange {
    pub(super) name: &'static str,
    pub(super) steps: u64,
    pub(super) zone: Zone,
    step: Step,
    /// When each step begins, oldest first.
    starts: Vec<Timestamp>,
}

impl TimeRange {
    /// An empty name means thirty days.
    pub(super) fn named(name: &str, zone: Zone, now: Timestamp) -> Result<Self, BooksError> {
        let (name, steps, step) = match name {
            "24h" => ("24h", 24, Step::Hour),
            "7d" => ("7d", 7, Step::Day),
            "30d" | "" => ("30d", 30, Step::Day),
            "90d" => ("90d", 90, Step::Day),
            "12m" => ("12m", 12, Step::Month),
            _ => return Err(BooksError::Invalid("the periods are 24h, 7d, 30d, 90d and 12m".into())),
        };
        let start_of = |time| zone.step_around(step, time).start;
        let earlier = |start: &Timestamp| start.checked_sub(SignedDuration::from_secs(1)).ok().map(start_of);
        let mut starts: Vec<_> = std::iter::successors(Some(start_of(now)), earlier).take(steps).collect();
        starts.reverse();
        Ok(Self { name, steps: starts.len() as u64, zone, step, starts })
    }

    pub(super) fn start(&self) -> Timestamp {
        self.starts[0]
    }

    /// The range as a report's filter.
    pub(super) fn period(&self) -> Period {
        Period { timezone: Some(self.zone.clone()), ..Period::since(self.start()) }
    }

    pub(super) fn step(&self) -> Step {
        self.step
    }

    /// The step that begins at `start`.
    pub(super) fn index_of(&self, start: Timestamp) -> Option<u64> {
        self.starts.binary_search(&start).ok().map(|index| index as u64)
    }

    pub(super) fn label(&self, index: u64) -> String {
        let format = match self.step {
            Step::Hour => "%R",
            Step::Day => "%-d %b",
            Step::Month => "%b %Y",
        };
        self.zone.local(self.starts[index as usize]).strftime(format).to_string()
    }
}

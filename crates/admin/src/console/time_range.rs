//! The ranges of time that a chart can cover, in whole hours or days of UTC.

use bursar_books::{BooksError, Period, Step};
use jiff::Timestamp;

/// The last so many hours or days, the present one included.
#[derive(Clone, Copy)]
pub(super) struct TimeRange {
    pub(super) name: &'static str,
    pub(super) steps: u64,
    step_seconds: i64,
    first_second: i64,
}

const HOUR: i64 = 3_600;
const DAY: i64 = 86_400;

impl TimeRange {
    /// An empty name means thirty days.
    pub(super) fn named(name: &str, now: Timestamp) -> Result<Self, BooksError> {
        let (name, steps, step_seconds) = match name {
            "24h" => ("24h", 24, HOUR),
            "7d" => ("7d", 7, DAY),
            "30d" | "" => ("30d", 30, DAY),
            "90d" => ("90d", 90, DAY),
            _ => return Err(BooksError::Invalid("the periods are 24h, 7d, 30d and 90d".into())),
        };
        let first_second = (now.as_second().div_euclid(step_seconds) + 1 - steps) * step_seconds;
        Ok(Self { name, steps: steps.unsigned_abs(), step_seconds, first_second })
    }

    pub(super) fn start(self) -> Timestamp {
        self.start_of(0)
    }

    /// The range as a report's filter.
    pub(super) fn period(self) -> Period {
        Period::since(self.start())
    }

    pub(super) fn step(self) -> Step {
        if self.step_seconds == HOUR { Step::Hour } else { Step::Day }
    }

    /// The step that holds `time`.
    pub(super) fn index_of(self, time: Timestamp) -> Option<u64> {
        let index = (time.as_second() - self.first_second).div_euclid(self.step_seconds);
        u64::try_from(index).ok().filter(|index| *index < self.steps)
    }

    pub(super) fn label(self, index: u64) -> String {
        self.start_of(index).strftime(if self.step_seconds == HOUR { "%H:00" } else { "%-d %b" }).to_string()
    }

    fn start_of(self, index: u64) -> Timestamp {
        Timestamp::from_second(self.first_second + index.cast_signed() * self.step_seconds).unwrap_or_default()
    }
}

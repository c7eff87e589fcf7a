//! The stretch of time that a budget's total covers.

use std::fmt;
use std::time::Duration;

use jiff::civil::Date;
use jiff::tz::TimeZone;
use jiff::{SignedDuration, Timestamp, ToSpan};

/// Which reservations count towards a total, by the time at which they were made.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Window {
    /// Those of one hour, day, week or month.
    Calendar {
        /// Inclusive.
        start: Timestamp,
        /// Exclusive: when the total starts again from zero.
        end: Timestamp,
    },
    /// All of them, for ever.
    Total,
    /// Those that are younger than this.
    Rolling(Duration),
}

#[derive(Clone, Debug)]
pub(crate) enum Schedule {
    Calendar(Unit, TimeZone),
    Total,
    Rolling(Duration),
}

#[derive(Clone, Copy, Debug, strum::Display)]
#[strum(serialize_all = "lowercase")]
pub(crate) enum Unit {
    Hour,
    Day,
    Week,
    Month,
}

impl Schedule {
    pub fn window_at(&self, now: Timestamp) -> Window {
        match self {
            // This fails only at the ends of representable time, where the strictest window is the safe one.
            Self::Calendar(unit, zone) => unit.window_at(now, zone).unwrap_or(Window::Total),
            Self::Total => Window::Total,
            Self::Rolling(length) => Window::Rolling(*length),
        }
    }
}

impl fmt::Display for Schedule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Calendar(unit, zone) => write!(f, "{unit} ({})", zone.iana_name().unwrap_or("UTC")),
            Self::Total => f.write_str("total"),
            Self::Rolling(length) => write!(f, "rolling {}", bursar_config::Span(*length)),
        }
    }
}

impl Unit {
    fn window_at(self, now: Timestamp, zone: &TimeZone) -> Result<Window, jiff::Error> {
        let local = zone.to_datetime(now);
        let today = local.date();
        let (first_day, length) = match self {
            // Counted back from `now`, because a local hour occurs twice when summer time ends.
            Self::Hour => {
                let past = SignedDuration::new(i64::from(local.minute()) * 60, 0)
                    + SignedDuration::new(local.second().into(), local.subsec_nanosecond());
                let start = now.checked_sub(past)?;
                return Ok(Window::Calendar { start, end: start.checked_add(1.hour())? });
            }
            Self::Day => (today, 1.day()),
            Self::Week => (today.checked_sub(today.weekday().to_monday_zero_offset().days())?, 1.week()),
            Self::Month => (today.first_of_month(), 1.month()),
        };
        let midnight = |day: Date| zone.to_timestamp(day.into());
        Ok(Window::Calendar { start: midnight(first_day)?, end: midnight(first_day.checked_add(length)?)? })
    }
}

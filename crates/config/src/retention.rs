//! How long a role keeps its history.

use std::fmt;
use std::time::Duration;

use jiff::Timestamp;
use jiff::tz::TimeZone;
use schemars::JsonSchema;
use serde::Deserialize;

use crate::Span;

const DAY_SECONDS: u64 = 86_400;

/// How long history is kept, such as `400d`. At least `35d`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(try_from = "Span")]
pub struct Retention(Span);

impl Retention {
    /// Longer than a calendar month in any time zone, with days to spare for clocks and for finality.
    pub const LEAST: Self = Self(Span::from_secs(35 * DAY_SECONDS));

    /// The least, in whole days, that keeps all of a window of this length with a day to spare.
    pub fn covering(window: Duration) -> Self {
        Self(Span::from_secs((window.as_secs().div_ceil(DAY_SECONDS) + 1) * DAY_SECONDS).max(Self::LEAST.0))
    }

    /// Its whole seconds.
    pub const fn as_secs(self) -> u64 {
        self.0.as_secs()
    }

    /// The Unix second before which history may be deleted at `now`. It begins a month in UTC, so that a month is
    /// either whole or gone.
    pub fn horizon(self, now: u64) -> u64 {
        let month_start = || {
            let oldest = Timestamp::from_second(now.checked_sub(self.as_secs())?.try_into().ok()?).ok()?;
            let start = TimeZone::UTC.to_timestamp(TimeZone::UTC.to_datetime(oldest).date().first_of_month().into());
            start.ok()?.as_second().try_into().ok()
        };
        month_start().unwrap_or(0)
    }
}

impl TryFrom<Span> for Retention {
    type Error = String;

    fn try_from(span: Span) -> Result<Self, String> {
        if span < Self::LEAST.0 {
            return Err(format!("this must be at least {}, so that a whole month is always on record", Self::LEAST));
        }
        Ok(Self(span))
    }
}

impl fmt::Display for Retention {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}d", self.as_secs() / DAY_SECONDS)
    }
}

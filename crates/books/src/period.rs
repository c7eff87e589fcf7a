//! The times that filters take.

use std::str::FromStr;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

/// A span of time. Either end may be open.
#[derive(Clone, Copy, Default, clap::Args, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Period {
    /// Only from this time on: a date in UTC, or RFC 3339
    #[arg(long, value_name = "TIME")]
    pub since: Option<Moment>,
    /// Only before this time
    #[arg(long, value_name = "TIME")]
    pub until: Option<Moment>,
}

/// A time. A date stands for its first moment in UTC.
#[derive(Clone, Copy, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct Moment(pub Timestamp);

/// How much time one row of sums covers.
#[derive(Clone, Copy, Default, PartialEq, Eq, clap::ValueEnum, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[allow(missing_docs, reason = "clap would show them in --help")]
pub enum Step {
    Hour,
    #[default]
    Day,
}

impl Period {
    /// From `start` on, with no end.
    pub fn since(start: Timestamp) -> Self {
        Self { since: Some(Moment(start)), until: None }
    }

    /// Its start, which is included, and its end, which is not.
    pub fn bounds(self) -> (Option<Timestamp>, Option<Timestamp>) {
        (self.since.map(|moment| moment.0), self.until.map(|moment| moment.0))
    }

    /// Its bounds, with a missing start set 30 days back. That start is at midnight, so that the first day is whole.
    pub(crate) fn or_thirty_days(self, now: Timestamp) -> (Timestamp, Option<Timestamp>) {
        let (since, until) = self.bounds();
        let first_day = (until.map_or(now.as_second(), |until| until.as_second() - 1)).div_euclid(86_400) - 29;
        (since.unwrap_or(Timestamp::from_second(first_day * 86_400).unwrap_or(Timestamp::MIN)), until)
    }
}

impl FromStr for Moment {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let time = text.parse().or_else(|_| format!("{text}T00:00:00Z").parse());
        time.map(Self).map_err(|_| "write a date such as 2026-03-01, or a time such as 2026-03-01T09:00:00Z")
    }
}

impl TryFrom<String> for Moment {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        text.parse()
    }
}

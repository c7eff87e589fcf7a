//! Lengths of time, sizes and rates, each written with its unit.

use std::{fmt, num::NonZeroU32, str::FromStr, time::Duration};

use schemars::JsonSchema;
use serde::Deserialize;

/// A length of time, such as `30s`, `5m` or `30d`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Deserialize, JsonSchema)]
#[serde(try_from = "String")]
pub struct Span(pub Duration);

/// A number of bytes, such as `16 KiB` or `4 MiB`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize, JsonSchema)]
#[serde(try_from = "String")]
pub struct ByteSize(pub usize);

/// A number of events in a length of time, such as `60/1m` or `1000/hour`. They may all come at once.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Deserialize, JsonSchema)]
#[serde(try_from = "String")]
pub struct Rate {
    /// How many.
    pub count: NonZeroU32,
    /// In how long.
    pub period: Span,
}

impl Span {
    /// A number of seconds.
    pub const fn from_secs(seconds: u64) -> Self {
        Self(Duration::from_secs(seconds))
    }

    /// Its whole seconds.
    pub const fn as_secs(self) -> u64 {
        self.0.as_secs()
    }
}

impl FromStr for Span {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        // Short enough that adding it to any clock cannot overflow.
        const MAX: Duration = Duration::from_secs(100 * 366 * 86_400);
        // The library reads `5M` as five months, which nobody who wrote it for a payment's validity meant.
        if text.split(|letter: char| !letter.is_alphabetic()).any(|unit| unit == "M") {
            return Err(format!("`{text}` could be minutes or months; write `m` for minutes, or count in days"));
        }
        match humantime::parse_duration(text.trim()) {
            Ok(duration) if duration <= MAX => Ok(Self(duration)),
            Ok(_) => Err(format!("`{text}` is longer than a hundred years")),
            Err(_) => Err(format!("`{text}` is not a length of time; write it with a unit, like 30s, 5m, 24h or 30d")),
        }
    }
}

impl TryFrom<String> for Span {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

impl From<Span> for Duration {
    fn from(span: Span) -> Self {
        span.0
    }
}

impl fmt::Display for Span {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        humantime::format_duration(self.0).fmt(f)
    }
}

impl ByteSize {
    /// A number of KiB.
    pub const fn kib(count: usize) -> Self {
        Self(count << 10)
    }

    /// A number of MiB.
    pub const fn mib(count: usize) -> Self {
        Self(count << 20)
    }
}

impl TryFrom<String> for ByteSize {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let (count, unit) = text.split_at(text.find(char::is_alphabetic).unwrap_or(text.len()));
        let unit: Option<usize> = match unit.to_lowercase().as_str() {
            "" | "b" | "bytes" => Some(1),
            "kb" | "kib" => Some(1 << 10),
            "mb" | "mib" => Some(1 << 20),
            "gb" | "gib" => Some(1 << 30),
            _ => None,
        };
        unit.and_then(|unit| unit.checked_mul(count.trim().parse().ok()?))
            .map(Self)
            .ok_or_else(|| format!("`{text}` is not a size; write a whole number and a unit, like 16 KiB or 4 MiB"))
    }
}

impl fmt::Display for ByteSize {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0 {
            bytes if bytes > 0 && bytes.is_multiple_of(1 << 30) => write!(f, "{} GiB", bytes >> 30),
            bytes if bytes > 0 && bytes.is_multiple_of(1 << 20) => write!(f, "{} MiB", bytes >> 20),
            bytes if bytes > 0 && bytes.is_multiple_of(1 << 10) => write!(f, "{} KiB", bytes >> 10),
            bytes => write!(f, "{bytes} bytes"),
        }
    }
}

impl Rate {
    /// `count` events in `seconds`.
    pub const fn new(count: u32, seconds: u64) -> Self {
        Self { count: NonZeroU32::new(count).expect("a rate allows something"), period: Span::from_secs(seconds) }
    }

    /// The time in which one event is earned back.
    pub fn interval(self) -> Duration {
        self.period.0 / self.count.get()
    }
}

impl TryFrom<String> for Rate {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let rate = text.split_once('/').and_then(|(count, period)| {
            let period = period.trim();
            let one = if period.starts_with(char::is_alphabetic) { "1" } else { "" };
            Some(Self { count: count.trim().parse().ok()?, period: format!("{one}{period}").parse().ok()? })
        });
        rate.filter(|rate| !rate.period.0.is_zero()).ok_or_else(|| {
            format!("`{text}` is not a rate; write a count above zero and a time, like 60/1m or 1000/hour")
        })
    }
}

impl fmt::Display for Rate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.count, self.period)
    }
}

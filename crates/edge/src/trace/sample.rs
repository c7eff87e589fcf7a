//! Which traces are exported.

use std::borrow::Cow;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::Deserialize;

use super::TraceId;

/// A share of all traces, written `0.05` or `5%`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(try_from = "String")]
pub struct Sample {
    millionths: u128,
}

impl Sample {
    /// Every trace.
    pub const ALL: Self = Self { millionths: MILLION };

    /// The id alone decides, so that separate processes keep the same traces. It reads the last 56 bits, which W3C
    /// Trace Context sets aside for randomness.
    pub(super) fn takes(self, trace: TraceId) -> bool {
        const RANGE: u128 = 1 << 56;
        u128::from_be_bytes(trace.0) % RANGE * MILLION >= RANGE * (MILLION - self.millionths)
    }
}

const MILLION: u128 = 1_000_000;

impl TryFrom<String> for Sample {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        let (number, places) = text.strip_suffix('%').map_or((&*text, 6), |percent| (percent, 4));
        let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
        let digits = format!("{whole}{fraction:0<places$}");
        let is_decimal = !whole.is_empty() && fraction.len() <= places && digits.bytes().all(|it| it.is_ascii_digit());
        let millionths = digits.parse::<u128>().ok().filter(|millionths| is_decimal && *millionths <= MILLION);
        millionths.map(|millionths| Self { millionths }).ok_or(EXPECTED)
    }
}

const EXPECTED: &str = "expected a share from 0 to 1, such as 0.05 or 5%, in steps no finer than a millionth";

impl JsonSchema for Sample {
    fn schema_name() -> Cow<'static, str> {
        "Sample".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({
            "description": "A share of all traces, such as 0.05 or 5%.",
            "anyOf": [{ "type": "number", "minimum": 0, "maximum": 1 }, { "type": "string" }],
        })
    }
}

//! Which traces are exported.

use std::borrow::Cow;

use opentelemetry::TraceId;
use opentelemetry::trace::SpanKind;
use opentelemetry_sdk::trace::{Sampler, SamplingDecision, ShouldSample};
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::Deserialize;

/// A share of all traces, from 0 to 1.
#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(try_from = "String")]
pub struct Sample(f64);

impl Sample {
    pub(super) const ALL: Self = Self(1.0);

    /// The id alone decides, so that separate processes keep the same traces.
    pub(super) fn includes(self, trace: TraceId) -> bool {
        let verdict = Sampler::TraceIdRatioBased(self.0).should_sample(None, trace, "", &SpanKind::Server, &[], &[]);
        verdict.decision == SamplingDecision::RecordAndSample
    }
}

impl TryFrom<String> for Sample {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        let share = text.parse().ok().filter(|share| (0.0..=1.0).contains(share));
        share.map(Self).ok_or("expected a share from 0 to 1, such as 0.05")
    }
}

impl JsonSchema for Sample {
    fn schema_name() -> Cow<'static, str> {
        "Sample".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({ "description": "A share of all traces, such as 0.05.", "type": "number", "minimum": 0, "maximum": 1 })
    }
}

//! Spans in OTLP's JSON encoding.

use std::collections::BTreeMap;

use bytes::Bytes;
use serde_json::{Value, json};

use super::span::{Attribute, Ended};

/// An `ExportTraceServiceRequest`. Each role is a service of its own, whether or not it shares a process.
pub(super) fn request(spans: &[Ended]) -> Bytes {
    let mut by_role = BTreeMap::<_, Vec<_>>::new();
    for ended in spans {
        by_role.entry(ended.role).or_default().push(span(ended));
    }
    let service = |(role, spans): (&str, Vec<Value>)| {
        let attributes = [
            attribute("service.name", &Attribute::Text(format!("bursar-{role}"))),
            attribute("service.version", &Attribute::Text(env!("CARGO_PKG_VERSION").into())),
        ];
        json!({ "resource": { "attributes": attributes }, "scopeSpans": [{ "scope": { "name": "bursar" }, "spans": spans }] })
    };
    json!({ "resourceSpans": by_role.into_iter().map(service).collect::<Vec<_>>() }).to_string().into()
}

/// How many spans a collector says that it left out of an export that it otherwise took.
pub(super) fn rejected(answer: &[u8]) -> u64 {
    let answer: Value = serde_json::from_slice(answer).unwrap_or_default();
    let count = &answer["partialSuccess"]["rejectedSpans"];
    count.as_u64().or_else(|| count.as_str()?.parse().ok()).unwrap_or(0)
}

fn span(span: &Ended) -> Value {
    const UNSET: u8 = 0;
    const ERROR: u8 = 2;
    json!({
        "traceId": span.trace.to_string(),
        "spanId": span.id.to_string(),
        "parentSpanId": span.parent.map(|parent| parent.to_string()).unwrap_or_default(),
        "name": span.details.name,
        "kind": span.kind as u8,
        "startTimeUnixNano": span.unix_nanos[0].to_string(),
        "endTimeUnixNano": span.unix_nanos[1].to_string(),
        "attributes": span.details.attributes.iter().map(|(key, value)| attribute(key, value)).collect::<Vec<_>>(),
        "status": { "code": if span.details.has_failed { ERROR } else { UNSET } },
    })
}

fn attribute(key: &str, value: &Attribute) -> Value {
    match value {
        Attribute::Text(text) => json!({ "key": key, "value": { "stringValue": text } }),
        Attribute::Number(number) => json!({ "key": key, "value": { "intValue": number.to_string() } }),
    }
}

//! W3C Trace Context. A caller's text is parsed into numbers or ignored, so none of it reaches a log or a span.

use std::collections::HashMap;

use http::HeaderMap;
use opentelemetry::propagation::TextMapPropagator;
use opentelemetry::trace::{SpanContext, TraceContextExt, TraceState};
use opentelemetry::{Context, SpanId, TraceFlags, TraceId};
use opentelemetry_sdk::propagation::TraceContextPropagator;

pub(super) const TRACEPARENT: &str = "traceparent";

/// Today's version takes 55 bytes. A later one may add fields.
const TRACEPARENT_BYTES: usize = 256;

/// What a `traceparent` says.
#[derive(Clone, Copy)]
pub(super) struct Parent {
    pub(super) trace: TraceId,
    pub(super) span: SpanId,
    pub(super) flags: TraceFlags,
}

impl Parent {
    pub(super) fn parse(text: &str) -> Option<Self> {
        let carrier = (text.len() <= TRACEPARENT_BYTES).then(|| HashMap::from([(TRACEPARENT.into(), text.into())]))?;
        let context = TraceContextPropagator::new().extract_with_context(&Context::new(), &carrier);
        let span = context.span();
        let read = span.span_context();
        read.is_valid().then(|| Self { trace: read.trace_id(), span: read.span_id(), flags: read.trace_flags() })
    }

    /// `None` also if there are two `traceparent` headers.
    pub(super) fn from_headers(headers: &HeaderMap) -> Option<Self> {
        let mut sent = headers.get_all(TRACEPARENT).iter();
        Self::parse(sent.next().filter(|_| sent.next().is_none())?.to_str().ok()?)
    }

    pub(super) fn text(self) -> String {
        let (context, mut carrier) = (Context::new().with_remote_span_context(self.into()), HashMap::new());
        TraceContextPropagator::new().inject_context(&context, &mut carrier);
        carrier.remove(TRACEPARENT).unwrap_or_default()
    }
}

impl From<Parent> for SpanContext {
    fn from(Parent { trace, span, flags }: Parent) -> Self {
        Self::new(trace, span, flags, false, TraceState::NONE)
    }
}

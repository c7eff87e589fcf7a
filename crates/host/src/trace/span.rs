//! One request's place in a trace, and the spans that it makes.
//!
//! The SDK's own spans fix their parent when they start, and a request's may be named later, in its body's `_meta`.

use std::sync::Arc;
use std::time::SystemTime;

use opentelemetry::trace::{SpanKind, Status};
use opentelemetry::{InstrumentationScope, KeyValue, SpanId, TraceFlags, Value};
use opentelemetry_sdk::trace::SpanData;
use parking_lot::Mutex;
use tokio::time::Instant;

use super::context::Parent;
use super::export::Exporter;
use crate::Entropy;

/// What a task knows of the request that it works for.
#[derive(Clone)]
pub(super) struct Scope {
    pub(super) place: Arc<Mutex<Place>>,
    /// `None` while traces are off.
    pub(super) span: Option<Arc<Span>>,
}

/// It can change once, when the body turns out to name a parent in `_meta`.
#[derive(Clone, Copy)]
pub(super) struct Place {
    pub(super) parent: Parent,
    /// Whether a caller sent `parent`. Otherwise the trace starts here, and `parent.span` names nothing.
    pub(super) is_inherited: bool,
}

/// It ends with the last task that holds it, so a request's span covers the work that outlives its answer.
pub(super) struct Span {
    pub(super) role: &'static str,
    pub(super) exporter: Arc<Exporter>,
    pub(super) details: Mutex<Details>,
    pub(super) kind: SpanKind,
    id: SpanId,
    /// `None` for the span of the request itself.
    parent: Option<SpanId>,
    place: Arc<Mutex<Place>>,
    started: (SystemTime, Instant),
}

#[derive(Default)]
pub(super) struct Details {
    pub(super) name: String,
    pub(super) has_failed: bool,
    attributes: Vec<KeyValue>,
}

impl Scope {
    /// The current span, if this trace is one of those that are exported.
    pub(super) fn recording(&self) -> Option<&Arc<Span>> {
        self.span.as_ref().filter(|span| span.exporter.sample.takes(self.place.lock().parent.trace))
    }

    /// What to send onward. A span that is not exported is never named, so the next service joins the caller's.
    pub(super) fn onward(&self) -> Parent {
        let parent = self.place.lock().parent;
        self.recording().map_or(parent, |span| span.under(parent))
    }

    /// The scope of a new span under the current one.
    pub(super) fn open(&self, exporter: &Arc<Exporter>, role: &'static str, kind: SpanKind, name: &str) -> Self {
        let attributes = vec![KeyValue::new("bursar.role", role)];
        let span = Span {
            id: new_span_id(&exporter.entropy),
            role,
            exporter: exporter.clone(),
            details: Mutex::new(Details { name: name.to_owned(), has_failed: false, attributes }),
            kind,
            parent: self.span.as_ref().map(|parent| parent.id),
            place: self.place.clone(),
            started: (SystemTime::UNIX_EPOCH + exporter.clock.now().as_duration().unsigned_abs(), Instant::now()),
        };
        Self { place: self.place.clone(), span: Some(Arc::new(span)) }
    }
}

impl Details {
    pub(super) fn set(&mut self, key: &'static str, value: impl Into<Value>) {
        self.attributes.retain(|other| other.key.as_str() != key);
        self.attributes.push(KeyValue::new(key, value));
    }
}

impl Span {
    fn under(&self, caller: Parent) -> Parent {
        Parent { trace: caller.trace, span: self.id, flags: TraceFlags::SAMPLED }
    }
}

impl Drop for Span {
    fn drop(&mut self) {
        let Place { parent: caller, is_inherited } = *self.place.lock();
        if !self.exporter.sample.takes(caller.trace) {
            return;
        }
        let Details { name, has_failed, attributes } = std::mem::take(self.details.get_mut());
        self.exporter.enqueue(SpanData {
            span_context: self.under(caller).into(),
            parent_span_id: self.parent.or(is_inherited.then_some(caller.span)).unwrap_or(SpanId::INVALID),
            parent_span_is_remote: is_inherited && self.parent.is_none(),
            span_kind: self.kind.clone(),
            name: name.into(),
            start_time: self.started.0,
            end_time: self.started.0 + self.started.1.elapsed(),
            attributes,
            dropped_attributes_count: 0,
            events: Default::default(),
            links: Default::default(),
            status: if has_failed { Status::error("") } else { Status::Unset },
            instrumentation_scope: InstrumentationScope::builder("bursar").build(),
        });
    }
}

pub(super) fn new_span_id(entropy: &Entropy) -> SpanId {
    u64::from_be_bytes(entropy.bytes()).max(1).into()
}

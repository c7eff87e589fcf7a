//! One request's place in a trace, and the spans that it makes.
//!
//! The SDK's span type is not used: it fixes the parent at the start, but a request may name one later, in `_meta`.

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
    pub(super) context: Arc<Mutex<TraceContext>>,
    /// `None` while traces are off.
    pub(super) span: Option<Arc<Span>>,
}

/// The request's trace and parent. They can change once, if the body names a parent in `_meta`.
#[derive(Clone, Copy)]
pub(super) struct TraceContext {
    pub(super) parent: Parent,
    /// Whether a caller sent `parent`. Otherwise the trace starts here, and `parent.span` names nothing.
    pub(super) is_inherited: bool,
}

/// It ends with the last task that holds it, so a request's span covers the work that outlives its answer.
pub(super) struct Span {
    pub(super) role: &'static str,
    pub(super) exporter: Arc<Exporter>,
    pub(super) details: Mutex<SpanDetails>,
    pub(super) kind: SpanKind,
    id: SpanId,
    /// `None` for the span of the request itself.
    parent: Option<SpanId>,
    context: Arc<Mutex<TraceContext>>,
    started: (SystemTime, Instant),
}

#[derive(Default)]
pub(super) struct SpanDetails {
    pub(super) name: String,
    pub(super) has_failed: bool,
    attributes: Vec<KeyValue>,
}

impl Scope {
    /// The current span, if this trace is one of those that are exported.
    pub(super) fn recording(&self) -> Option<&Arc<Span>> {
        self.span.as_ref().filter(|span| span.exporter.sample.includes(self.context.lock().parent.trace))
    }

    /// The parent for an outgoing request. If the current span is not exported, it is the caller's span.
    pub(super) fn outgoing(&self) -> Parent {
        let parent = self.context.lock().parent;
        self.recording().map_or(parent, |span| span.as_parent(parent))
    }

    /// The scope of a new span under the current one.
    pub(super) fn open(&self, exporter: &Arc<Exporter>, role: &'static str, kind: SpanKind, name: &str) -> Self {
        let attributes = vec![KeyValue::new("bursar.role", role)];
        let span = Span {
            id: new_span_id(&exporter.entropy),
            role,
            exporter: exporter.clone(),
            details: Mutex::new(SpanDetails { name: name.to_owned(), has_failed: false, attributes }),
            kind,
            parent: self.span.as_ref().map(|parent| parent.id),
            context: self.context.clone(),
            started: (SystemTime::UNIX_EPOCH + exporter.clock.now().as_duration().unsigned_abs(), Instant::now()),
        };
        Self { context: self.context.clone(), span: Some(Arc::new(span)) }
    }
}

impl SpanDetails {
    pub(super) fn set(&mut self, key: &'static str, value: impl Into<Value>) {
        self.attributes.retain(|other| other.key.as_str() != key);
        self.attributes.push(KeyValue::new(key, value));
    }
}

impl Span {
    fn as_parent(&self, caller: Parent) -> Parent {
        Parent { trace: caller.trace, span: self.id, flags: TraceFlags::SAMPLED }
    }
}

impl Drop for Span {
    fn drop(&mut self) {
        let TraceContext { parent: caller, is_inherited } = *self.context.lock();
        if !self.exporter.sample.includes(caller.trace) {
            return;
        }
        let SpanDetails { name, has_failed, attributes } = std::mem::take(self.details.get_mut());
        self.exporter.enqueue(SpanData {
            span_context: self.as_parent(caller).into(),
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

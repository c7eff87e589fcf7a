//! One request's place in a trace, and the spans that it makes.

use std::sync::Arc;

use jiff::Timestamp;
use parking_lot::Mutex;
use tokio::time::Instant;

use super::context::{Parent, SpanId, TraceId};
use super::export::Exporter;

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
    pub(super) id: SpanId,
    pub(super) role: &'static str,
    pub(super) exporter: Arc<Exporter>,
    pub(super) details: Mutex<Details>,
    pub(super) kind: Kind,
    /// `None` for the span of the request itself.
    parent: Option<SpanId>,
    place: Arc<Mutex<Place>>,
    started: (Timestamp, Instant),
}

#[derive(Default)]
pub(super) struct Details {
    pub(super) name: String,
    pub(super) attributes: Vec<(&'static str, Attribute)>,
    pub(super) has_failed: bool,
}

pub(super) enum Attribute {
    Text(String),
    Number(u16),
}

/// OTLP's numbers.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Kind {
    Internal = 1,
    Server = 2,
    Client = 3,
}

/// A span that waits to be exported.
pub(super) struct Ended {
    pub(super) trace: TraceId,
    pub(super) id: SpanId,
    pub(super) parent: Option<SpanId>,
    pub(super) role: &'static str,
    pub(super) kind: Kind,
    pub(super) unix_nanos: [u128; 2],
    pub(super) details: Details,
}

impl Scope {
    /// The current span, if this trace is one of those that are exported.
    pub(super) fn recording(&self) -> Option<&Arc<Span>> {
        self.span.as_ref().filter(|span| span.exporter.sample.takes(self.place.lock().parent.trace))
    }

    /// What to send onward. A span that is not exported is never named, so the next service joins the caller's.
    pub(super) fn onward(&self) -> Parent {
        let parent = self.place.lock().parent;
        self.recording().map_or(parent, |span| Parent { span: span.id, sampled: true, ..parent })
    }

    /// The scope of a new span under the current one.
    pub(super) fn open(&self, exporter: &Arc<Exporter>, role: &'static str, kind: Kind, name: &str) -> Self {
        let span = Span {
            id: SpanId(u64::from_be_bytes(exporter.entropy.bytes()).max(1)),
            role,
            exporter: exporter.clone(),
            details: Mutex::new(Details { name: name.to_owned(), ..Details::default() }),
            kind,
            parent: self.span.as_ref().map(|parent| parent.id),
            place: self.place.clone(),
            started: (exporter.clock.now(), Instant::now()),
        };
        Self { place: self.place.clone(), span: Some(Arc::new(span)) }
    }
}

impl Details {
    pub(super) fn set(&mut self, key: &'static str, value: Attribute) {
        self.attributes.retain(|(other, _)| *other != key);
        self.attributes.push((key, value));
    }
}

impl Drop for Span {
    fn drop(&mut self) {
        let Place { parent: caller, is_inherited } = *self.place.lock();
        if !self.exporter.sample.takes(caller.trace) {
            return;
        }
        let start = u128::try_from(self.started.0.as_nanosecond()).unwrap_or(0);
        self.exporter.enqueue(Ended {
            trace: caller.trace,
            id: self.id,
            parent: self.parent.or(is_inherited.then_some(caller.span)),
            role: self.role,
            kind: self.kind,
            unix_nanos: [start, start + self.started.1.elapsed().as_nanos()],
            details: std::mem::take(self.details.get_mut()),
        });
    }
}

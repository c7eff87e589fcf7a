//! A process's tracer, which starts each request's trace or continues its caller's.

use std::sync::Arc;

use opentelemetry::trace::SpanKind;
use opentelemetry::{TraceFlags, TraceId};
use parking_lot::Mutex;

use super::context::Parent;
use super::export::Exporter;
use super::span::{Scope, TraceContext, new_span_id};
use crate::Entropy;

/// Exports a process's spans. The default one is switched off, and requests then have a trace id and no spans.
#[derive(Clone, Default)]
pub struct Tracer(pub(super) Option<Arc<Exporter>>);

impl Tracer {
    /// Sends the spans that have ended, without waiting for their batch to fill.
    pub async fn flush(&self) {
        if let Some(exporter) = &self.0 {
            exporter.clone().flush().await;
        }
    }

    pub(super) fn begin(&self, role: &'static str, caller: Option<Parent>, name: &str, entropy: &Entropy) -> Scope {
        let parent = caller.unwrap_or_else(|| Parent {
            trace: TraceId::from_bytes(entropy.bytes()),
            span: new_span_id(entropy),
            flags: TraceFlags::NOT_SAMPLED,
        });
        let scope = Scope {
            context: Arc::new(Mutex::new(TraceContext { parent, is_inherited: caller.is_some() })),
            span: None,
        };
        match &self.0 {
            Some(exporter) => scope.open(exporter, role, SpanKind::Server, name),
            None => scope,
        }
    }
}

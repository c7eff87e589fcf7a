//! Hands spans to the OpenTelemetry SDK, which batches them on a thread of its own and drops them when it falls behind.

use std::sync::Arc;

use opentelemetry_sdk::trace::{BatchSpanProcessor, SpanData, SpanProcessor};
use prometheus_client::metrics::counter::Counter;

use super::Sample;
use crate::{Clock, Entropy};

pub(super) struct Exporter {
    pub(super) sample: Sample,
    pub(super) clock: Clock,
    pub(super) entropy: Entropy,
    pub(super) batches: BatchSpanProcessor,
    pub(super) ended: Counter,
}

impl Exporter {
    pub(super) fn enqueue(&self, span: SpanData) {
        self.ended.inc();
        self.batches.on_end(span);
    }

    /// The SDK gives up after a few seconds, and any failure has been logged by then.
    pub(super) async fn flush(self: Arc<Self>) {
        let _ = tokio::task::spawn_blocking(move || self.batches.force_flush()).await;
    }
}

//! Sending spans to a collector in batches. A request never waits for it: when it falls behind, spans are dropped.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::header::RETRY_AFTER;
use http::{Method, Request};
use parking_lot::Mutex;
use prometheus_client::metrics::counter::Counter;
use tokio::sync::Notify;
use tokio::time::{sleep, timeout};

use super::span::Ended;
use super::{Collector, Sample, otlp};
use crate::{Client, Clock, Entropy, Host};

const QUEUE_SPANS: usize = 8192;
const BATCH_SPANS: usize = 512;
const BATCH_DELAY: Duration = Duration::from_secs(1);
const EXPORT_TIMEOUT: Duration = Duration::from_secs(10);
const TRIES: u32 = 4;
const FIRST_PAUSE: Duration = Duration::from_millis(500);
const LONGEST_PAUSE: Duration = Duration::from_secs(30);

pub(super) struct Exporter {
    pub(super) sample: Sample,
    pub(super) clock: Clock,
    pub(super) entropy: Entropy,
    collector: Collector,
    client: Client,
    queue: Mutex<VecDeque<Ended>>,
    batch_is_full: Notify,
    /// Held while spans are on their way, so that a flush waits for those too. True after a failed export.
    failing: tokio::sync::Mutex<bool>,
    exported: Counter,
    dropped: Counter,
}

struct Failure {
    cause: String,
    /// The least wait before another try, if one could succeed.
    retry_after: Option<Duration>,
}

impl Exporter {
    pub(super) fn new(collector: Collector, host: &Host) -> Self {
        let (exported, dropped): (Counter, Counter) = Default::default();
        host.metrics.register("spans_exported", "Spans that the collector took", exported.clone());
        host.metrics.register("spans_dropped", "Spans that never reached the collector", dropped.clone());
        Self {
            sample: collector.sample,
            clock: host.clock.clone(),
            entropy: host.entropy.clone(),
            client: host.client.with_tls(collector.tls.clone()),
            collector,
            queue: Mutex::default(),
            batch_is_full: Notify::new(),
            failing: tokio::sync::Mutex::new(false),
            exported,
            dropped,
        }
    }

    pub(super) fn enqueue(&self, span: Ended) {
        let mut queue = self.queue.lock();
        if queue.len() == QUEUE_SPANS {
            self.dropped.inc();
            return;
        }
        queue.push_back(span);
        if queue.len() == BATCH_SPANS {
            self.batch_is_full.notify_one();
        }
    }

    pub(super) async fn run(self: Arc<Self>) {
        loop {
            let _ = timeout(BATCH_DELAY, self.batch_is_full.notified()).await;
            self.flush().await;
        }
    }

    /// Sends the spans that are waiting now. Later ones are left to fill a batch of their own.
    pub(super) async fn flush(&self) {
        let mut failing = self.failing.lock().await;
        let batches = self.queue.lock().len().div_ceil(BATCH_SPANS);
        for _ in 0..batches {
            let batch = self.take_batch();
            let (sent, count) = (self.deliver(otlp::request(&batch)).await, batch.len() as u64);
            let lost = sent.as_ref().map_or(count, |rejected| count.min(*rejected));
            self.exported.inc_by(count - lost);
            self.dropped.inc_by(lost);
            let collector = self.collector.site.as_str();
            match (&sent, *failing) {
                (Err(cause), false) => tracing::warn!(collector, cause, "spans are being dropped"),
                (Ok(_), true) => tracing::info!(collector, "spans are being exported again"),
                _ => {}
            }
            *failing = sent.is_err();
        }
    }

    /// Whether the collector takes an export that has no spans in it.
    pub(super) async fn check(&self) -> Result<(), String> {
        self.post(otlp::request(&[])).await.map(drop).map_err(|failure| failure.cause)
    }

    fn take_batch(&self) -> Vec<Ended> {
        let mut queue = self.queue.lock();
        let count = queue.len().min(BATCH_SPANS);
        queue.drain(..count).collect()
    }

    async fn deliver(&self, body: Bytes) -> Result<u64, String> {
        let mut tries = 1;
        loop {
            match self.post(body.clone()).await {
                Err(Failure { retry_after: Some(asked), .. }) if tries < TRIES => {
                    sleep(asked.clamp(FIRST_PAUSE * (1 << (tries - 1)), LONGEST_PAUSE)).await;
                    tries += 1;
                }
                sent => return sent.map_err(|failure| failure.cause),
            }
        }
    }

    /// Gives the number of spans that the collector rejected.
    async fn post(&self, body: Bytes) -> Result<u64, Failure> {
        let mut request = Request::new(body);
        *request.method_mut() = Method::POST;
        *request.uri_mut() = self.collector.uri.clone();
        *request.headers_mut() = self.collector.headers.clone();
        let answer = self.client.fetch(request, 64 << 10, EXPORT_TIMEOUT).await;
        let answer = answer.map_err(|error| Failure { cause: error.to_string(), retry_after: Some(Duration::ZERO) })?;
        if answer.status().is_success() {
            return Ok(otlp::rejected(answer.body()));
        }
        let seconds = answer.headers().get(RETRY_AFTER).and_then(|value| value.to_str().ok()?.parse::<u64>().ok());
        let may_pass = matches!(answer.status().as_u16(), 429 | 502..=504);
        let retry_after = may_pass.then(|| Duration::from_secs(seconds.unwrap_or(0)));
        Err(Failure { cause: format!("answered {}", answer.status()), retry_after })
    }
}

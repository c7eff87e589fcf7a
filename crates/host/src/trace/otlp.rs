//! Sends spans to a collector by OTLP over HTTP.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use http::header::CONTENT_TYPE;
use http::{Request, Response};
use opentelemetry::KeyValue;
use opentelemetry_http::{HttpClient, HttpError};
use opentelemetry_otlp::{ExporterBuildError, Protocol, WithExportConfig, WithHttpConfig};
use opentelemetry_sdk::Resource;
use opentelemetry_sdk::error::OTelSdkResult;
use opentelemetry_sdk::trace::{BatchConfigBuilder, BatchSpanProcessor, SpanData, SpanExporter, SpanProcessor};
use prometheus_client::metrics::counter::Counter;
use tokio::runtime::Handle;

use super::export::Exporter;
use super::{Collector, Tracer};
use crate::{Client, Host};

const QUEUE_SPANS: usize = 8192;
const BATCH_DELAY: Duration = Duration::from_secs(1);
const EXPORT_TIMEOUT: Duration = Duration::from_secs(10);
const ANSWER_BYTES: usize = 64 << 10;

impl Tracer {
    /// Starts exporting. It fails only on an `OTEL_` variable that cannot be honoured.
    pub fn start(collector: Collector, host: &Host) -> Result<Self, ExporterBuildError> {
        let otlp = opentelemetry_otlp::SpanExporter::builder()
            .with_http()
            .with_protocol(Protocol::HttpBinary)
            .with_endpoint(collector.url.as_str())
            .with_timeout(EXPORT_TIMEOUT)
            .with_http_client(CollectorClient::new(&collector, host))
            .build()?;
        let (ended, exported): (Counter, Counter) = Default::default();
        host.metrics.register("spans_ended", "Spans that were to be exported", ended.clone());
        host.metrics.register("spans_exported", "Spans that the collector took", exported.clone());

        let monitored =
            MonitoredExporter { otlp, site: collector.url.site(), exported, is_failing: AtomicBool::new(false) };
        let batching = BatchConfigBuilder::default().with_max_queue_size(QUEUE_SPANS).with_scheduled_delay(BATCH_DELAY);
        let mut batches = BatchSpanProcessor::new(monitored, batching.build());
        let version = KeyValue::new("service.version", env!("CARGO_PKG_VERSION"));
        batches.set_resource(&Resource::builder().with_service_name(collector.service).with_attribute(version).build());
        let (clock, entropy) = (host.clock.clone(), host.entropy.clone());
        Ok(Self(Some(Arc::new(Exporter { sample: collector.sample, clock, entropy, batches, ended }))))
    }
}

impl Collector {
    /// Sends an export with no spans in it, and says why if the collector refuses it.
    pub async fn check_online(&self, host: &Host) -> Result<(), String> {
        let empty = Request::post(self.url.as_str()).header(CONTENT_TYPE, "application/x-protobuf").body(Bytes::new());
        let answer = async { CollectorClient::new(self, host).send_bytes(empty?).await }.await;
        match answer.map_err(|error| error.to_string())?.status() {
            status if status.is_success() => Ok(()),
            status => Err(format!("the collector answered {status}")),
        }
    }
}

/// Counts what is exported, and logs when exports stop and start working.
#[derive(Debug)]
struct MonitoredExporter {
    otlp: opentelemetry_otlp::SpanExporter,
    /// All that a log may say of the URL, which can hold a key.
    site: String,
    exported: Counter,
    is_failing: AtomicBool,
}

impl SpanExporter for MonitoredExporter {
    async fn export(&self, batch: Vec<SpanData>) -> OTelSdkResult {
        let count = batch.len() as u64;
        let sent = self.otlp.export(batch).await;
        self.exported.inc_by(if sent.is_ok() { count } else { 0 });
        match (&sent, self.is_failing.swap(sent.is_err(), Ordering::Relaxed)) {
            (Err(error), false) => tracing::warn!(collector = self.site, %error, "spans are being dropped"),
            (Ok(()), true) => tracing::info!(collector = self.site, "spans are being exported again"),
            _ => {}
        }
        sent
    }

    fn set_resource(&mut self, resource: &Resource) {
        self.otlp.set_resource(resource);
    }
}

/// Lets the SDK's thread, which has no Tokio runtime, send through the host's client.
struct CollectorClient {
    client: Client,
    collector: Collector,
    runtime: Handle,
}

impl CollectorClient {
    fn new(collector: &Collector, host: &Host) -> Self {
        Self { client: host.client.clone(), collector: collector.clone(), runtime: Handle::current() }
    }
}

#[async_trait]
impl HttpClient for CollectorClient {
    async fn send_bytes(&self, mut request: Request<Bytes>) -> Result<Response<Bytes>, HttpError> {
        let credentials = self.collector.credentials.load_full();
        request.headers_mut().extend(credentials.headers.clone());
        let client = self.client.with_tls(credentials.tls.clone());
        Ok(self.runtime.spawn(async move { client.fetch(request, ANSWER_BYTES, EXPORT_TIMEOUT).await }).await??)
    }
}

impl fmt::Debug for CollectorClient {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("CollectorClient").finish_non_exhaustive()
    }
}

//! `telemetry.traces`, and the settings that it resolves to.

use std::collections::BTreeMap;
use std::sync::Arc;

use arc_swap::ArcSwap;
use bursar_config::{HttpUrl, Problems, Secret};
use http::HeaderMap;
use schemars::JsonSchema;
use serde::Deserialize;

use super::Sample;
use crate::{ClientTls, ClientTlsConfig, secret_header};

/// Exports OpenTelemetry traces by OTLP over HTTP, in protobuf.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct TracesConfig {
    /// The collector. A URL with no path gets /v1/traces.
    pub url: HttpUrl,
    /// Sent with every export, such as an API key.
    #[serde(default)]
    pub headers: BTreeMap<String, Secret>,
    /// The share of traces to export. Default: all.
    pub sample: Option<Sample>,
    /// The `service.name` of this process. Default: bursar.
    pub service_name: Option<String>,
    /// The collector's certificate authority, and a client certificate.
    pub tls: Option<ClientTlsConfig>,
}

/// A [`TracesConfig`] whose files are read and whose values are checked.
#[derive(Clone)]
pub struct Collector {
    pub(super) url: HttpUrl,
    pub(super) service: String,
    pub(super) sample: Sample,
    /// Shared by all clones, so that a reload through one of them reaches the running exporter.
    pub(super) credentials: Arc<ArcSwap<Credentials>>,
}

pub(super) struct Credentials {
    pub(super) headers: HeaderMap,
    pub(super) tls: Option<ClientTls>,
}

impl Collector {
    /// Uses the headers and certificates of `renewed` from now on, here and in every clone.
    pub fn reload(&self, renewed: &Self) {
        self.credentials.store(renewed.credentials.load_full());
    }
}

impl TracesConfig {
    /// Reads the secrets and checks every value, recording each problem under its key.
    pub fn resolve(&self, problems: &mut Problems) -> Option<Collector> {
        let known = problems.len();
        let url = if self.url.path() == "/" { self.url.with_path("v1/traces") } else { self.url.clone() };
        let mut headers = HeaderMap::new();
        for (name, value) in &self.headers {
            headers.extend(problems.check(format!("headers.{name}"), secret_header(name, value)));
        }
        let tls = problems.within("tls", |problems| self.tls.as_ref()?.resolve(problems));
        let service = self.service_name.clone().unwrap_or_else(|| "bursar".into());
        let sample = self.sample.unwrap_or(Sample::ALL);
        let credentials = Arc::new(ArcSwap::from_pointee(Credentials { headers, tls }));
        (problems.len() == known).then_some(Collector { url, service, sample, credentials })
    }
}

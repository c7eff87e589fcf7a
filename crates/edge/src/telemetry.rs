//! The `telemetry:` section: where metrics are scraped, and where traces go.

use std::net::IpAddr;

use axum::Router;
use bursar_config::Problems;
use schemars::JsonSchema;
use serde::Deserialize;

use crate::trace::{Collector, TracesConfig};
use crate::{CallerConfig, Callers, Host, ServerTlsConfig, Socket, health};

/// Metrics and traces of every role in this process.
#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct TelemetryConfig {
    /// A listener for Prometheus.
    pub metrics: Option<MetricsConfig>,
    /// An OpenTelemetry collector.
    pub traces: Option<TracesConfig>,
}

/// Serves GET /metrics.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct MetricsConfig {
    /// Where it listens.
    pub port: u16,
    /// The address to listen on. Default: 127.0.0.1.
    pub bind: Option<IpAddr>,
    /// Its certificate.
    pub tls: Option<ServerTlsConfig>,
    /// Who may scrape it. Without it, whoever can connect.
    pub callers: Option<Vec<CallerConfig>>,
}

/// A [`TelemetryConfig`] whose files are read and whose values are checked.
#[derive(Clone, Default)]
pub struct Telemetry {
    /// The listener for Prometheus.
    pub metrics: Option<MetricsListener>,
    /// Where spans go.
    pub traces: Option<Collector>,
}

/// Where metrics are served, and to whom.
#[derive(Clone)]
pub struct MetricsListener {
    /// Where to listen.
    pub socket: Socket,
    callers: Callers,
}

impl TelemetryConfig {
    /// Leaves out a part that has a problem, which it records.
    pub fn resolve(&self, problems: &mut Problems) -> Telemetry {
        Telemetry {
            metrics: problems.within("metrics", |problems| self.metrics.as_ref()?.resolve(problems)),
            traces: problems.within("traces", |problems| self.traces.as_ref()?.resolve(problems)),
        }
    }
}

impl MetricsConfig {
    fn resolve(&self, problems: &mut Problems) -> Option<MetricsListener> {
        let socket = Socket::resolve(self.bind, self.port, self.tls.as_ref(), problems);
        let callers = match &self.callers {
            Some(callers) => Callers::of_listener(callers, self.tls.as_ref(), problems),
            None => Some(Callers::anyone()),
        };
        Some(MetricsListener { socket: socket?, callers: callers? })
    }
}

impl MetricsListener {
    /// `/metrics`, which makes no traces, and the health routes.
    pub fn router(&self, host: &Host) -> Router {
        let callers = self.callers.clone();
        crate::identity::admit(host.metrics.router(), "metrics", host, move || callers.clone())
            .merge(health(async || Ok(())))
    }
}

//! Watching the MCP servers and the APIs, each by its name, for the trouble `UpstreamDown`.

use std::sync::Arc;

use bursar_host::SendError;
use bursar_mcp::Upstream;
use bursar_mcp::stdio::Server;
use bursar_wire::mcp::SESSION_HEADER;
use bytes::Bytes;
use futures_util::future::{join, join_all};
use http::header::CONTENT_TYPE;
use http::{HeaderValue, Method, StatusCode};
use tokio::time::Instant;

use crate::api::Api;
use crate::outage::{PROBE_TIMEOUT, ProbeFailure};
use crate::seller::Seller;
use crate::server::McpServer;

impl Seller {
    /// Notes what came of a call to the upstream `name`: the status of its answer, or `None` if there was none.
    pub(crate) fn note_upstream(&self, name: &str, status: Option<StatusCode>) {
        // Some requests for a program are answered without it, so only its process counts.
        if !self.settings.servers.iter().any(|server| server.name == name && server.child.is_some()) {
            let has_failed = status.is_none_or(|status| (502..=504).contains(&status.as_u16()));
            self.shared.upstream_outages.note_call(name, !has_failed);
        }
    }

    /// One round over all the servers and APIs. While they answer requests, it sends nothing.
    pub(crate) async fn watch_upstreams(self: Arc<Self>) {
        let (servers, apis, outages) = (&self.settings.servers, &self.settings.apis, &self.shared.upstream_outages);
        let names: Vec<_> = servers.iter().map(|it| &*it.name).chain(apis.iter().map(|it| &*it.name)).collect();
        outages.keep_only(&names);
        let of_servers = join_all(servers.iter().map(|server| self.check_server(server)));
        let when_idle = self.settings.probes_idle_upstreams;
        join(of_servers, join_all(apis.iter().map(|api| outages.check(&api.name, when_idle, self.probe_api(api)))))
            .await;
    }

    async fn check_server(&self, McpServer { name, upstream, child, .. }: &McpServer) {
        let (outages, when_idle) = (&self.shared.upstream_outages, self.settings.probes_idle_upstreams);
        let Some(child) = child else { return outages.check(name, when_idle, self.probe_server(upstream)).await };
        // A program that is being started is not yet known to be either.
        if child.is_up() || child.has_failed_to_start() {
            outages.note(name, child.is_up());
            outages.check(name, when_idle, async { probe_program(child) }).await;
        }
    }

    /// It is not sent a `HEAD`, for which an API may do all the work of a `GET`.
    async fn probe_api(&self, api: &Api) -> Result<(), ProbeFailure> {
        let asked = Instant::now();
        api.ping(PROBE_TIMEOUT, &self.host).await.map(drop).map_err(|cause| failure(&api.upstream, &cause, asked))
    }

    /// A `HEAD` runs nothing, and passes through proxies that would answer `OPTIONS` themselves.
    async fn probe_server(&self, upstream: &Upstream) -> Result<(), ProbeFailure> {
        let (mut request, asked) = (upstream.own_request(Bytes::new()), Instant::now());
        *request.method_mut() = Method::HEAD;
        request.headers_mut().remove(CONTENT_TYPE);
        // Some versions of Python's SDK keep a new session for each request that names none.
        request.headers_mut().insert(SESSION_HEADER, HeaderValue::from_static("bursar-probe"));
        let cause = match upstream.send(request, PROBE_TIMEOUT, &self.host).await.map(|answer| answer.status()) {
            Ok(status) if is_up(status) => return Ok(()),
            Ok(status) => format!("it answers {status}"),
            Err(SendError::NotSent(why) | SendError::MaybeSent(why)) => format!("it does not answer: {why}"),
        };
        Err(failure(upstream, &cause, asked))
    }
}

fn failure(upstream: &Upstream, cause: &str, asked: Instant) -> ProbeFailure {
    let message = format!("Nothing of {} can be sold until it is back: {cause}.", upstream.url().site());
    ProbeFailure { message, is_silent: asked.elapsed() >= PROBE_TIMEOUT }
}

/// The message leaves out what the program said, which may hold its secrets.
fn probe_program(child: &Server) -> Result<(), ProbeFailure> {
    let message =
        "Its `command` does not start, so nothing of it can be sold. The log and `bursar check --online` say why.";
    if child.is_up() { Ok(()) } else { Err(ProbeFailure { message: message.into(), is_silent: false }) }
}

/// From 502 on, the answer is that of a proxy with nothing behind it, or of a server that takes no work.
fn is_up(status: StatusCode) -> bool {
    status.as_u16() < 502
}

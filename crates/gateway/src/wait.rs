//! How long an agent has waited, and how long its client will. After that, the client may no longer read the answer.

use std::time::Duration;

use bursar_host::Host;
use bursar_mcp::Arrival;
use bursar_receipt::SLOW_ANSWER_MS;
use bursar_wire::mcp::{Era, RELAYED_PYTHON_SDK};
use http::header::USER_AGENT;
use jiff::Timestamp;
use serde_json::Value;

/// httpx gives up after 5 s by default, and so does `openai-agents`, which then neither cancels nor hangs up.
const HTTPX_WAIT: Duration = Duration::from_secs(3);

/// How long an agent has been waiting for its answer.
#[derive(Clone, Copy)]
pub struct WaitTimer {
    since: Timestamp,
    /// A client of MCP's session-based versions may time out and neither cancel nor hang up.
    pub gives_up_silently: bool,
}

impl WaitTimer {
    /// Starts the timer. Call it as soon as the request has been read.
    pub fn begin(request: &Arrival, host: &Host) -> Self {
        Self { since: host.clock.now(), gives_up_silently: request.era == Some(Era::Sessions) }
    }

    pub fn elapsed_ms(self, host: &Host) -> u64 {
        host.clock.now().duration_since(self.since).as_millis().try_into().unwrap_or(0)
    }

    /// Whether the client may have timed out by now without telling the gateway.
    pub fn may_have_given_up(self, host: &Host) -> bool {
        self.gives_up_silently && self.elapsed_ms(host) >= SLOW_ANSWER_MS
    }
}

pub fn progress_token(request: &Arrival) -> Option<&Value> {
    request.message.as_ref()?.meta("progressToken").filter(|token| token.is_string() || token.is_number())
}

/// How long the client says that it will wait, by RFC 7240's `Prefer: wait=SECONDS`.
pub fn preferred_wait(request: &Arrival) -> Option<Duration> {
    let values = request.headers.get_all("prefer").iter().filter_map(|value| value.to_str().ok());
    let mut preferences =
        values.flat_map(|value| value.split(',')).filter_map(|it| it.split(';').next()?.split_once('='));
    let (_, seconds) = preferences.find(|(name, _)| name.trim().eq_ignore_ascii_case("wait"))?;
    seconds.trim().trim_matches('"').parse().ok().map(Duration::from_secs)
}

/// `length`, or less for a client that at its defaults would have given up by then, and never learn why it waited.
pub fn within_timeout(request: &Arrival, length: Duration) -> Duration {
    if is_hasty(request) { length.min(HTTPX_WAIT) } else { length }
}

/// Whether the client probably gives up within seconds.
pub fn is_hasty(request: &Arrival) -> bool {
    let agent = request.headers.get(USER_AGENT);
    agent.is_some_and(|agent| agent.as_bytes().starts_with(b"python-httpx") || agent == RELAYED_PYTHON_SDK)
        && request.era != Some(Era::Stateless)
        && progress_token(request).is_none()
        && preferred_wait(request).is_none()
}

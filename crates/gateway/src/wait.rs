//! How long an agent has waited. After a long wait, its client may no longer read the answer.

use bursar_host::Host;
use bursar_mcp::Arrival;
use bursar_receipt::SLOW_ANSWER_MS;
use bursar_wire::mcp::Era;
use jiff::Timestamp;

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

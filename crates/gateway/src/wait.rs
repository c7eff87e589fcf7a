//! How long an agent has waited, which decides whether it can be taken to have read its answer.

use bursar_host::Host;
use bursar_mcp::Arrival;
use bursar_receipt::SLOW_ANSWER_MS;
use bursar_wire::mcp::Era;
use jiff::Timestamp;

/// How long an agent has been waiting for its answer.
#[derive(Clone, Copy)]
pub struct Wait {
    since: Timestamp,
    /// A client of MCP's session-based versions may time out and neither cancel nor hang up.
    pub may_end_silently: bool,
}

impl Wait {
    /// Begins as a request has been read.
    pub fn begin(request: &Arrival, host: &Host) -> Self {
        Self { since: host.clock.now(), may_end_silently: request.era == Some(Era::Sessions) }
    }

    pub fn elapsed_ms(self, host: &Host) -> u64 {
        host.clock.now().duration_since(self.since).as_millis().try_into().unwrap_or(0)
    }

    /// Whether an answer that is sent now may find nobody reading, with no sign of that.
    pub fn may_have_ended(self, host: &Host) -> bool {
        self.may_end_silently && self.elapsed_ms(host) >= SLOW_ANSWER_MS
    }
}

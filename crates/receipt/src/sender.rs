//! What the authority needs to tell a retry with no idempotency key from a new purchase.

use std::time::Duration;

use alloy_primitives::B128;
use serde::{Deserialize, Serialize};

use crate::ApprovalId;

/// An answer that takes this long may go unread: the shortest timeout among stock clients is five seconds.
pub const SLOW_ANSWER_MS: u64 = 4000;
/// For how long an answer that may have gone unread is given to an identical call.
pub const UNREAD_SECONDS: u64 = 120;

/// Which gateway has a call, and how long its agent has waited.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct CallOrigin {
    /// A random id that a gateway process picks as it starts.
    pub gateway: B128,
    /// How long ago the call arrived. It is a span and not an instant so that the roles' clocks need not agree.
    pub waited_ms: u64,
    /// Whether the client may stop waiting and not say so, as clients of MCP's session-based versions do.
    pub gives_up_silently: bool,
    /// Whether the client probably gives up within seconds.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_hasty: bool,
    /// Whether the call has waited as long as it may for a new vendor to answer earlier payments.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub has_waited_for_turn: bool,
    /// The approval that the call has waited for. If another try has used it meanwhile, this one joins that purchase.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub awaited_approval: Option<ApprovalId>,
}

/// Shows that a gateway with purchases under way has not crashed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Heartbeat {
    /// As in [`CallOrigin`].
    pub gateway: B128,
    /// Counts up from 1. A gateway sends the next one only when this one has been answered.
    pub number: u64,
}

impl Heartbeat {
    /// The pause between two heartbeats.
    pub const INTERVAL: Duration = Duration::from_millis(400);
}

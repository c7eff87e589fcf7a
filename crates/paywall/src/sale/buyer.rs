//! What one request knows of its buyer's connection.

use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use crate::presence::PresenceGuard;

/// The buyer at the other end of one request.
#[derive(Default)]
pub struct Buyer {
    pub gone: CancellationToken,
    /// The sale that they are waiting for, if another payment could collect it.
    pub sale: Mutex<Option<i64>>,
    pub sale_known: Notify,
    pub presence: Mutex<Option<PresenceGuard>>,
    /// When other instances were last told that they are connected. Only a request that is held tells them.
    pub renewed_at: Mutex<Option<Instant>>,
}

impl Buyer {
    /// Whether they have hung up, cancelled the call or ended its session.
    pub fn is_gone(&self) -> bool {
        self.gone.is_cancelled()
    }

    pub fn mark_absent(&self) {
        self.presence.lock().take();
    }
}

//! The budget that the roles of a process share.

use std::sync::Arc;

use parking_lot::{Mutex, MutexGuard};

use super::table::Table;
use super::turns::Turns;

/// The memory that connections, requests and answers may hold. Clones share it.
#[derive(Clone)]
pub struct MemoryBudget(Arc<(Mutex<Table>, Turns)>);

/// A larger budget allows more large bodies to be worked on at once.
const BYTES_PER_TURN: usize = 256 << 20;

impl MemoryBudget {
    /// The default of `bytesInFlight`.
    pub const DEFAULT_BYTES: usize = 512 << 20;
    /// The least that leaves room for one body of the default `requestBody`.
    pub const MIN_BYTES: usize = 64 << 20;

    /// A budget of this many bytes.
    pub fn new(limit_bytes: usize) -> Self {
        Self(Arc::new((Table::new(limit_bytes).into(), Turns::new((limit_bytes / BYTES_PER_TURN).max(2)))))
    }

    /// How much of it is held.
    pub fn used_bytes(&self) -> usize {
        self.table().shares.used()
    }

    pub(super) fn table(&self) -> MutexGuard<'_, Table> {
        self.0.0.lock()
    }

    pub(super) fn turns(&self) -> &Turns {
        &self.0.1
    }
}

impl Default for MemoryBudget {
    fn default() -> Self {
        Self::new(Self::DEFAULT_BYTES)
    }
}

//! What this process remembers of its checks for a restored ledger. [`crate::restore`] runs them.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::OnceCell;

use crate::ledger::wallets::WalletKey;

/// Which wallets have been compared with the chain since this process started.
pub struct RestoreChecks {
    pub started_at: u64,
    pub ledger_at_start: OnceCell<LedgerAtStart>,
    /// Set for each wallet before it first pays.
    pub done: Mutex<BTreeMap<WalletKey, Arc<OnceCell<()>>>>,
}

/// What the ledger held when this process first read it.
pub struct LedgerAtStart {
    /// The wallets whose history or balance had been read.
    pub wallets: BTreeSet<i64>,
    /// When it had last recorded anything. If it is a backup, the backup was taken no earlier.
    pub last_active: Option<u64>,
}

impl RestoreChecks {
    pub fn new(started_at: u64) -> Self {
        Self { started_at, ledger_at_start: OnceCell::new(), done: Mutex::default() }
    }
}

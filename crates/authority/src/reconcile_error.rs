//! The error of any work that reads the chain and writes the ledger.

use bursar_chain::ChainError;
use bursar_store::StoreError;

/// Why a pass stopped early. Whatever it did not reach stays held, and the next pass takes it up.
#[derive(Clone, Debug, thiserror::Error)]
pub enum ReconcileError {
    /// The chain could not be read.
    #[error(transparent)]
    Chain(#[from] ChainError),
    /// The ledger could not be read or written.
    #[error(transparent)]
    Store(#[from] StoreError),
}

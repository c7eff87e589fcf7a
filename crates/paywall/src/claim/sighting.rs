//! What blocks that were not yet final showed of a sale, kept so that it need not be read again while they become so.

use bursar_chain::B256;

use super::Transfer;

#[derive(Clone, Copy, Debug)]
pub struct Sighting {
    /// Nothing more can be concluded until the final block has this timestamp.
    pub timestamp: u64,
    pub anchor: Option<Anchor>,
}

/// A block at or after the one with a sale's transfer. If it becomes final, so has the transfer.
///
/// The sales that are looked at together share one, so that a single read confirms them all.
#[derive(Clone, Copy, Debug)]
pub struct Anchor {
    pub number: u64,
    pub hash: B256,
    pub transfer: Transfer,
}

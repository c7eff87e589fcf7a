//! A signed payment to look for on chain, and what can become of it.

use std::ops::Deref;

use alloy_primitives::B256;
use bursar_scheme::Obligation;

use crate::Block;

/// An obligation that may still be open, and where to start looking for its settlement.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Hold {
    /// What was signed.
    pub obligation: Obligation,
    /// Where to start searching: a point at which it was still unused.
    pub since: Since,
}

/// A point in the chain's history. It is only a hint: one that is too late makes a search slower, never wrong.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Since {
    /// A block's height.
    Block(u64),
    /// Seconds since the Unix epoch.
    Time(u64),
}

/// What the chain shows of a hold, at the configured finality.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs, reason = "the fields say where the variant's event happened")]
pub enum Fate {
    /// It was redeemed, and the token transferred `units` to its payee.
    Captured { units: u128, transaction: B256, block: Block },
    /// The payer cancelled it.
    Cancelled { transaction: B256, block: Block },
    /// Its nonce went to a different transfer of the payer's, so this one can never happen.
    UsedOtherwise { transaction: B256, block: Block },
    /// Its nonce was spent in this block, and no transfer can be tied to it. It may have taken anything up to its maximum.
    Untraced { block: Block },
    /// Its nonce was spent, and the node has neither the logs nor the state to show how. `block` is the oldest whose
    /// state the node has kept.
    SpentInPrunedBlock { block: Block },
    /// Its nonce was still unused in a block after it expired, so it can never be redeemed.
    ExpiredUnused,
    /// Nothing is proven yet: it can still be used, or the node has not shown how it was.
    Open,
}

impl Hold {
    /// Its fate, if its nonce is unspent at `head`.
    pub fn fate_if_unspent(&self, head: &Block) -> Fate {
        if head.timestamp >= self.valid_before { Fate::ExpiredUnused } else { Fate::Open }
    }
}

impl Fate {
    /// The transaction that spent the nonce, if it is known.
    pub fn transaction(self) -> Option<B256> {
        match self {
            Self::Captured { transaction, .. }
            | Self::Cancelled { transaction, .. }
            | Self::UsedOtherwise { transaction, .. } => Some(transaction),
            _ => None,
        }
    }

    /// What the payment took, if that is known or is its fixed price. Only the payer could have spent the nonce on
    /// anything else.
    pub(crate) fn units_taken(self, obligation: &Obligation) -> u128 {
        match self {
            Self::Captured { units, .. } => units,
            Self::SpentInPrunedBlock { .. } if !obligation.instrument.is_metered() => obligation.max_units,
            _ => 0,
        }
    }
}

impl Deref for Hold {
    type Target = Obligation;

    fn deref(&self) -> &Obligation {
        &self.obligation
    }
}

//! What to offer for gas, at first and when a transaction is stuck.

/// A tip that has reached this multiple of the going one is not the reason why a transaction is stuck.
const MAX_TIP_MULTIPLE: u128 = 4;
/// A storage slot that was filled in the simulation may be empty by the block, and filling it costs 20,000 more.
const SPARE_GAS: u64 = 25_000;

/// The gas limit for a call that needed `gas` in a simulation.
pub(crate) fn with_margin(gas: u64) -> u64 {
    gas.saturating_add(gas / 8 + SPARE_GAS)
}

/// An EIP-1559 offer, in wei for each unit of gas.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Fees {
    pub(crate) max_fee: u128,
    pub(crate) tip: u128,
}

impl Fees {
    /// An offer that stays good until the base fee has doubled.
    pub(crate) fn going(base_fee: u128, tip: u128, cap: u128) -> Self {
        let max_fee = base_fee.saturating_mul(2).saturating_add(tip).min(cap);
        Self { max_fee, tip: tip.min(max_fee) }
    }

    /// Whether paying more could help. On a chain that has stalled it cannot, and bidding on would only waste ether.
    pub(crate) fn could_be_improved(self, going: Self) -> bool {
        self.max_fee < going.max_fee || self.tip < going.tip.saturating_mul(MAX_TIP_MULTIPLE)
    }

    /// The offer that replaces this one, unless the cap leaves no room for it. Nodes want a tenth more in both fees.
    pub(crate) fn replacement(self, going: Self, cap: u128) -> Option<Self> {
        let raised = |fee: u128| fee.saturating_add(fee / 8 + 1);
        let offer = Self { max_fee: raised(self.max_fee).max(going.max_fee), tip: raised(self.tip).max(going.tip) };
        (offer.max_fee <= cap).then_some(offer)
    }
}

//! What a transaction costs on the model chain.

pub(super) const TIP_WEI: u128 = 100_000;
/// What each step of a transaction uses.
pub(super) const GAS: u64 = 80_000;

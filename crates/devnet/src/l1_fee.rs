//! The L1 data fee of an OP-stack chain. The devnet has none until a test switches it on.

use alloy_primitives::U256;
use bursar_chain::L1_FEE_ORACLE;

use crate::contracts;
use crate::state::View;

const PRICE_SLOT: U256 = U256::ZERO;

/// Installs the oracle with this price. The price is in the chain's state, so it survives a restart.
pub(crate) fn set_price(state: &mut View, wei_per_byte: u64) {
    state.set_code(L1_FEE_ORACLE, contracts::fee_oracle());
    state.set_slot(L1_FEE_ORACLE, PRICE_SLOT, U256::from(wei_per_byte));
}

/// The fee for a signed transaction of this length.
pub(crate) fn of(state: &View, bytes: usize) -> U256 {
    state.slot(L1_FEE_ORACLE, PRICE_SLOT) * U256::from(bytes)
}

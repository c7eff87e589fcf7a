//! What a signature commits its payer to, whatever the instrument.

use alloy_primitives::{Address, B256};
use bursar_money::Network;

use crate::Instrument;

/// Lets the payee be paid once, by at most `max_units`, before a given second.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Obligation {
    /// How it is redeemed.
    pub instrument: Instrument,
    /// The chain.
    pub network: Network,
    /// The token's contract.
    pub asset: Address,
    /// The wallet that pays.
    pub payer: Address,
    /// The payee.
    pub pay_to: Address,
    /// The most that it can take, in the token's smallest units.
    pub max_units: u128,
    /// It can be redeemed after this Unix second.
    pub valid_after: u64,
    /// The first Unix second, by the chain's clock, at which it can no longer be redeemed.
    pub valid_before: u64,
    /// Its replay key: the chain lets the payer use each nonce once.
    pub nonce: B256,
}

impl Obligation {
    /// Whether redeeming it can transfer this many units.
    pub fn can_take(&self, units: u128) -> bool {
        units == self.max_units || self.instrument.is_metered() && units < self.max_units
    }
}

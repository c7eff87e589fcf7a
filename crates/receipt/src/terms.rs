//! A vendor's offer, as the gateway proposes it to the authority.

use alloy_primitives::Address;
use bursar_money::Network;
use bursar_scheme::{Instrument, Offer};
use serde::{Deserialize, Serialize};

use crate::text::decimal;

/// What an offer asks for.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Terms {
    /// How it is paid. `None` if the terms are [unquoted](Self::unquoted).
    pub instrument: Option<Instrument>,
    /// The chain.
    pub network: Network,
    /// The token's contract.
    pub asset: Address,
    /// The payee.
    pub pay_to: Address,
    /// The most that it can cost, in the token's smallest units.
    #[serde(with = "decimal")]
    pub amount: u128,
    /// How long the vendor wants the payment to stay spendable.
    pub max_timeout_seconds: u64,
}

impl Terms {
    /// Stands in for the terms of a call that no vendor has seen: no instrument, no token, no payee and no amount.
    pub fn unquoted(network: Network) -> Self {
        let (asset, pay_to) = (Address::ZERO, Address::ZERO);
        Self { instrument: None, network, asset, pay_to, amount: 0, max_timeout_seconds: 0 }
    }
}

impl From<&Offer> for Terms {
    fn from(offer: &Offer) -> Self {
        let Offer { instrument, network, asset, pay_to, amount_units: amount, max_timeout_seconds, .. } = *offer;
        Self { instrument: Some(instrument), network, asset, pay_to, amount, max_timeout_seconds }
    }
}

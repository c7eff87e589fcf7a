//! An entry of `accepts`, checked.

use bursar_money::{Address, Asset};
use bursar_scheme::Instrument;

/// A way to pay.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Offer {
    /// The token.
    pub asset: Asset,
    /// Who is paid.
    pub pay_to: Address,
    /// How a price that is known in advance is paid.
    pub instrument: Instrument,
    /// The least amount that the facilitator is known to settle, or 0.
    pub min_units: u128,
}

impl Offer {
    /// `units`, or the facilitator's minimum if it would refuse so few. Nothing stays nothing.
    pub(crate) fn at_least_minimum(&self, units: u128) -> u128 {
        if units == 0 { 0 } else { units.max(self.min_units) }
    }
}

/// The x402 scheme that a price is sold under.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display)]
#[strum(serialize_all = "lowercase")]
pub enum Scheme {
    /// The price is known before the tool runs.
    Exact,
    /// The buyer signs for a maximum, and the charge is worked out afterwards.
    Upto,
}

impl Scheme {
    /// The offers that apply, each with its position. `upto` has one transfer method, so it takes each token once.
    pub fn offers(self, all: &[Offer]) -> impl Iterator<Item = (usize, &Offer)> {
        let is_first_of_its_token = |index: usize| all[..index].iter().all(|offer| offer.asset != all[index].asset);
        all.iter().enumerate().filter(move |(index, _)| self == Self::Exact || is_first_of_its_token(*index))
    }
}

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
}

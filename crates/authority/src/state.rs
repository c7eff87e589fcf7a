//! The states of a decision.

use serde::{Deserialize, Serialize};

/// Where a payment stands. Only the chain moves one on from `Held`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, strum::Display, strum::EnumString)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum State {
    /// Reserved, and perhaps signed and spendable. Its maximum counts against its budgets.
    Held,
    /// The chain shows the transfer. What that took counts against its budgets.
    Settled,
    /// The chain shows that the transfer can never happen.
    Released,
    /// It was refused, and nothing was reserved.
    Denied,
}

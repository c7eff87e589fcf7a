//! Who sells, and which tools.

use alloy_primitives::Address;

use crate::chain::token::{SELLER, VENDOR};
use crate::plan::MAX_PRICE_UNITS;
use crate::role::Role;
use crate::traffic::Endpoint;

/// What a metered tool costs for each unit of usage.
pub const UNITS_PER_USE: u128 = 7;

/// One of the gateway's targets.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Target {
    /// Bursar's paywall, in the MCP binding.
    Paywall,
    /// The same, in the HTTP binding.
    Paywall402,
    /// A vendor that runs its tool each time it sees a payment.
    Naive,
    /// A vendor that advertises `payment-identifier`.
    Modern,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Tool {
    Cheap,
    Expensive,
    /// Is settled before it runs.
    Upfront,
    /// Is sold under `upto`, and charged by the usage that it reports.
    Metered,
}

impl Target {
    pub const ALL: [Self; 4] = [Self::Paywall, Self::Paywall402, Self::Naive, Self::Modern];

    pub fn name(self) -> &'static str {
        ["paywall", "paywall402", "naive", "modern"][self as usize]
    }

    pub fn url(self) -> String {
        let endpoint = if self.is_paywall() { Endpoint::Role(Role::Paywall) } else { Endpoint::Vendor };
        endpoint.url(["/mcp", "/mcp/402", "/naive", "/modern"][self as usize])
    }

    pub fn payee(self) -> Address {
        if self.is_paywall() { SELLER } else { VENDOR }
    }

    pub fn is_paywall(self) -> bool {
        matches!(self, Self::Paywall | Self::Paywall402)
    }
}

impl Tool {
    pub const ALL: [Self; 4] = [Self::Cheap, Self::Expensive, Self::Upfront, Self::Metered];

    pub fn name(self) -> &'static str {
        ["cheap", "expensive", "upfront", "metered"][self as usize]
    }

    /// Its price, or the ceiling of a metered one.
    pub fn max_units(self) -> u128 {
        [503, MAX_PRICE_UNITS, 1009, 2503][self as usize]
    }

    pub fn settles_first(self) -> bool {
        self == Self::Upfront
    }
}

//! The table of spenders. No other contract is ever named in a permit.

use alloy_primitives::{Address, address};
use serde::{Deserialize, Serialize};

/// One of x402's contracts in front of Permit2.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Proxy {
    /// Anyone can settle, for the whole amount.
    Exact,
    /// One account can settle, once, for any amount up to the whole.
    Upto {
        /// That account.
        facilitator: Address,
    },
}

impl Proxy {
    /// Where the `exact` proxy is, on every chain that has it.
    pub const EXACT: Address = address!("0x402085c248EeA27D92E8b30b2C58ed07f9E20001");
    /// Where the `upto` proxy is, on every chain that has it.
    pub const UPTO: Address = address!("0x4020A4f3b7b90ccA423B9fabCc0CE57C6C240002");

    /// Its contract.
    pub fn address(self) -> Address {
        match self {
            Self::Exact => Self::EXACT,
            Self::Upto { .. } => Self::UPTO,
        }
    }
}

//! EVM networks, named as in CAIP-2.

use std::{fmt, str::FromStr};

use crate::text::written_as_text;

/// An EVM chain, written `eip155:CHAIN_ID`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Network(u64);

/// The text does not name an EVM network.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("`{0}` is not an EVM network; write eip155:CHAIN_ID, such as eip155:8453 for Base")]
pub struct NetworkError(String);

impl Network {
    /// Base's test network, whose id the embedded chain also takes.
    pub const BASE_SEPOLIA: Self = Self(84532);

    /// The network with this EIP-155 chain id.
    pub const fn new(chain_id: u64) -> Self {
        Self(chain_id)
    }

    /// Its EIP-155 chain id.
    pub const fn chain_id(self) -> u64 {
        self.0
    }

    /// Whether it is a well-known test or local chain. Any other is taken to carry real money.
    pub fn is_testnet(self) -> bool {
        // Local nodes, then the test networks of Avalanche, Polygon, Base, Arbitrum, Ethereum and Optimism.
        matches!(self.0, 1337 | 31337 | 43113 | 80002 | 84532 | 421614 | 11155111 | 11155420)
    }
}

impl FromStr for Network {
    type Err = NetworkError;

    fn from_str(text: &str) -> Result<Self, NetworkError> {
        // One spelling per network: no sign and no leading zero.
        text.strip_prefix("eip155:")
            .filter(|id| !id.starts_with(['+', '0']))
            .and_then(|id| id.parse().ok())
            .map(Self)
            .ok_or_else(|| NetworkError(text.to_owned()))
    }
}

impl fmt::Display for Network {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "eip155:{}", self.0)
    }
}

written_as_text!(Network, "A CAIP-2 network, such as eip155:8453.");

//! The networks that `init` can write a configuration for: those with a built-in USDC.

use std::str::FromStr;

use bursar_money::Network;

/// `--network`.
#[derive(Clone, Copy)]
pub(super) struct Choice {
    name: &'static str,
    pub(super) network: Network,
    /// A public endpoint, to start with.
    pub(super) rpc: &'static str,
}

const CHOICES: [Choice; 7] = [
    Choice { name: "devnet", network: bursar_devnet::NETWORK, rpc: "http://127.0.0.1:8545" },
    Choice { name: "base", network: Network::new(8453), rpc: "https://mainnet.base.org" },
    Choice { name: "base-sepolia", network: Network::BASE_SEPOLIA, rpc: "https://sepolia.base.org" },
    Choice { name: "ethereum", network: Network::new(1), rpc: "https://ethereum-rpc.publicnode.com" },
    Choice { name: "polygon", network: Network::new(137), rpc: "https://polygon-bor-rpc.publicnode.com" },
    Choice { name: "arbitrum", network: Network::new(42161), rpc: "https://arb1.arbitrum.io/rpc" },
    Choice { name: "avalanche", network: Network::new(43114), rpc: "https://api.avax.network/ext/bc/C/rpc" },
];

impl Choice {
    pub(super) fn is_devnet(self) -> bool {
        self.name == "devnet"
    }
}

impl FromStr for Choice {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let is_meant = |choice: &Self| {
            choice.name.eq_ignore_ascii_case(text) || !choice.is_devnet() && text.parse() == Ok(choice.network)
        };
        CHOICES.into_iter().find(is_meant).ok_or_else(|| {
            let names = CHOICES.map(|choice| choice.name).join(", ");
            format!("choose one of {names}, or write its id, such as eip155:8453")
        })
    }
}

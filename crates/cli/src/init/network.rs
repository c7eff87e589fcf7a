//! The networks that `init` can write a configuration for: those with a built-in USDC.

use std::str::FromStr;

use bursar_money::Network;

/// `--network`.
#[derive(Clone, Copy)]
pub(super) struct Choice {
    name: &'static str,
    pub(super) network: Network,
    /// A public endpoint to start with, if one is known to serve state at the network's `finalized` block.
    rpc: Option<&'static str>,
}

/// Base's and Avalanche's own endpoints are reported to keep old state. PublicNode's keep about 128 blocks, and
/// `finalized` is under 100 behind on Ethereum and a few behind on Polygon. On Arbitrum it is thousands behind, and the
/// public endpoint is reported to keep anything from 64 blocks to an hour.
const CHOICES: [Choice; 7] = [
    Choice { name: "devnet", network: bursar_devnet::NETWORK, rpc: Some("http://127.0.0.1:8545") },
    Choice { name: "base", network: Network::new(8453), rpc: Some("https://mainnet.base.org") },
    Choice { name: "base-sepolia", network: Network::BASE_SEPOLIA, rpc: Some("https://sepolia.base.org") },
    Choice { name: "ethereum", network: Network::new(1), rpc: Some("https://ethereum-rpc.publicnode.com") },
    Choice { name: "polygon", network: Network::new(137), rpc: Some("https://polygon-bor-rpc.publicnode.com") },
    Choice { name: "arbitrum", network: Network::new(42161), rpc: None },
    Choice { name: "avalanche", network: Network::new(43114), rpc: Some("https://api.avax.network/ext/bc/C/rpc") },
];

impl Choice {
    pub(super) fn is_devnet(self) -> bool {
        self.name == "devnet"
    }

    /// The endpoint to write when no `--rpc` is given. The error says what to get.
    pub(super) fn default_rpc(self) -> Result<&'static str, String> {
        self.rpc.ok_or_else(|| {
            format!(
                "the public endpoint of {} does not reliably keep state as old as its `finalized` block, which Bursar \
                 reads; get a URL with archive state from an RPC provider, and give it with --rpc URL",
                self.name
            )
        })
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

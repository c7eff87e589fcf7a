//! Reads an EVM chain over JSON-RPC, and finds out what became of a signed payment.
//!
//! Providers are honest but fallible: they limit ranges, batches and rates, and they lag. So every conclusion here
//! rests on something that a node showed, never on something that it left out.
//!
//! Reads use six methods: `eth_chainId`, `eth_getBlockByNumber`, `eth_call`, `eth_getLogs`,
//! `eth_getTransactionReceipt` and `eth_getTransactionByHash`.

mod bisect;
mod block;
mod config;
mod error;
mod fate;
mod hold;
mod inflow;
mod instrument;
mod limit;
mod log;
mod nonce;
mod rpc;
mod scan;
pub mod token;
mod transport;
mod wallet;

use std::{collections::BTreeMap, sync::Arc, time::Duration};

pub use alloy_primitives::B256;
use alloy_primitives::{Address, address};
pub use block::{Block, Finality};
use bursar_money::Network;
pub use config::{Config, NetworkConfig, Tuning};
pub use error::{ChainError, Rejection};
pub use hold::{Fate, Hold, Since};
pub use inflow::Inflow;
pub(crate) use log::Transaction;
pub use log::{Log, Receipt};
pub use nonce::NonceQuery;
pub use rpc::{Answer, Call};
pub use scan::{Cursor, Movement, Outflow, Scan};
pub use transport::{HttpTransport, Transport};

use crate::rpc::Provider;

/// Where Multicall3 is, on every chain that has it.
pub const MULTICALL: Address = address!("0xcA11bde05977b3631167028862bE2a173976CA11");

/// One network, seen through one provider. Clones share the connection and what was learned of its limits.
#[derive(Clone)]
pub struct Chain {
    provider: Arc<Provider>,
    finality: Finality,
    poll_interval: Duration,
}

/// The configured networks.
#[derive(Clone, Default)]
pub struct Chains(BTreeMap<Network, Chain>);

impl Chain {
    /// Sends nothing yet. The first read checks that the provider really serves `network`.
    pub fn new(network: Network, transport: Arc<dyn Transport>, tuning: Tuning) -> Self {
        let provider = Arc::new(Provider::new(network, transport, &tuning));
        Self { provider, finality: tuning.finality, poll_interval: tuning.poll_interval }
    }

    /// The network that this chain is.
    pub fn network(&self) -> Network {
        self.provider.network
    }

    /// How settled a block must be before anything is concluded from it.
    pub fn finality(&self) -> Finality {
        self.finality
    }

    /// How long a watcher should rest between looks.
    pub fn poll_interval(&self) -> Duration {
        self.poll_interval
    }

    /// The same chain, read at another finality.
    pub fn with_finality(&self, finality: Finality) -> Self {
        Self { finality, ..self.clone() }
    }
}

impl Chains {
    /// The chain of `network`, if it is configured.
    pub fn get(&self, network: Network) -> Option<&Chain> {
        self.0.get(&network)
    }

    /// Every chain, in order of chain id.
    pub fn iter(&self) -> impl Iterator<Item = &Chain> {
        self.0.values()
    }
}

impl FromIterator<Chain> for Chains {
    fn from_iter<I: IntoIterator<Item = Chain>>(chains: I) -> Self {
        Self(chains.into_iter().map(|chain| (chain.network(), chain)).collect())
    }
}

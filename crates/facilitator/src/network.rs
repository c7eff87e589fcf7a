//! The state that requests and the broadcaster share for one network.

use std::collections::BTreeSet;

use alloy_primitives::{Address, Bytes};
use bursar_chain::{Chain, ChainError, Finality, RpcCall};
use bursar_scheme::Instrument;
use parking_lot::Mutex;
use serde_json::json;
use tokio::sync::Notify;

use crate::{
    gas_market::{CachedGasMarket, GasMarket},
    journal::Account,
    key::Key,
};

pub(crate) struct NetworkState {
    /// Read at the newest block, since a seller cannot keep a buyer waiting for finality.
    pub(crate) chain: Chain,
    pub(crate) account: Account,
    /// Tells the broadcaster to look at once.
    pub(crate) wake: Notify,
    /// Tells requests that `progress` is new. A `watch` channel would wake them in a random order, and the simulation
    /// could not replay a run.
    pub(crate) progress_changed: Notify,
    pub(crate) progress: Mutex<Progress>,
    market: CachedGasMarket,
    /// The instruments' contracts that were seen to have code. They cannot lose it, so each is asked about only once.
    deployed: Mutex<BTreeSet<Address>>,
}

/// The journal as the broadcaster last saw it.
#[derive(Default)]
pub(crate) struct Progress {
    pub(crate) next_nonce: u64,
    pub(crate) pending: BTreeSet<u64>,
}

impl NetworkState {
    pub(crate) fn new(chain: &Chain, key: Key) -> Self {
        Self {
            chain: chain.with_finality(Finality::Latest),
            account: Account { network: chain.network(), key },
            wake: Notify::new(),
            progress_changed: Notify::new(),
            progress: Mutex::default(),
            market: CachedGasMarket::default(),
            deployed: Mutex::default(),
        }
    }

    pub(crate) async fn market(&self) -> Result<GasMarket, ChainError> {
        self.market.get(&self.chain, self.account.key.address).await
    }

    /// A contract that `instrument` needs and this chain lacks. A call to it would succeed, and transfer nothing.
    pub(crate) async fn missing_contract(&self, instrument: Instrument) -> Result<Option<Address>, ChainError> {
        for contract in [instrument.spender(), instrument.allowance_spender()].into_iter().flatten() {
            let is_known = self.deployed.lock().contains(&contract);
            if !is_known && !self.has_code(contract).await? {
                return Ok(Some(contract));
            }
            self.deployed.lock().insert(contract);
        }
        Ok(None)
    }

    pub(crate) async fn has_code(&self, address: Address) -> Result<bool, ChainError> {
        Ok(!self.chain.ask::<Bytes>(RpcCall::new("eth_getCode", json!([address, "latest"]))).await?.is_empty())
    }
}

impl Progress {
    pub(crate) fn is_past(&self, nonce: u64) -> bool {
        nonce < self.next_nonce && !self.pending.contains(&nonce)
    }
}

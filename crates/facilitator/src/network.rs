//! The state that requests and the broadcaster share for one network.

use std::collections::BTreeSet;
use std::sync::Arc;

use alloy_primitives::Address;
use arc_swap::ArcSwap;
use bursar_chain::{Chain, ChainError, Finality};
use bursar_host::Host;
use bursar_scheme::Instrument;
use parking_lot::Mutex;
use tokio::sync::Notify;

use crate::config::Settings;
use crate::journal::Account;
use crate::monitor::GasMonitor;
use crate::multicall::has_code;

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
    pub(crate) gas: GasMonitor,
    /// The contracts that were seen to have code. They cannot lose it, so each is asked about only once.
    deployed: Mutex<BTreeSet<Address>>,
}

/// The journal as the broadcaster last saw it.
#[derive(Default)]
pub(crate) struct Progress {
    pub(crate) next_nonce: u64,
    pub(crate) pending: BTreeSet<u64>,
}

impl NetworkState {
    pub(crate) fn new(chain: &Chain, settings: Arc<ArcSwap<Settings>>, host: Host) -> Self {
        Self {
            chain: chain.with_finality(Finality::Latest),
            account: Account { network: chain.network(), key: settings.load().key.clone() },
            wake: Notify::new(),
            progress_changed: Notify::new(),
            progress: Mutex::default(),
            gas: GasMonitor::new(chain.clone(), settings.clone(), host),
            deployed: Mutex::default(),
        }
    }

    /// A contract that `instrument` needs and this chain lacks. A call to it would succeed, and transfer nothing.
    pub(crate) async fn missing_contract(&self, instrument: Instrument) -> Result<Option<Address>, ChainError> {
        for contract in [instrument.spender(), instrument.allowance_spender()].into_iter().flatten() {
            if !self.has_contract(contract).await? {
                return Ok(Some(contract));
            }
        }
        Ok(None)
    }

    pub(crate) async fn has_contract(&self, contract: Address) -> Result<bool, ChainError> {
        let is_known = self.deployed.lock().contains(&contract);
        if !is_known && !has_code(&self.chain, contract).await? {
            return Ok(false);
        }
        self.deployed.lock().insert(contract);
        Ok(true)
    }
}

impl Progress {
    pub(crate) fn is_past(&self, nonce: u64) -> bool {
        nonce < self.next_nonce && !self.pending.contains(&nonce)
    }
}

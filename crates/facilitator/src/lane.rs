//! One network's share of the facilitator, where requests and the tender meet.

use std::collections::BTreeSet;

use bursar_chain::{Chain, ChainError, Finality};
use parking_lot::Mutex;
use tokio::sync::Notify;

use crate::{
    journal::Account,
    key::Key,
    market::{Market, RecentMarket},
};

pub(crate) struct Lane {
    /// Read at the newest block, since a seller cannot keep a buyer waiting for finality.
    pub(crate) chain: Chain,
    pub(crate) account: Account,
    /// Tells the tender to look at once.
    pub(crate) wake: Notify,
    /// Tells requests that `progress` is new. A `watch` channel would wake them in a random order, and the simulation
    /// could not replay a run.
    pub(crate) news: Notify,
    pub(crate) progress: Mutex<Progress>,
    market: RecentMarket,
}

/// The journal as the tender last saw it.
#[derive(Default)]
pub(crate) struct Progress {
    pub(crate) next_nonce: u64,
    pub(crate) pending: BTreeSet<u64>,
}

impl Lane {
    pub(crate) fn new(chain: &Chain, key: Key) -> Self {
        Self {
            chain: chain.with_finality(Finality::Latest),
            account: Account { network: chain.network(), key },
            wake: Notify::new(),
            news: Notify::new(),
            progress: Mutex::default(),
            market: RecentMarket::default(),
        }
    }

    pub(crate) async fn market(&self) -> Result<Market, ChainError> {
        self.market.get(&self.chain, self.account.key.address).await
    }
}

impl Progress {
    pub(crate) fn is_past(&self, nonce: u64) -> bool {
        nonce < self.next_nonce && !self.pending.contains(&nonce)
    }
}

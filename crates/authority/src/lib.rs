//! Decides on spending, reserves budget and signs receipts.
//!
//! A gateway's proposal becomes an action, which the gate judges and the ledger rules on in one durable step. From then
//! on only the chain can move the reservation: see [`Authority::start`].

mod ask;
mod authorize;
mod call;
mod config;
mod http;
mod ledger;
mod purchase;
mod receipts;
mod reconcile;
pub mod report;

use std::{collections::BTreeMap, sync::Arc};

use arc_swap::ArcSwap;
use bursar_chain::Chains;
use bursar_edge::Host;
use bursar_receipt::Report;
use bursar_store::{Group, Store};
pub use config::{Config, Settings};
pub use ledger::SCHEMA;
use parking_lot::Mutex;
pub use reconcile::ReconcileError;
use tokio::sync::OnceCell;

use crate::{
    ask::Ask,
    ledger::{decide::Ruling, wallets::WalletKey},
};

const ROLE: &str = "authority";

/// One instance of the authority. Clones are the same instance; others may share its database.
#[derive(Clone)]
pub struct Authority {
    settings: Arc<ArcSwap<Settings>>,
    store: Store,
    decisions: Group<Arc<Ask>, Ruling>,
    reports: Group<(Report, u64), bool>,
    chains: Chains,
    host: Host,
    /// The wallets that this instance has had a first look at.
    met: Arc<Mutex<BTreeMap<WalletKey, Arc<OnceCell<()>>>>>,
}

impl Authority {
    /// Starts nothing: until [`Authority::start`], reservations stay held.
    pub fn new(settings: Settings, store: Store, chains: Chains, host: Host) -> Self {
        Self {
            settings: Arc::new(ArcSwap::from_pointee(settings)),
            decisions: store.group(ledger::decide::decide),
            reports: store.group(ledger::purchases::hear),
            store,
            chains,
            host,
            met: Arc::default(),
        }
    }

    /// Later calls use this policy, key and these issuers. The listener and its callers stay as they were.
    pub fn reload(&self, settings: Settings) {
        self.settings.store(Arc::new(settings));
    }
}

//! Decides on spending, reserves budget and signs receipts.
//!
//! A gateway's proposal becomes an action, which the gate judges and the ledger rules on in one durable step, which
//! also adds to the evidence. From then on only the chain can move the reservation: see [`Authority::start`]. People
//! look on through [`report`] and step in through [`control`].

mod ask;
mod attempts;
mod authorize;
mod call;
mod config;
pub mod control;
mod crashes;
mod denials;
mod enquiry;
mod export;
mod http;
mod ledger;
mod month;
mod notify;
mod purchase;
mod receipts;
mod reconcile;
pub mod recovery;
pub mod report;
mod restore;
mod retry;
pub mod sample;
mod screen;
mod state;
mod upkeep;

use std::collections::BTreeMap;
use std::sync::Arc;

use arc_swap::ArcSwap;
use bursar_audit::Link;
use bursar_chain::Chains;
use bursar_host::Host;
use bursar_store::{Group, Store};
use parking_lot::Mutex;
use tokio::sync::OnceCell;
use tokio::time::Instant;

use crate::ask::Ask;
use crate::ledger::decide::Ruled;
use crate::ledger::reports::Heard;
use crate::ledger::wallets::WalletKey;
use crate::restore::Comparisons;
pub use config::{ApprovalsConfig, Config, EvidenceConfig, Settings};
pub use export::{Export, Period};
pub use ledger::SCHEMA;
pub use ledger::notices::NoticeKind;
pub use notify::{NotificationsConfig, WebhookConfig};
pub use reconcile::ReconcileError;

const ROLE: &str = "authority";

/// One instance of the authority. Clones are the same instance; others may share its database.
#[derive(Clone)]
pub struct Authority {
    settings: Arc<ArcSwap<Settings>>,
    store: Store,
    decisions: Group<Arc<Ask>, Ruled>,
    reports: Group<Heard, Option<u32>>,
    chains: Chains,
    host: Host,
    /// The wallets that this instance has had a first look at.
    met: Arc<Mutex<BTreeMap<WalletKey, Arc<OnceCell<()>>>>>,
    /// When this instance last began to read a wallet because a purchase lacked allowance. Locked while it reads.
    allowance_read_at: Arc<tokio::sync::Mutex<Option<Instant>>>,
    comparisons: Arc<Comparisons>,
    /// The last checkpoint that this instance saw.
    sealed: Arc<tokio::sync::Mutex<Link>>,
}

impl Authority {
    /// Starts nothing: until [`Authority::start`], reservations stay held.
    pub fn new(settings: Settings, store: Store, chains: Chains, host: Host) -> Self {
        Self {
            settings: Arc::new(ArcSwap::from_pointee(settings)),
            comparisons: Arc::new(Comparisons::new(host.clock.seconds())),
            decisions: store.group(ledger::decide::decide),
            reports: store.group(ledger::reports::hear),
            store,
            chains,
            host,
            met: Arc::default(),
            allowance_read_at: Arc::default(),
            sealed: Arc::default(),
        }
    }

    /// Starts reconciling each network, sealing the evidence, counting for new budgets, pruning and sending notifications.
    pub fn start(&self) {
        for chain in self.chains.iter() {
            self.host.tasks.background(self.clone().keep_reconciling(chain.clone()));
        }
        self.host.tasks.background(self.clone().keep_sealing());
        self.host.tasks.background(self.clone().keep_counting());
        self.host.tasks.background(self.clone().keep_pruning());
        self.host.tasks.background(self.clone().keep_notifying());
    }

    /// Later calls use these settings. The listener stays where it is.
    pub fn reload(&self, settings: Settings) {
        let new = Arc::new(settings);
        let old = self.settings.swap(new.clone());
        upkeep::log_budget_changes(&old.policy, &new.policy);
    }
}

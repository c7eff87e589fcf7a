//! The settings and services that a request works with, and the state that outlives a reload.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicI64};

use arc_swap::ArcSwapOption;
use bursar_chain::Chains;
use bursar_config::Rate;
use bursar_host::{Host, InFlight, TroubleKind};
use bursar_money::Network;
use bursar_screening::Screening;
use bursar_store::Store;
use parking_lot::Mutex;
use tokio::sync::{Notify, Semaphore, SemaphorePermit};

use crate::claim::Claims;
use crate::evidence::Evidence;
use crate::facilitator::{Breakers, Support};
use crate::funds::Funds;
use crate::outage::Outages;
use crate::presence::Presence;
use crate::recent_terms::RecentTerms;
use crate::settings::Settings;

/// How many reads for strangers can be ahead of a known payer's in the store's queue.
const STRANGERS_READS: usize = 16;

/// The paywall under one configuration. A request keeps the same one from start to end, whatever is reloaded meanwhile.
pub struct Seller {
    pub settings: Settings,
    pub claims: Claims,
    pub chains: Chains,
    pub host: Host,
    pub recent_terms: RecentTerms,
    /// The highest claim id that is known to have room for its result under these settings. 0 if room is short.
    pub room_through_claim: AtomicI64,
    pub shared: Arc<SharedState>,
}

/// The state that all configurations of one instance share.
pub struct SharedState {
    pub in_flight: InFlight,
    pub screening: Screening,
    strangers_reads: Semaphore,
    pub funds: Funds,
    pub presence: Presence,
    /// `None` until the facilitator has answered.
    pub support: ArcSwapOption<Support>,
    /// Whether the first request for `support` has ended, with an answer or without.
    pub has_asked_facilitator: AtomicBool,
    /// Whether the facilitator may have stopped serving a payee, so that the next refresh should test each one.
    pub should_probe: AtomicBool,
    pub breakers: Mutex<Breakers>,
    pub upstream_outages: Outages,
    pub facilitator_outages: Outages,
    /// When the last rest between rounds of confirmation began.
    pub confirmations_rested_at_ms: AtomicI64,
    /// These make the next refresh of `support` and of the servers' tools happen at once.
    pub ask_facilitator: Notify,
    pub ask_upstream: Notify,
}

impl Seller {
    pub fn new(settings: Settings, store: Store, chains: Chains, host: Host, shared: Arc<SharedState>) -> Self {
        let claims = Claims::new(store, host.clone(), settings.timing);
        let recent_terms = RecentTerms::new(settings.public_url.clone());
        Self { settings, claims, chains, host, recent_terms, room_through_claim: AtomicI64::new(0), shared }
    }

    pub fn failed_payments(&self) -> Rate {
        self.settings.entry.limits().failed_payments
    }

    /// Hold this during a read of the store that anyone can cause for free.
    pub async fn strangers_turn(&self) -> SemaphorePermit<'_> {
        self.shared.strangers_reads.acquire().await.expect("the semaphore is never closed")
    }

    pub fn evidence(&self, network: Network) -> Evidence<'_> {
        Evidence { chain: self.chains.get(network), needs_finality: self.settings.confirm_on_chain }
    }
}

impl SharedState {
    pub fn new(settings: &Settings, host: &Host) -> Self {
        Self {
            in_flight: InFlight::new(settings.entry.limits().in_flight()),
            screening: Screening::new(host.tasks.clone()),
            strangers_reads: Semaphore::new(STRANGERS_READS),
            funds: Funds::default(),
            presence: Presence::default(),
            support: ArcSwapOption::empty(),
            has_asked_facilitator: AtomicBool::new(false),
            should_probe: AtomicBool::new(false),
            breakers: Mutex::default(),
            upstream_outages: Outages::new(TroubleKind::UpstreamDown, host.clone()),
            facilitator_outages: Outages::new(TroubleKind::FacilitatorDown, host.clone()),
            confirmations_rested_at_ms: AtomicI64::default(),
            ask_facilitator: Notify::new(),
            ask_upstream: Notify::new(),
        }
    }
}

//! The x402 facilitator: verifies payments and settles them on chain.
//!
//! A request never broadcasts. It checks a payment, tries it out, and writes a signed transaction to the journal.
//! A tender for each network takes it from there to a block, and the request answers with what the journal then says.

mod check;
mod config;
mod fees;
mod http;
mod journal;
mod key;
mod lane;
mod market;
mod online;
mod payees;
mod payer;
mod refusal;
pub mod report;
mod settle;
mod tender;
mod verify;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use arc_swap::ArcSwap;
use bursar_chain::{Chain, Chains};
use bursar_host::{Host, InFlight};
use bursar_money::{Address, Network};
use bursar_store::{Group, Schema, Store};

use crate::check::Checked;
use crate::journal::{Admission, Settlement};
use crate::lane::Lane;
use crate::payees::FormerPayees;
use crate::refusal::{Reason, Refusal};
use crate::tender::Tender;
pub use config::{Config, Settings};

/// The facilitator's tables.
pub const SCHEMA: Schema = Schema { name: ROLE, migrations: &[include_str!("../migrations/1.sql")], conversions: &[] };

const ROLE: &str = "facilitator";
const PRUNE_EVERY: Duration = Duration::from_secs(60);
/// About what a payment by a key needs.
const USUAL_GAS: u64 = 150_000;

/// The role. Clones are the same instance.
#[derive(Clone)]
pub struct Facilitator {
    settings: Arc<ArcSwap<Settings>>,
    relayer: Address,
    former_payees: Arc<FormerPayees>,
    lanes: Arc<BTreeMap<Network, Arc<Lane>>>,
    store: Store,
    admissions: Group<Admission, Result<Settlement, Refusal>>,
    in_flight: InFlight,
    host: Host,
}

impl Facilitator {
    /// Nothing is broadcast until [`Facilitator::start`].
    pub fn new(settings: Settings, store: Store, chains: Chains, host: Host) -> Self {
        let lane = |chain: &Chain| (chain.network(), Arc::new(Lane::new(chain, settings.key.clone())));
        Self {
            relayer: settings.relayer(),
            former_payees: Arc::new(FormerPayees::new(host.clock.millis())),
            lanes: Arc::new(chains.iter().map(lane).collect()),
            admissions: store.group(|tx, admissions| admissions.iter().map(|it| journal::admit(tx, it)).collect()),
            in_flight: InFlight::new(settings.in_flight),
            settings: Arc::new(ArcSwap::from_pointee(settings)),
            store,
            host,
        }
    }

    /// Starts the background loops, which first take up whatever the journal holds unfinished. Call it once.
    pub fn start(&self) {
        for lane in self.lanes.values() {
            self.host.tasks.background(Tender::new(self.clone(), lane.clone()).run());
        }
        self.host.tasks.background(self.clone().prune());
    }

    /// Applies to later requests. The key, the listener and `inFlight` change only with a restart.
    pub fn reload(&self, settings: Settings) {
        self.former_payees.note_reload(&self.settings.load(), &settings, self.host.clock.millis());
        self.settings.store(Arc::new(settings));
    }

    /// Whether it could settle on every network: the journal and the node answer, and there is ether for gas.
    async fn check_ready(&self) -> Result<(), Refusal> {
        self.store.ping().await?;
        let settings = self.settings.load_full();
        for (network, lane) in self.lanes.iter() {
            if settings.serves(*network) {
                lane.market().await?.afford(USUAL_GAS, settings.max_fee_wei)?;
            }
        }
        Ok(())
    }

    fn lane(&self, payment: &Checked) -> Result<&Lane, Refusal> {
        let network = payment.asset.network;
        let unknown = || Reason::Unavailable.because(format!("the facilitator must be restarted to reach {network}"));
        self.lanes.get(&network).map(Arc::as_ref).ok_or_else(unknown)
    }

    async fn prune(self) {
        loop {
            let retain_millis = self.settings.load().retain.as_millis().try_into().unwrap_or(i64::MAX);
            let cutoff = self.host.clock.millis().saturating_sub(retain_millis);
            match self.store.write(move |tx| journal::prune(tx, cutoff)).await {
                Ok(true) => continue,
                Ok(false) => {}
                Err(error) => tracing::warn!(%error, "cannot prune the facilitator's journal"),
            }
            tokio::time::sleep(PRUNE_EVERY).await;
        }
    }
}

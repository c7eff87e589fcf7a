//! Charges for the tools of an unmodified MCP server.
//!
//! `door` lets a request in and prices it, `sale` takes a payment through the steps of selling, and `recovery`
//! finishes what a crash or a silent facilitator left open. `confirmation` checks every paid sale against the chain.
//! What they all know of a payment is its `claim`.

mod bazaar;
mod call;
mod check;
mod claim;
mod config;
mod confirmation;
mod departure;
mod door;
mod evidence;
mod facilitator;
mod free;
mod funds;
mod inventory;
mod listing;
mod online;
mod payees;
mod ping;
mod presence;
mod price;
mod progress;
mod recovery;
mod refund;
mod refusal;
pub mod report;
mod sale;
mod settings;
mod tool;

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use arc_swap::{ArcSwap, ArcSwapOption};
use axum::Router;
use axum::routing::any;
use bursar_chain::Chains;
use bursar_host::{Host, InFlight, health, trace};
use bursar_mcp::{Cancellations, resource_metadata};
use bursar_money::Network;
use bursar_store::{Store, StoreError};
use tokio::sync::Notify;

pub use crate::bazaar::BazaarConfig;
use crate::call::Binding;
use crate::claim::Claims;
pub use crate::claim::SCHEMA;
pub use crate::config::{Config, OfferConfig, UpstreamConfig};
use crate::evidence::Evidence;
use crate::facilitator::Support;
pub use crate::facilitator::{CdpConfig, FacilitatorConfig};
use crate::funds::Funds;
use crate::payees::LastNoted;
use crate::presence::Presence;
pub use crate::price::{Offer, PriceConfig};
pub use crate::refund::{RefundError, mark_refunded};
pub use crate::settings::Settings;

const ROLE: &str = "paywall";
/// What rules see as `mcp.tool.target`.
const TARGET: &str = "upstream";
const RECOVERY_REST: Duration = Duration::from_millis(500);
const CONFIRMATION_REST: Duration = Duration::from_secs(1);

/// The seller's role. Clones are the same instance.
#[derive(Clone)]
pub struct Paywall(Arc<ArcSwap<Shop>>);

/// The paywall as one request sees it from start to end, whatever is reloaded meanwhile.
struct Shop {
    settings: Settings,
    claims: Claims,
    chains: Chains,
    host: Host,
    payees_noted: LastNoted,
    lasting: Arc<Lasting>,
}

/// What a reload keeps.
struct Lasting {
    in_flight: InFlight,
    cancellations: Cancellations,
    funds: Funds,
    presence: Presence,
    /// `None` until the facilitator has answered.
    support: ArcSwapOption<Support>,
    /// `None` until the upstream has been asked, which only the bazaar needs.
    tools: ArcSwapOption<inventory::Tools>,
    /// Whether there is cause to doubt that the facilitator serves the payees.
    should_probe: AtomicBool,
    /// These end the pauses between questions to the facilitator and to the upstream.
    ask_facilitator: Notify,
    ask_upstream: Notify,
}

impl Paywall {
    /// Nothing runs until the [`Paywall::router`] is served and [`Paywall::start`] is called.
    pub fn new(settings: Settings, store: Store, chains: Chains, host: Host) -> Self {
        let lasting = Arc::new(Lasting {
            in_flight: InFlight::new(settings.entry.limits().in_flight()),
            cancellations: Cancellations::default(),
            funds: Funds::default(),
            presence: Presence::default(),
            support: ArcSwapOption::empty(),
            tools: ArcSwapOption::empty(),
            should_probe: AtomicBool::new(false),
            ask_facilitator: Notify::new(),
            ask_upstream: Notify::new(),
        });
        let claims = Claims::new(store, host.clone(), settings.timing);
        Self(Arc::new(ArcSwap::from_pointee(Shop {
            settings,
            claims,
            chains,
            host,
            payees_noted: LastNoted::default(),
            lasting,
        })))
    }

    /// Applies to requests that arrive from now on. The socket and `limits.inFlight` stay as they were.
    ///
    /// An upstream's process goes on unless its own settings have changed, and then ends with its last request.
    pub fn reload(&self, mut settings: Settings) {
        let Shop { settings: old, claims, chains, host, lasting, .. } = &*self.shop();
        if let (Some(running), Some(new)) = (&old.child, &settings.child) {
            running.protect_the_same_as(new);
        }
        match (&old.child, &settings.child) {
            (Some(running), Some(new)) if running.runs_the_same_as(new) => {
                (settings.upstream, settings.child) = (running.upstream(), Some(running.clone()));
            }
            (_, new) => new.iter().for_each(|child| child.start(host)),
        }
        let has_new_payees = settings.offers != old.offers;
        let claims = Claims::new(claims.store.clone(), host.clone(), settings.timing);
        self.0.store(Arc::new(Shop {
            settings,
            claims,
            chains: chains.clone(),
            host: host.clone(),
            payees_noted: LastNoted::default(),
            lasting: lasting.clone(),
        }));
        lasting.should_probe.fetch_or(has_new_payees, Relaxed);
        lasting.ask_facilitator.notify_one();
        lasting.ask_upstream.notify_one();
    }

    /// Both bindings, the health checks and the protected resource's metadata.
    pub fn router(&self) -> Router {
        let endpoint = |router: Router, binding: Binding| {
            let paywall = self.clone();
            router.route(binding.path(), any(move |request| paywall.shop().serve(binding, request)))
        };
        let (for_health, for_metadata) = (self.clone(), self.clone());
        trace::routes([Binding::Mcp, Binding::Http].into_iter().fold(Router::new(), endpoint), ROLE, &self.shop().host)
            .merge(health(move || for_health.shop().readiness()))
            .merge(resource_metadata(move || for_metadata.shop().settings.entry.clone()))
    }

    /// Starts recovery, confirmation and pruning, the upstream if it is a program, and finding out what it and the facilitator offer.
    pub fn start(&self) {
        let shop = self.shop();
        shop.settings.child.iter().for_each(|child| child.start(&shop.host));
        self.keep_asking(|it| &it.ask_facilitator, |shop| async move { shop.consult_facilitator().await });
        self.keep_asking(|it| &it.ask_upstream, |shop| async move { shop.study_tools().await });
        self.keep_working(RECOVERY_REST, |shop| async move { shop.recover().await });
        self.keep_working(CONFIRMATION_REST, |shop| async move { shop.confirm_sales().await });
    }

    /// Runs `ask` now, after each pause that it returns, and when `wake` is notified.
    fn keep_asking<Asking>(&self, wake: fn(&Lasting) -> &Notify, ask: impl Fn(Arc<Shop>) -> Asking + Send + 'static)
    where
        Asking: Future<Output = Duration> + Send,
    {
        let (paywall, lasting) = (self.clone(), self.shop().lasting.clone());
        self.shop().host.tasks.background(async move {
            loop {
                let asking = ask(paywall.shop());
                let _ = tokio::time::timeout(asking.await, wake(&lasting).notified()).await;
            }
        });
    }

    /// Runs `round` again and again, with a `rest` whenever it says that no more is due.
    fn keep_working<Round>(&self, rest: Duration, round: impl Fn(Arc<Shop>) -> Round + Send + 'static)
    where
        Round: Future<Output = Result<bool, StoreError>> + Send,
    {
        let paywall = self.clone();
        self.shop().host.tasks.background(async move {
            loop {
                let round = round(paywall.shop());
                match round.await {
                    Ok(true) => continue,
                    Ok(false) => {}
                    Err(error) => tracing::warn!(%error, "the paywall cannot attend to its claims"),
                }
                tokio::time::sleep(rest).await;
            }
        });
    }

    fn shop(&self) -> Arc<Shop> {
        self.0.load_full()
    }
}

impl Shop {
    fn evidence(&self, network: Network) -> Evidence<'_> {
        Evidence { chain: self.chains.get(network), confirm: self.settings.confirm_on_chain }
    }

    async fn readiness(self: Arc<Self>) -> Result<(), String> {
        let obstacles = [
            (self.host.tasks.is_draining(), "shutting down"),
            (self.settings.child.as_ref().is_some_and(|child| !child.is_up()), "the upstream's process is not up"),
            (
                self.settings.bazaar.is_some() && self.lasting.tools.load().is_none(),
                "still listing the upstream's tools",
            ),
        ];
        if let Some((_, obstacle)) = obstacles.into_iter().find(|(applies, _)| *applies) {
            return Err(obstacle.into());
        }
        if let Some(obstacle) = self.why_nothing_settles() {
            return Err(obstacle);
        }
        self.claims.store.ping().await.map_err(|_| "the paywall's store is unavailable".into())
    }
}

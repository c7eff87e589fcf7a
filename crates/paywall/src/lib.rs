//! Charges for the tools of an unmodified MCP server.
//!
//! `door` lets a request in and prices it, `sale` takes a payment through the steps of selling, and `recovery`
//! finishes what a crash or a silent facilitator left open. What all three know of a payment is its `claim`.

mod call;
mod check;
mod claim;
mod config;
mod door;
mod evidence;
mod facilitator;
mod listing;
mod online;
mod price;
mod recovery;
mod refund;
mod refusal;
pub mod report;
mod sale;
mod settings;
mod tool;

use std::sync::Arc;
use std::time::Duration;

use arc_swap::ArcSwap;
use axum::Router;
use axum::routing::any;
use bursar_chain::Chains;
use bursar_edge::{Host, InFlight, health, resource_metadata};
use bursar_money::Network;
use bursar_store::Store;

use crate::call::Binding;
use crate::claim::Claims;
pub use crate::claim::SCHEMA;
pub use crate::config::{Config, FacilitatorConfig, OfferConfig, UpstreamConfig};
use crate::evidence::Evidence;
pub use crate::price::{Offer, PriceConfig};
pub use crate::refund::{RefundError, mark_refunded};
pub use crate::settings::Settings;

const ROLE: &str = "paywall";
/// What rules see as `mcp.tool.target`.
const TARGET: &str = "upstream";
const RECOVERY_REST: Duration = Duration::from_millis(500);

/// The seller's role. Clones are the same instance.
#[derive(Clone)]
pub struct Paywall(Arc<ArcSwap<Shop>>);

/// The paywall as one request sees it from start to end, whatever is reloaded meanwhile.
struct Shop {
    settings: Settings,
    claims: Claims,
    chains: Chains,
    host: Host,
    in_flight: InFlight,
}

impl Paywall {
    /// Nothing runs until the [`Paywall::router`] is served and [`Paywall::start`] is called.
    pub fn new(settings: Settings, store: Store, chains: Chains, host: Host) -> Self {
        let in_flight = InFlight::new(settings.entry.limits().in_flight());
        let claims = Claims { store, host: host.clone(), timing: settings.timing };
        Self(Arc::new(ArcSwap::from_pointee(Shop { settings, claims, chains, host, in_flight })))
    }

    /// Applies to requests that arrive from now on. The socket and `limits.inFlight` stay as they were.
    pub fn reload(&self, settings: Settings) {
        let Shop { claims, chains, host, in_flight, .. } = &*self.shop();
        let claims = Claims { store: claims.store.clone(), host: host.clone(), timing: settings.timing };
        let (chains, host, in_flight) = (chains.clone(), host.clone(), in_flight.clone());
        self.0.store(Arc::new(Shop { settings, claims, chains, host, in_flight }));
    }

    /// Both bindings, the health checks and the protected resource's metadata.
    pub fn router(&self) -> Router {
        let endpoint = |router: Router, binding: Binding| {
            let paywall = self.clone();
            router.route(binding.path(), any(move |request| paywall.shop().serve(binding, request)))
        };
        let (for_health, for_metadata) = (self.clone(), self.clone());
        [Binding::Mcp, Binding::Http]
            .into_iter()
            .fold(Router::new(), endpoint)
            .merge(health(move || for_health.shop().readiness()))
            .merge(resource_metadata(move || for_metadata.shop().settings.entry.clone()))
    }

    /// Starts recovery and pruning in the background.
    pub fn start(&self) {
        let paywall = self.clone();
        self.shop().host.tasks.background(async move {
            loop {
                match paywall.shop().recover().await {
                    Ok(true) => continue,
                    Ok(false) => {}
                    Err(error) => tracing::warn!(%error, "the paywall cannot attend to its claims"),
                }
                tokio::time::sleep(RECOVERY_REST).await;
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
        if self.host.tasks.is_draining() {
            return Err("shutting down".into());
        }
        self.claims.store.ping().await.map_err(|_| "the paywall's store is unavailable".into())
    }
}

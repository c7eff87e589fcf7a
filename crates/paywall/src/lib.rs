//! Charges for the tools of unmodified MCP servers, and for plain HTTP APIs.
//!
//! `door` admits, prices and classifies a request. `sale` takes a payment through the steps of selling, and `recovery`
//! finishes what a crash or a silent facilitator left open. `confirmation` checks every paid sale against the chain.
//! They share what they know of a payment through its `claim`.

mod announcing;
mod api;
mod bazaar;
mod binding;
mod blocking;
mod call;
mod capacity;
mod check;
mod claim;
mod config;
mod confirmation;
mod customer;
mod departure;
mod door;
mod download;
mod evidence;
mod facilitator;
mod finding;
mod free;
mod funds;
mod inventory;
mod listing;
mod names;
mod offer;
mod online;
mod outage;
mod passing;
mod payment;
mod ping;
mod presence;
mod price;
mod progress;
mod recent_terms;
mod recovery;
pub mod refund;
mod refusal;
pub mod report;
mod request;
mod response;
mod retention;
mod room;
mod run;
mod sale;
mod seller;
mod server;
mod settings;
mod tool;
mod upstream_watch;
mod upstreams;
mod validity;

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use arc_swap::ArcSwap;
use axum::Router;
use axum::routing::any;
use bursar_chain::Chains;
use bursar_host::{Host, health, readiness, trace};
use bursar_mcp::{resource_metadata, with_cors};
use bursar_store::{Obstacle, Store, StoreError};
use futures_util::FutureExt;
use tokio::sync::Notify;

pub use crate::bazaar::BazaarConfig;
pub use crate::blocking::{BlockError, block, unblock};
pub use crate::claim::SCHEMA;
pub use crate::config::{ApiConfig, Config, OfferConfig, ServerConfig, TransferMethod, UpstreamConfig};
pub use crate::facilitator::{CdpConfig, FacilitatorConfig};
use crate::names::{ROLE, UNNAMED};
pub use crate::offer::Offer;
use crate::offer::Scheme;
pub use crate::price::PriceConfig;
use crate::seller::{Seller, SharedState};
use crate::server::McpServer;
pub use crate::settings::Settings;
pub use crate::upstreams::check_name;

const RECOVERY_INTERVAL: Duration = Duration::from_millis(500);
const REFUND_INTERVAL: Duration = Duration::from_millis(500);
const ARCHIVE_INTERVAL: Duration = Duration::from_secs(1);
const CONFIRMATION_INTERVAL: Duration = Duration::from_secs(1);
const RETENTION_INTERVAL: Duration = Duration::from_secs(60);
const ROOM_INTERVAL: Duration = Duration::from_secs(1);
const ANNOUNCEMENT_INTERVAL: Duration = Duration::from_secs(1);
const PROBE_INTERVAL: Duration = Duration::from_secs(1);

/// The seller's role. Clones are the same instance.
#[derive(Clone)]
pub struct Paywall(Arc<ArcSwap<Seller>>);

impl Paywall {
    /// Nothing runs until the [`Paywall::router`] is served and [`Paywall::start`] is called.
    pub fn new(settings: Settings, store: Store, chains: Chains, host: Host) -> Self {
        let shared = Arc::new(SharedState::new(&settings, &host));
        Self(Arc::new(ArcSwap::from_pointee(Seller::new(settings, store, chains, host, shared))))
    }

    /// Applies to requests that arrive from now on. The socket and `limits.inFlight` stay as they were.
    ///
    /// A server's process goes on unless its own settings have changed, and then ends with its last request.
    pub fn reload(&self, mut settings: Settings) {
        let Seller { settings: old, claims, chains, host, shared, .. } = &*self.seller();
        for server in &mut settings.servers {
            let server = Arc::get_mut(server).expect("no request has these settings yet");
            server.take_over(old.server(&server.name).map(Arc::as_ref), host);
        }
        let has_new_payees = settings.offers != old.offers;
        let has_new_facilitator = settings.facilitator.url != old.facilitator.url;
        let seller = Seller::new(settings, claims.store.clone(), chains.clone(), host.clone(), shared.clone());
        self.0.store(Arc::new(seller));
        self.seller().review_breakers(has_new_facilitator);
        self.seller().forget_withdrawn_listings();
        shared.should_probe.fetch_or(has_new_payees, Relaxed);
        shared.ask_facilitator.notify_one();
        shared.ask_upstream.notify_one();
    }

    /// The servers and APIs, the health checks and the protected resource's metadata.
    pub fn router(&self) -> Router {
        let (for_mcp, for_api, for_others) = (self.clone(), self.clone(), self.clone());
        let serve_mcp = any(move |request| for_mcp.seller().serve_mcp(request));
        let serve_api = any(move |request| for_api.seller().serve_api(request));
        let (for_health, for_retries, for_entry) = (self.clone(), self.clone(), self.clone());
        let (entry, host) = (move || for_entry.seller().settings.entry.clone(), self.seller().host.clone());
        let calls = ["/mcp", "/mcp/", "/mcp/402", "/mcp/402/", "/mcp/{*name}"].into_iter();
        let calls =
            calls.fold(Router::new().route("/http/{*path}", serve_api), |all, path| all.route(path, serve_mcp.clone()));
        let routes = trace::routes(calls, ROLE, &host)
            .merge(health(move || for_health.seller().readiness()))
            .route("/readyz/retries", readiness(move || for_retries.seller().readiness_for_retries()))
            .merge(resource_metadata(entry.clone()))
            .fallback(async move || for_others.seller().unknown_path());
        with_cors(routes, entry, &host)
    }

    /// Starts the background tasks, and the servers that are programs.
    pub fn start(&self) {
        let seller = self.seller();
        seller.settings.servers.iter().flat_map(|server| &server.child).for_each(|child| child.start(&seller.host));
        self.refresh_forever(|it| &it.ask_facilitator, |seller| async move { seller.refresh_support().await });
        self.refresh_forever(|it| &it.ask_upstream, |seller| async move { seller.refresh_tools().await });
        self.repeat_forever(RECOVERY_INTERVAL, |seller| async move { seller.recover().await });
        self.repeat_forever(CONFIRMATION_INTERVAL, |seller| async move { seller.confirm_sales().await });
        self.repeat_forever(REFUND_INTERVAL, |seller| async move { seller.work_on_refunds().await.map(|()| false) });
        self.repeat_forever(ARCHIVE_INTERVAL, |seller| async move { seller.claims.archive().await });
        self.repeat_forever(RETENTION_INTERVAL, |seller| async move { seller.prune_history().await });
        self.repeat_forever(ROOM_INTERVAL, |seller| async move { seller.measure_room().await });
        self.repeat_forever(ANNOUNCEMENT_INTERVAL, |seller| async move { seller.announce_sales().await });
        self.repeat_forever(PROBE_INTERVAL, |seller| seller.watch_upstreams().map(|()| Ok(false)));
        self.repeat_forever(PROBE_INTERVAL, |seller| seller.watch_facilitator().map(|()| Ok(false)));
        self.repeat_forever(PROBE_INTERVAL, |seller| async move {
            seller.probe_where_stopped().await;
            Ok(false)
        });
    }

    /// Runs `ask` now, and again after the pause that it returns or when `wake` is notified.
    fn refresh_forever<Asking>(
        &self,
        wake: fn(&SharedState) -> &Notify,
        ask: impl Fn(Arc<Seller>) -> Asking + Send + 'static,
    ) where
        Asking: Future<Output = Duration> + Send,
    {
        let (paywall, shared) = (self.clone(), self.seller().shared.clone());
        self.seller().host.tasks.background(async move {
            loop {
                let asking = ask(paywall.seller());
                let _ = tokio::time::timeout(asking.await, wake(&shared).notified()).await;
            }
        });
    }

    /// Runs `round` again and again, and pauses for `rest` whenever it says that no more is due.
    fn repeat_forever<Round>(&self, rest: Duration, round: impl Fn(Arc<Seller>) -> Round + Send + 'static)
    where
        Round: Future<Output = Result<bool, StoreError>> + Send,
    {
        let paywall = self.clone();
        self.seller().host.tasks.background(async move {
            loop {
                let round = round(paywall.seller());
                match round.await {
                    Ok(true) => continue,
                    Ok(false) => {}
                    Err(error) => tracing::warn!(%error, "a background round over the paywall's claims failed"),
                }
                tokio::time::sleep(rest).await;
            }
        });
    }

    fn seller(&self) -> Arc<Seller> {
        self.0.load_full()
    }
}

impl Seller {
    async fn readiness(self: Arc<Self>) -> Result<(), String> {
        let is_down = |server: &&Arc<McpServer>| server.child.as_ref().is_some_and(|child| !child.is_up());
        let down = self.settings.servers.iter().find(is_down).map(|server| match server.name.as_str() {
            UNNAMED => "the upstream's process is not up".to_owned(),
            name => format!("the process of the server {name} is not up"),
        });
        let obstacles = [
            (self.host.tasks.is_draining(), "shutting down"),
            (down.is_some(), down.as_deref().unwrap_or_default()),
            (
                self.settings.bazaar.is_some()
                    && self.settings.servers.iter().any(|it| it.state.tools.load().is_none()),
                "still listing the upstream's tools",
            ),
            (
                self.settings.schemes.contains(&Scheme::Upto) && !self.shared.has_asked_facilitator.load(Relaxed),
                "still asking the facilitator for its address",
            ),
        ];
        if let Some((_, obstacle)) = obstacles.into_iter().find(|(applies, _)| *applies) {
            return Err(obstacle.into());
        }
        let schemes = self.settings.schemes;
        if let Some(obstacle) = self.why_nothing_settles(schemes).or_else(|| self.why_sales_are_stopped(schemes)) {
            return Err(obstacle);
        }
        self.claims.store.check().await.map_err(|obstacle| obstacle.to_string())?;
        let shortage = self.shortage().await.map_err(|cause| Obstacle::Down(cause).to_string())?;
        shortage.map_or(Ok(()), |shortage| Err(shortage.to_string()))
    }

    /// What stops sales usually stops them on every instance. A load balancer must still let buyers fetch what they are owed.
    async fn readiness_for_retries(self: Arc<Self>) -> Result<(), String> {
        if self.host.tasks.is_draining() {
            return Err("shutting down".into());
        }
        self.claims.store.ping().await.map_err(|cause| Obstacle::Down(cause).to_string())
    }
}

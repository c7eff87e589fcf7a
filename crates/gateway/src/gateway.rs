//! The role itself: starting it, reloading it, and its HTTP routes.

use std::sync::atomic::Ordering;
use std::sync::{Arc, Weak};

use arc_swap::ArcSwap;
use axum::Router;
use axum::extract::State;
use axum::routing::any;
use bursar_host::{Host, health, trace, unknown_path};
use bursar_mcp::{resource_metadata, with_cors};
use bursar_receipt::{Authorize, Sign};

use crate::config::Settings;
use crate::memory::{Memory, READ_RESTRICTIONS_EVERY};
use crate::pacing::paced;
use crate::peers::{LocalPeers, MissingPeer};
use crate::state::GatewayState;
use crate::{cards, http_api, relay};

const WHERE_TO_GO: &str = "use /mcp or /mcp/NAME for MCP over Streamable HTTP, and /http/NAME/… for a plain HTTP API";

/// A running gateway. Clones share everything.
#[derive(Clone)]
pub struct Gateway {
    state: Arc<ArcSwap<GatewayState>>,
    local: LocalPeers,
}

impl Gateway {
    /// A gateway, ready to serve. `authority` and `signer` are the roles in this process, if any; one that `payments`
    /// gives a URL for is reached there instead. What outlives a request runs on `host.tasks`.
    pub fn new(
        settings: Settings,
        authority: Option<Arc<dyn Authorize>>,
        signer: Option<Arc<dyn Sign>>,
        host: Host,
    ) -> Result<Self, MissingPeer> {
        let local = LocalPeers { authority, signer };
        let memory = Arc::new(Memory::new(settings.entry.limits(), &host));
        let state = Arc::new(ArcSwap::from_pointee(GatewayState::new(settings, memory, &local, host.clone())?));
        host.tasks.background(follow_restrictions(Arc::downgrade(&state)));
        Ok(Self { state, local })
    }

    /// Uses these settings for every request from now on. The listener, `limits.inFlight` and `limits.openRequests`
    /// stay as they were.
    pub fn reload(&self, settings: Settings) -> Result<(), MissingPeer> {
        let old = self.state.load();
        self.state.store(Arc::new(GatewayState::new(settings, old.memory.clone(), &self.local, old.host.clone())?));
        old.is_replaced.store(true, Ordering::Relaxed);
        Ok(())
    }

    /// `/mcp`, `/mcp/NAME`, `/http/NAME/…`, `/cards`, the OAuth resource metadata, `/healthz` and `/readyz`.
    pub fn router(&self) -> Router {
        let (ready, state) = (self.state.clone(), self.state.clone());
        let mcp =
            any(async |State(gateway): State<Self>, request| relay::serve(gateway.state.load_full(), request).await);
        let http =
            any(async |State(gateway): State<Self>, request| http_api::serve(gateway.state.load_full(), request).await);
        let cards =
            any(async |State(gateway): State<Self>, request| cards::serve(&gateway.state.load_full(), request).await);
        let plain =
            Router::new().route("/http/{*path}", http).route("/cards", cards.clone()).route("/cards/{id}", cards);
        let calls = ["/mcp", "/mcp/", "/mcp/{target}", "/mcp/{target}/"]
            .into_iter()
            .fold(plain, |calls, path| calls.route(path, mcp.clone()));
        let (entry, host) = (move || state.load().settings.entry.clone(), self.state.load().host.clone());
        let routes = paced(trace::routes(calls.with_state(self.clone()), crate::ROLE, &host))
            .merge(resource_metadata(entry.clone()))
            .merge(health(move || ready.load_full().readiness()))
            .fallback(async || unknown_path(WHERE_TO_GO));
        with_cors(routes, entry, &host)
    }
}

/// Keeps the copy of the freezes and revocations current, and the approvals that are awaited, for as long as the
/// gateway exists.
async fn follow_restrictions(state: Weak<ArcSwap<GatewayState>>) {
    while let Some(current) = state.upgrade().map(|state| state.load_full()) {
        let next = tokio::time::sleep(READ_RESTRICTIONS_EVERY);
        if let Some(buyer) = &current.buyer {
            let Memory { restrictions, approvals, .. } = &*current.memory;
            tokio::join!(biased; restrictions.refresh(&buyer.peers), approvals.refresh(&buyer.peers));
            buyer.release_frozen_slots();
        }
        next.await;
    }
}

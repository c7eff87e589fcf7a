//! The role itself: its routes, and step 1 of buying.

use std::sync::Arc;

use arc_swap::ArcSwap;
use axum::Router;
use axum::body::Body;
use axum::extract::{Request, State};
use axum::response::Response;
use axum::routing::any;
use bursar_edge::{Admitted, Host, Rejection, health, resource_metadata, respond, trace};
use bursar_receipt::{Authorize, Code, Sign};
use bursar_wire::x402::has_payment_material;
use http::StatusCode;
use serde_json::Value;

use crate::call::{Call, OWN_PAYMENT};
use crate::config::{Settings, Target};
use crate::memory::Memory;
use crate::peers::{LocalPeers, MissingPeer, Peers};
use crate::purchase::Buyer;
use crate::refusal::reject;

/// A running gateway. Clones share everything.
#[derive(Clone)]
pub struct Gateway {
    current: Arc<ArcSwap<Current>>,
    memory: Arc<Memory>,
    local: LocalPeers,
    host: Host,
}

/// What a reload replaces. A request loads it once.
struct Current {
    settings: Settings,
    buyer: Option<Arc<Buyer>>,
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
        let memory = Arc::new(Memory::new(settings.entry.limits().in_flight()));
        let current = Current::new(settings, &memory, &local, &host)?;
        Ok(Self { current: Arc::new(ArcSwap::from_pointee(current)), memory, local, host })
    }

    /// Uses these settings for every request from now on. The listener and `limits.inFlight` stay as they were.
    pub fn reload(&self, settings: Settings) -> Result<(), MissingPeer> {
        self.current.store(Arc::new(Current::new(settings, &self.memory, &self.local, &self.host)?));
        Ok(())
    }

    /// `/mcp`, `/mcp/NAME`, the OAuth resource metadata, `/healthz` and `/readyz`.
    pub fn router(&self) -> Router {
        let (ready, current) = (self.clone(), self.current.clone());
        let calls = Router::new().route("/mcp", any(serve)).route("/mcp/{target}", any(serve)).with_state(self.clone());
        trace::routes(calls, ROLE, &self.host)
            .merge(resource_metadata(move || current.load().settings.entry.clone()))
            .merge(health(move || ready.clone().readiness()))
    }

    async fn readiness(self) -> Result<(), String> {
        let Some(buyer) = self.current.load().buyer.clone() else { return Ok(()) };
        self.memory.wallet.address(&buyer.peers).await.map(drop).map_err(|_| "the signer is unavailable".into())
    }

    /// Everything but a tool call is free, or is not had at all.
    async fn relay_free(&self, admitted: &Admitted, target: &Target) -> Result<Response, Rejection> {
        let message = admitted.message.as_ref();
        let id = message.and_then(|message| message.id());
        if message.is_some_and(|message| has_payment_material(&admitted.headers, message)) {
            return Ok(self.reject(StatusCode::BAD_REQUEST, Code::AgentPaymentRefused.into(), id, OWN_PAYMENT));
        }
        self.memory.lines.hear(admitted);
        let response = target.upstream.relay(admitted, &self.host).await?;
        if response.status() == StatusCode::PAYMENT_REQUIRED {
            let why = "The vendor charges for this request, and the gateway pays for tool calls only. Tell the vendor.";
            return Ok(self.reject(StatusCode::BAD_GATEWAY, Code::UnsupportedTerms.into(), id, why));
        }
        Ok(response)
    }

    fn reject(&self, status: StatusCode, code: &'static str, id: Option<&Value>, why: &str) -> Response {
        reject(status, code, id, why, &self.host).map(Body::from)
    }
}

async fn serve(State(gateway): State<Gateway>, request: Request) -> Result<Response, Rejection> {
    let (current, host) = (gateway.current.load_full(), &gateway.host);
    let Current { settings, buyer } = &*current;
    let target = current.target(request.uri().path());

    // 1. Entry. The token comes first, so that a stranger cannot learn which targets exist.
    let arrival = settings.entry.receive(request, host).await?;
    let id = arrival.id();
    let Some(target) = target else {
        let why = "No target is served at this path. Use /mcp/NAME, with a name from the gateway's `targets`.";
        return Ok(gateway.reject(StatusCode::NOT_FOUND, "UNKNOWN_TARGET", id.as_ref(), why));
    };
    let admitted = settings.entry.admit(arrival, &target.name, host)?;

    let Some(buyer) = buyer.clone() else { return target.upstream.relay(&admitted, host).await };
    if admitted.message.as_ref().is_none_or(|message| message.tool().is_none()) {
        return gateway.relay_free(&admitted, target).await;
    }
    Ok(match Call::new(admitted, target.clone()) {
        Ok(call) => respond(host, move |responder| async move { buyer.serve(&call, responder).await }).await,
        Err(why) => gateway.reject(StatusCode::BAD_REQUEST, "MALFORMED", id.as_ref(), &why),
    })
}

impl Current {
    fn new(settings: Settings, memory: &Arc<Memory>, local: &LocalPeers, host: &Host) -> Result<Self, MissingPeer> {
        let Some(payments) = settings.payments.clone() else { return Ok(Self { settings, buyer: None }) };
        let peers = Peers::new(&payments, local, host)?;
        let buyer =
            Buyer { payments, peers, entry: settings.entry.clone(), memory: memory.clone(), host: host.clone() };
        Ok(Self { settings, buyer: Some(Arc::new(buyer)) })
    }

    fn target(&self, path: &str) -> Option<&Arc<Target>> {
        let targets = &self.settings.targets;
        match path.strip_prefix("/mcp/") {
            Some(name) => targets.get(name),
            None => targets.values().next().filter(|_| targets.len() == 1),
        }
    }
}

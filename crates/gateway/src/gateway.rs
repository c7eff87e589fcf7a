//! The role itself: its routes, and step 1 of buying.

use std::sync::{Arc, Weak};

use arc_swap::ArcSwap;
use axum::Router;
use axum::body::Body;
use axum::extract::{Request, State};
use axum::response::Response;
use axum::routing::any;
use bursar_host::{Host, health, trace};
use bursar_mcp::client::needs_reconnect;
use bursar_mcp::{Admitted, Arrival, Limits, Rejection, resource_metadata, respond};
use bursar_receipt::{Authorize, Code, Refusal, Sign};
use bursar_wire::x402::has_payment_material;
use http::StatusCode;
use serde_json::Value;

use crate::call::{Call, OWN_PAYMENT};
use crate::config::{Protocol, Settings, Target};
use crate::line::Line;
use crate::memory::{Memory, READ_FREEZES_EVERY};
use crate::peers::{LocalPeers, MissingPeer, Peers};
use crate::purchase::{Buyer, Seen, witness};
use crate::refusal::reject;
use crate::wait::Wait;
use crate::{catalogue, plain, unless};

/// A running gateway. Clones share everything.
#[derive(Clone)]
pub struct Gateway {
    desk: Arc<ArcSwap<Desk>>,
    local: LocalPeers,
}

/// The gateway under one version of its settings. A reload replaces it, and a request loads it once.
pub struct Desk {
    pub settings: Settings,
    pub buyer: Option<Buyer>,
    pub memory: Arc<Memory>,
    pub host: Host,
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
        let memory = Arc::new(Memory::new(settings.entry.limits().in_flight(), &host));
        let desk = Arc::new(ArcSwap::from_pointee(Desk::new(settings, memory, &local, host.clone())?));
        host.tasks.background(follow_freezes(Arc::downgrade(&desk)));
        Ok(Self { desk, local })
    }

    /// Uses these settings for every request from now on. The listener and `limits.inFlight` stay as they were.
    pub fn reload(&self, settings: Settings) -> Result<(), MissingPeer> {
        let old = self.desk.load();
        self.desk.store(Arc::new(Desk::new(settings, old.memory.clone(), &self.local, old.host.clone())?));
        Ok(())
    }

    /// `/mcp`, `/mcp/NAME`, `/http/NAME/…`, the OAuth resource metadata, `/healthz` and `/readyz`.
    pub fn router(&self) -> Router {
        let (ready, desk) = (self.desk.clone(), self.desk.clone());
        let mcp = any(async |State(gateway): State<Self>, request| serve(gateway.desk.load_full(), request).await);
        let http =
            any(async |State(gateway): State<Self>, request| plain::serve(gateway.desk.load_full(), request).await);
        let calls = Router::new().route("/mcp", mcp.clone()).route("/mcp/{target}", mcp).route("/http/{*path}", http);
        trace::routes(calls.with_state(self.clone()), crate::ROLE, &self.desk.load().host)
            .merge(resource_metadata(move || desk.load().settings.entry.clone()))
            .merge(health(move || ready.load_full().readiness()))
    }
}

/// Keeps the copy of the freezes current, for as long as the gateway exists.
async fn follow_freezes(desk: Weak<ArcSwap<Desk>>) {
    while let Some(current) = desk.upgrade().map(|desk| desk.load_full()) {
        let next = tokio::time::sleep(READ_FREEZES_EVERY);
        if let Some(buyer) = &current.buyer {
            current.memory.freezes.refresh(&buyer.peers).await;
        }
        next.await;
    }
}

async fn serve(desk: Arc<Desk>, request: Request) -> Result<Response, Rejection> {
    let Desk { settings, host, .. } = &*desk;

    // 1. Entry. The token comes first, so that a stranger cannot learn which targets exist.
    let arrival = settings.entry.receive(request, host).await?;
    let target = match arrival.uri.path().strip_prefix("/mcp/") {
        Some(name) => settings.target(name, Protocol::Mcp),
        None if settings.catalogue.is_served => return catalogue::serve(desk, arrival).await,
        None => settings.mcp_targets().next(),
    };
    let id = arrival.id();
    let Some(target) = target.cloned() else {
        let why = "No MCP target is served at this path. Use /mcp/NAME, with a name from the gateway's `targets`.";
        return Ok(desk.reject(StatusCode::NOT_FOUND, "UNKNOWN_TARGET", id.as_ref(), why));
    };
    let admitted = settings.entry.admit(arrival, &target.name, host)?;

    if !target.is_paid_for() {
        return target.upstream.relay(&admitted, host).await;
    }
    if admitted.message.as_ref().is_none_or(|message| message.tool().is_none()) {
        return desk.relay_free(&admitted, &target).await;
    }
    let wait = Wait::begin(&admitted, host);
    let call = match Call::of_tool(admitted, target, wait) {
        Ok(call) => call,
        Err(why) => return Ok(desk.malformed(id.as_ref(), &why)),
    };
    let own = desk.clone();
    let work = move |responder| async move {
        let line = Line::mcp(&call.admitted, responder, None, &own.memory.cancellations);
        own.answer(&call, line).await;
    };
    Ok(respond(host, work).await)
}

/// Whether the vendor gave neither a result nor terms, for a reason that is not the agent's to mend first.
fn is_fruitless(seen: &Result<Seen, Refusal>) -> bool {
    match seen {
        Ok(Seen::Free(_) | Seen::Priced(_)) => false,
        Ok(Seen::Declined(answer)) => !needs_reconnect(answer),
        Ok(Seen::Download(download)) => !download.head.status().is_success(),
        Err(refusal) => matches!(refusal.code, Code::Unavailable | Code::UnsupportedTerms | Code::PolicyDenied),
    }
}

impl Desk {
    /// Answers one call, with at most one payment. It runs detached, so it outlives an agent that hangs up.
    pub async fn answer(&self, call: &Call, mut line: Line) {
        // 2. Witness. Nothing is at stake yet, so a closed connection cancels the call, as it would at the vendor.
        let closed = line.closed();
        let seeing =
            async { witness(call, self.screen(call).await?, &self.settings, &self.host, Some(&mut line)).await };
        if let Some(seen) = unless(closed, seeing).await {
            self.act_on(seen, call, line).await;
        }
    }

    /// Passes on what was free, and buys what has a price. Where there is neither, the call may be a retry.
    pub async fn act_on(&self, seen: Result<Seen, Refusal>, call: &Call, mut line: Line) {
        if let (true, Some(buyer), Some(identity)) = (is_fruitless(&seen), &self.buyer, &call.admitted.caller) {
            let Some(back) = Box::pin(buyer.rejoin(call, identity, seen.as_ref().err(), line)).await else { return };
            line = back;
        }
        match seen {
            Ok(Seen::Free(response) | Seen::Declined(response)) => _ = line.finish(response).await,
            Ok(Seen::Download(mut download)) => _ = line.pour(&mut download).await,
            Ok(Seen::Priced(witnessed)) => match self.buyer_for(&call.admitted) {
                Ok((buyer, identity)) => buyer.buy(call, &identity, &witnessed, line).await,
                Err(rejection) => _ = line.finish(rejection.into()).await,
            },
            Err(refusal) => line.refuse(refusal.into(), call.about(), &self.host).await,
        }
    }

    /// Who pays and for whom, in a gateway that pays. No mode lets an anonymous caller spend.
    pub fn buyer_for(&self, request: &Arrival) -> Result<(&Buyer, Arc<bursar_identity::Identity>), Rejection> {
        let buyer = self.buyer.as_ref().expect("only a gateway that pays reads terms, or has routes or tools");
        Ok((buyer, self.settings.entry.require_caller(request, &self.host)?))
    }

    pub fn limits(&self) -> &Limits {
        self.settings.entry.limits()
    }

    pub fn reject(&self, status: StatusCode, code: &'static str, id: Option<&Value>, why: &str) -> Response {
        reject(status, code, id, why, &self.host).map(Body::from)
    }

    pub fn malformed(&self, id: Option<&Value>, why: &str) -> Response {
        self.reject(StatusCode::BAD_REQUEST, "MALFORMED", id, why)
    }

    fn new(settings: Settings, memory: Arc<Memory>, local: &LocalPeers, host: Host) -> Result<Self, MissingPeer> {
        let buyer = settings.payments.clone().map(|payments| {
            let (peers, limits) = (Peers::new(&payments, local, &host)?, *settings.entry.limits());
            Ok(Buyer { payments, peers, limits, memory: memory.clone(), host: host.clone() })
        });
        Ok(Self { buyer: buyer.transpose()?, settings, memory, host })
    }

    async fn readiness(self: Arc<Self>) -> Result<(), String> {
        let Some(buyer) = &self.buyer else { return Ok(()) };
        buyer.peers.payer().await.map_err(|_| "the signer is unavailable")?;
        self.memory.freezes.get(&buyer.peers).await.map_err(|_| "the freezes have not been read from the authority")?;
        Ok(())
    }

    /// Everything but a tool call is free, or is not had at all.
    async fn relay_free(&self, admitted: &Admitted, target: &Target) -> Result<Response, Rejection> {
        let message = admitted.message.as_ref();
        let id = message.and_then(|message| message.id());
        if message.is_some_and(|message| has_payment_material(&admitted.headers, message)) {
            return Ok(self.reject(StatusCode::BAD_REQUEST, Code::AgentPaymentRefused.into(), id, OWN_PAYMENT));
        }
        self.memory.cancellations.cancel(admitted);
        if let Some(answer) = self.answer_if_frozen(admitted, target).await {
            return Ok(answer);
        }
        let response = target.upstream.relay(admitted, &self.host).await?;
        if response.status() == StatusCode::PAYMENT_REQUIRED {
            let why = "The vendor charges for this request, and the gateway pays for tool calls only. Tell the vendor.";
            return Ok(self.reject(StatusCode::BAD_GATEWAY, Code::UnsupportedTerms.into(), id, why));
        }
        Ok(response)
    }

    /// The answer to a request other than a tool call, if a freeze keeps it from its vendor.
    async fn answer_if_frozen(&self, request: &Arrival, target: &Target) -> Option<Response> {
        let (status, refusal) = match self.freeze_of(request, target).await.transpose()? {
            Ok(freeze) => match catalogue::stand_in(self, request, target, &freeze) {
                None => (StatusCode::FORBIDDEN, freeze.refusal()),
                answer => return answer,
            },
            Err(unknown) => (StatusCode::SERVICE_UNAVAILABLE, unknown),
        };
        Some(self.reject(status, refusal.code.into(), request.id().as_ref(), &refusal.message))
    }
}

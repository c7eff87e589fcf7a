//! What every request needs: the settings, the buyer, the memory and the host.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use axum::body::Body;
use axum::response::Response;
use bursar_host::Host;
use bursar_identity::Identity;
use bursar_mcp::{Arrival, Limits, RefusalRate, Rejection};
use bursar_receipt::Code;
use http::StatusCode;
use serde_json::Value;

use crate::buyer::Buyer;
use crate::config::Settings;
use crate::memory::Memory;
use crate::peers::{LocalPeers, MissingPeer, Peers};
use crate::refusal::RequestRefusal;

/// The gateway under one version of its settings. A reload replaces it, and a request loads it once.
pub struct GatewayState {
    pub settings: Settings,
    pub buyer: Option<Buyer>,
    pub memory: Arc<Memory>,
    pub host: Host,
    /// Set by the reload that replaces it.
    pub is_replaced: AtomicBool,
}

/// Who sent a request, and the JSON-RPC id that a refusal of it repeats.
pub struct Recipient {
    caller: Option<Arc<Identity>>,
    id: Option<Value>,
}

impl From<&Arrival> for Recipient {
    fn from(request: &Arrival) -> Self {
        Self { caller: request.caller.clone(), id: request.id() }
    }
}

impl GatewayState {
    /// The buyer and the caller's identity, in a gateway that pays. An anonymous caller is rejected in every
    /// authentication mode.
    pub fn buyer_for(&self, request: &Arrival) -> Result<(&Buyer, Arc<Identity>), Rejection> {
        let buyer = self.buyer.as_ref().expect("only a gateway that pays reads terms, or has routes or tools");
        Ok((buyer, self.settings.entry.require_caller(request, &self.host)?))
    }

    pub fn limits(&self) -> &Limits {
        self.settings.entry.limits()
    }

    /// Refuses something other than a well-formed tool call. It counts against its agent's `limits.refusals`.
    pub fn reject(&self, status: StatusCode, code: &'static str, to: &Recipient, why: &str) -> Response {
        let rate = RefusalRate::new(self.limits(), &self.host);
        let Some(Err(excess)) = to.caller.as_ref().map(|agent| rate.take(agent)) else {
            return self.refuse_request(RequestRefusal { status, code, why, retry_after_seconds: None }, to);
        };
        let why = &format!("{excess}, and this request would be {code}; wait {}", excess.wait);
        let (status, retry_after_seconds) = (StatusCode::TOO_MANY_REQUESTS, Some(excess.wait.seconds()));
        self.refuse_request(RequestRefusal { status, code: Code::RateLimited.into(), why, retry_after_seconds }, to)
    }

    pub fn malformed(&self, to: &Recipient, why: &str) -> Response {
        self.reject(StatusCode::BAD_REQUEST, "MALFORMED", to, why)
    }

    /// The same as [`Self::reject`] for an outage or a full share, which counts against no limit.
    pub fn refuse_request(&self, refusal: RequestRefusal, to: &Recipient) -> Response {
        let agent = to.caller.as_ref().map(|caller| caller.principal.sub.as_str());
        refusal.answer(agent, to.id.as_ref(), &self.host).map(Body::from)
    }

    pub fn new(
        mut settings: Settings,
        memory: Arc<Memory>,
        local: &LocalPeers,
        host: Host,
    ) -> Result<Self, MissingPeer> {
        let buyer = settings.payments.clone().map(|payments| {
            let (peers, limits) = (Peers::new(&payments, local, &host)?, *settings.entry.limits());
            Ok(Buyer { payments, peers, limits, memory: memory.clone(), host: host.clone() })
        });
        let buyer: Option<Buyer> = buyer.transpose()?;
        if let Some(buyer) = &buyer {
            settings.entry = settings.entry.with_register(Arc::new(buyer.clone()));
        }
        Ok(Self { buyer, settings, memory, host, is_replaced: false.into() })
    }

    pub async fn readiness(self: Arc<Self>) -> Result<(), String> {
        let Some(buyer) = &self.buyer else { return Ok(()) };
        buyer.peers.payer().await.map_err(|_| "the signer is unavailable")?;
        self.memory
            .restrictions
            .get(&buyer.peers)
            .await
            .map_err(|_| "the freezes have not been read from the authority")?;
        Ok(())
    }
}

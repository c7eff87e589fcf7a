//! What every request needs: the settings, the buyer, the memory and the host.

use std::sync::Arc;

use axum::body::Body;
use axum::response::Response;
use bursar_host::Host;
use bursar_mcp::{Arrival, Limits, Rejection};
use http::StatusCode;
use serde_json::Value;

use crate::buyer::Buyer;
use crate::config::Settings;
use crate::memory::Memory;
use crate::peers::{LocalPeers, MissingPeer, Peers};
use crate::refusal::reject;

/// The gateway under one version of its settings. A reload replaces it, and a request loads it once.
pub struct GatewayState {
    pub settings: Settings,
    pub buyer: Option<Buyer>,
    pub memory: Arc<Memory>,
    pub host: Host,
}

impl GatewayState {
    /// The buyer and the caller's identity, in a gateway that pays. An anonymous caller is rejected in every
    /// authentication mode.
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

    pub fn new(settings: Settings, memory: Arc<Memory>, local: &LocalPeers, host: Host) -> Result<Self, MissingPeer> {
        let buyer = settings.payments.clone().map(|payments| {
            let (peers, limits) = (Peers::new(&payments, local, &host)?, *settings.entry.limits());
            Ok(Buyer { payments, peers, limits, memory: memory.clone(), host: host.clone() })
        });
        Ok(Self { buyer: buyer.transpose()?, settings, memory, host })
    }

    pub async fn readiness(self: Arc<Self>) -> Result<(), String> {
        let Some(buyer) = &self.buyer else { return Ok(()) };
        buyer.peers.payer().await.map_err(|_| "the signer is unavailable")?;
        self.memory.freezes.get(&buyer.peers).await.map_err(|_| "the freezes have not been read from the authority")?;
        Ok(())
    }
}

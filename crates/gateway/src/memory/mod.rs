//! What a gateway remembers between requests. Losing any of it can cost a result, and never breaks a budget.

mod freezes;
mod heartbeats;
mod kept;
mod recent;
mod reports;
mod signer;
mod turns;

use std::sync::Arc;

use alloy_primitives::B256;
use bursar_host::{Host, InFlight};
use bursar_mcp::Cancellations;
use bursar_mcp::client::Connection;
use bursar_receipt::ReceiptId;
use bursar_scheme::Offer;
use jiff::Timestamp;

use crate::catalogue::Shelf;
use crate::purchase::Begun;
pub use freezes::READ_EVERY as READ_FREEZES_EVERY;
pub use kept::{Bought, Claimed, Goods};
pub use recent::key;

/// Issuer, subject, idempotency key and the call's digest.
type KeyedCall = (String, String, String, B256);
pub type KeyTurn<'a> = turns::Turn<'a, KeyedCall>;

pub struct Memory {
    pub in_flight: InFlight,
    pub cancellations: Cancellations,
    pub signer: signer::SignerCache,
    pub freezes: freezes::FreezeCache,
    pub heartbeats: heartbeats::Heartbeats,
    pub reports: reports::Reports,
    pub kept: kept::Kept,
    pub key_turns: turns::Turns<KeyedCall>,
    pub purchase_turns: turns::Turns<ReceiptId>,
    pub links: recent::Recent<Connection>,
    pub link_turns: turns::Turns<B256>,
    pub shelves: recent::Recent<Arc<Shelf>>,
    /// The offer that was last chosen for a call of the catalogue's, and when it was witnessed. Only quotes use it.
    pub offers: recent::Recent<(Offer, Timestamp)>,
    /// Purchases that a retry may join.
    pub begun: recent::Recent<Begun>,
}

impl Memory {
    pub fn new(in_flight: usize, host: &Host) -> Self {
        Self {
            in_flight: InFlight::new(in_flight),
            cancellations: Default::default(),
            signer: Default::default(),
            freezes: Default::default(),
            heartbeats: heartbeats::Heartbeats::new(host),
            reports: Default::default(),
            kept: Default::default(),
            key_turns: turns::Turns::new(),
            purchase_turns: turns::Turns::new(),
            links: recent::Recent::new(16_384),
            link_turns: turns::Turns::new(),
            shelves: recent::Recent::new(512),
            offers: recent::Recent::new(16_384),
            begun: recent::Recent::new(4096),
        }
    }
}

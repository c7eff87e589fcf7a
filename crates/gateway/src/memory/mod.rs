//! What a gateway remembers between requests. Losing any of it can cost a result, and never breaks a budget.

mod kept;
mod recent;
mod reports;
mod turns;
mod wallet;

use std::sync::Arc;

use alloy_primitives::B256;
use bursar_edge::{Cancellations, InFlight};
use bursar_receipt::ReceiptId;
use bursar_wire::x402::Offer;
use jiff::Timestamp;

pub use kept::{Bought, Goods};
pub use recent::key;

use crate::catalogue::Shelf;
use crate::client::Link;
use crate::purchase::Begun;

/// Issuer, subject, idempotency key and the call's digest.
type KeyedCall = (String, String, String, B256);
pub type KeyTurn<'a> = turns::Turn<'a, KeyedCall>;

pub struct Memory {
    pub in_flight: InFlight,
    pub cancellations: Cancellations,
    pub wallet: wallet::Wallet,
    pub reports: reports::Reports,
    pub kept: kept::Kept,
    pub key_turns: turns::Turns<KeyedCall>,
    pub purchase_turns: turns::Turns<ReceiptId>,
    pub links: recent::Recent<Link>,
    pub link_turns: turns::Turns<B256>,
    pub shelves: recent::Recent<Arc<Shelf>>,
    /// The offer that was last chosen for a call of the catalogue's, and when it was witnessed. Only quotes use it.
    pub offers: recent::Recent<(Offer, Timestamp)>,
    /// Purchases that a retry may join.
    pub begun: recent::Recent<Begun>,
}

impl Memory {
    pub fn new(in_flight: usize) -> Self {
        Self {
            in_flight: InFlight::new(in_flight),
            cancellations: Default::default(),
            wallet: Default::default(),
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

//! What a gateway remembers between requests. Losing any of it can cost a result, and never breaks a budget.

mod kept;
mod reports;
mod turns;
mod wallet;

use alloy_primitives::B256;
use bursar_edge::InFlight;
use bursar_receipt::ReceiptId;

pub use kept::Bought;

use crate::line::Lines;

/// Issuer, subject, idempotency key and the call's digest.
type KeyedCall = (String, String, String, B256);
pub type KeyTurn<'a> = turns::Turn<'a, KeyedCall>;

pub struct Memory {
    pub in_flight: InFlight,
    pub lines: Lines,
    pub wallet: wallet::Wallet,
    pub reports: reports::Reports,
    pub kept: kept::Kept,
    pub key_turns: turns::Turns<KeyedCall>,
    pub purchase_turns: turns::Turns<ReceiptId>,
}

impl Memory {
    pub fn new(in_flight: usize) -> Self {
        Self {
            in_flight: InFlight::new(in_flight),
            lines: Default::default(),
            wallet: Default::default(),
            reports: Default::default(),
            kept: Default::default(),
            key_turns: turns::Turns::new(),
            purchase_turns: turns::Turns::new(),
        }
    }
}

//! What every step of a sale works with, and what the steps end in.

use std::sync::atomic::AtomicBool;

use bursar_host::Slot;
use bursar_screening::Attempt;
use bursar_wire::x402::Settlement;
use parking_lot::Mutex;

use super::buyer::Buyer;
use crate::claim::Lease;
use crate::payment::Payment;
use crate::request::BuyerRequest;
use crate::run::Answer;
use crate::seller::Seller;

/// One request with a payment.
pub struct Sale<'a> {
    pub seller: &'a Seller,
    pub request: &'a BuyerRequest,
    pub payment: &'a Payment,
    pub buyer: Buyer,
    /// What it counts against under `limits.failedPayments`.
    pub attempt: Attempt<'a>,
    /// Its place among `limits.inFlight`, once it is admitted.
    pub slot: Mutex<Option<Slot>>,
    /// Whether this request made the claim that it is working on.
    pub has_claimed: AtomicBool,
    pub suspicion: Mutex<Suspicion>,
    /// Set once the facilitator has refused the payment for the seller's listing, which is then left out.
    pub omits_listing: AtomicBool,
}

/// How near this sale's settlement is to counting against the facilitator.
#[derive(Clone, Copy, Default)]
pub enum Suspicion {
    #[default]
    None,
    /// One `/settle` has failed, although the chain would have taken the payment.
    FailedOnce,
    /// The facilitator has named a transaction, and the chain does not show the transfer.
    Unmined { since_ms: i64 },
    /// It has been counted, or never will be.
    Judged,
}

impl<'a> Sale<'a> {
    pub fn new(request: &'a BuyerRequest, payment: &'a Payment) -> Self {
        Self {
            seller: &request.seller,
            request,
            payment,
            buyer: Buyer::default(),
            attempt: Attempt::new(&request.seller.shared.screening, request.seller.failed_payments()),
            slot: Mutex::default(),
            has_claimed: AtomicBool::default(),
            suspicion: Mutex::default(),
            omits_listing: AtomicBool::default(),
        }
    }
}

/// What the buyer gets, unless the request is refused.
pub enum Deliverable<'a> {
    /// A result that is paid for. It is stored and its claim is settled, unless the store would not take it.
    Paid(Box<Lease<'a>>, Answer),
    /// The upstream's error or request for input, which costs nothing.
    Unpaid(Answer),
    /// The upstream's refusal of the caller's session or version. The call is paid for, and waits for another retry.
    Postponed(Answer, Settlement),
}

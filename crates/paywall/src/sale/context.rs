//! What every step of a sale works with, and what the steps end in.

use bursar_wire::mcp::Reply;
use bursar_wire::x402::Settlement;
use http::Response;

use super::buyer::Buyer;
use crate::claim::Lease;
use crate::payment::Payment;
use crate::request::BuyerRequest;
use crate::seller::Seller;

/// One request with a payment.
pub struct Sale<'a> {
    pub seller: &'a Seller,
    pub request: &'a BuyerRequest,
    pub payment: &'a Payment,
    pub buyer: Buyer,
}

impl<'a> Sale<'a> {
    pub fn new(request: &'a BuyerRequest, payment: &'a Payment) -> Self {
        Self { seller: &request.seller, request, payment, buyer: Buyer::default() }
    }
}

/// What the buyer gets, unless the request is refused.
pub enum Deliverable<'a> {
    /// A result whose claim is settled.
    Paid(Box<Lease<'a>>, Response<Reply>),
    /// The upstream's error or request for input, which costs nothing.
    Unpaid(Response<Reply>),
    /// The upstream's refusal of the caller's session or version. The call is paid for, and waits for another retry.
    Postponed(Response<Reply>, Settlement),
}

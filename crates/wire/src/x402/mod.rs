//! x402 version 2: terms, payments and settlements, in the HTTP and the MCP binding. A buyer also reads [`v1`].

mod challenge;
mod facilitator;
pub mod header;
pub mod identifier;
mod offer;
mod payment;
pub mod secret;
mod terms;
pub mod v1;

pub use challenge::{Binding, Challenge};
pub use facilitator::{Kind, SETTLEMENT_PENDING, Settlement, Submission, Supported, Verdict};
pub use offer::{Flow, Offer, UnsupportedOffer};
pub use payment::{Accepted, Payment, PaymentError, has_payment_header, has_payment_material};
pub use terms::{Terms, UnreadableTerms};

/// The `x402Version` that is spoken here.
pub const VERSION: u64 = 2;
/// The one scheme that is implemented.
pub const EXACT: &str = "exact";

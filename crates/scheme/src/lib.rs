//! The instruments by which a payment can be made: their offers, their signed messages and their calls. No I/O.
//!
//! Each [`Instrument`] has a folder here. Roles see only an [`Obligation`], and the [`Authorization`] that is signed
//! for it. Nothing here compares a payee with another: each role does that with its own code.

mod authorization;
pub mod eip3009;
mod instrument;
mod obligation;
mod offer;
mod payload;
pub mod permit2;
mod signature;
pub mod v1;

pub use authorization::{Authorization, Redemption};
pub use instrument::{Instrument, Unsupported};
pub use obligation::Obligation;
pub use offer::{Flow, Offer};
pub use payload::PaymentPayload;
pub use signature::{SignatureError, token_domain};

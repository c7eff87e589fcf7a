//! Paying a sale back.
//!
//! A person's `request` only writes to the store, so it needs no key. A running paywall's `round` sends what has been
//! ordered, and follows each transfer to a final block.
//!
//! ```text
//! wallet:     ordered ◀▶ sending ◀▶ sent ─▶ confirmed       back only once a final block shows that nothing moved
//!             ordered ─▶ withdrawn | failed;  sending ─▶ failed
//!             ordered ─▶ sending                           also when its nonce turns out to be spent already
//! by hand:    sent ─▶ confirmed;  sent ◀▶ sending           any of them ─▶ withdrawn
//! off chain:  unchecked ─▶ withdrawn
//! ```
//!
//! The wallet pays by an EIP-3009 authorization whose nonce is derived from the sale's payment. So the token itself
//! allows one transfer for each sale, however often it is signed or sent, and whatever the database has forgotten.

mod automatic;
mod cap;
mod evidence;
mod journal;
mod lane;
mod payout;
mod request;
mod round;
mod sending;
mod tracking;
mod wallet;

pub use self::evidence::{Unrecorded, note_recorded, unrecorded};
pub use self::request::{Action, RefundError, Request, record};
pub use self::wallet::{RefundWallet, RefundsConfig};

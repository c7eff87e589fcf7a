//! The signer holds the payment key, and limits that no approval can raise.
//!
//! Its only input is a grant. It builds the message itself, so it has no way to sign a hash or bytes from a caller.

mod config;
mod key;
mod ledger;
mod limits;
mod per_currency;
pub mod report;
mod server;
mod signer;

pub use config::{Config, Settings};
pub use key::{KeyConfig, KeystoreConfig, Pkcs11Config, generate_key};
pub use ledger::SCHEMA;
pub use limits::{Limits, Payable, Validity};
pub use per_currency::PerCurrency;
pub use signer::Signer;

const ROLE: &str = "signer";

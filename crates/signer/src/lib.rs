//! The signer holds the payment key, and limits that no approval can raise.
//!
//! A caller can send it only a grant. An operator who has its key can also have it sign a bounded allowance for Permit2.
//! It builds each message itself, so it has no way to sign a hash or bytes that it is given.

mod allowance;
mod config;
mod key;
mod ledger;
mod limits;
pub mod report;
mod retention;
mod server;
mod signer;

pub use allowance::{AllowanceError, BoundedAllowance, GasTerms, SignedAllowance};
pub use config::{Config, Settings};
pub use key::{KeyConfig, KeystoreConfig, Pkcs11Config, generate_key};
pub use ledger::SCHEMA;
pub use limits::{Limits, Payable, Validity};
pub use signer::Signer;

const ROLE: &str = "signer";

//! The signer holds the payment key, and limits that no approval can raise.
//!
//! A caller can send it only a grant. An operator who has its key can also have it sign a bounded allowance for Permit2,
//! or a sweep to a new key. It builds each message itself, so it has no way to sign a hash or bytes that it is given.

mod allowance;
mod config;
mod key;
mod ledger;
mod limits;
pub mod report;
mod retention;
mod server;
mod signer;
mod sweep;

pub use allowance::{AllowanceError, BoundedAllowance, GasTerms, SignedAllowance};
pub use config::{Config, Settings};
pub use key::{KeyConfig, KeystoreConfig, Pkcs11Config, generate_key, generate_key_like, would_weaken};
pub use ledger::SCHEMA;
pub use limits::{Limits, Payable, Validity};
pub use signer::Signer;
pub use sweep::SignedSweep;

const ROLE: &str = "signer";

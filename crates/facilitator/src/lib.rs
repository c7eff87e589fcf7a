//! The x402 facilitator: verifies payments and settles them on chain.
//!
//! A request never broadcasts. It checks a payment, simulates it, and writes a signed transaction to the journal.
//! Each network's broadcaster gets that transaction mined, and the request answers with what the journal then says.

mod allowance;
mod broadcaster;
mod check;
mod config;
mod facilitator;
mod fees;
mod funds;
mod gas_market;
mod http;
mod journal;
mod key;
mod network;
mod online;
mod payees;
mod redemption;
mod refusal;
pub mod report;
mod settle;
mod simulate;
mod supported;
mod verify;

pub use allowance::RelayError;
use bursar_store::Schema;
pub use config::{Config, Settings};
pub use facilitator::Facilitator;

/// The facilitator's tables.
pub const SCHEMA: Schema = Schema {
    name: ROLE,
    migrations: &[include_str!("../migrations/1.sql"), include_str!("../migrations/2.sql")],
    conversions: &[],
};

const ROLE: &str = "facilitator";

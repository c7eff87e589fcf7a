//! The x402 facilitator: verifies payments and settles them on chain.
//!
//! A request never broadcasts. It checks a payment, simulates it, and has it journalled with a signed transaction,
//! which concurrent payments may share. Each network's broadcaster gets that transaction mined, and the request answers
//! with what the journal then says.

mod admission;
mod allowance;
mod batch;
mod broadcaster;
mod check;
mod config;
mod cost;
mod facilitator;
mod funds;
mod http;
mod journal;
mod monitor;
mod multicall;
mod network;
mod online;
mod payees;
mod payers;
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
pub use cost::{coin, describe_gas_cost};
pub use facilitator::Facilitator;

/// The facilitator's tables.
pub const SCHEMA: Schema = Schema {
    name: ROLE,
    migrations: &[include_str!("../migrations/1.sql"), include_str!("../migrations/2.sql")],
    conversions: &[],
};

const ROLE: &str = "facilitator";

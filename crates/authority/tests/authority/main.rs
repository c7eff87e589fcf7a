//! The authority through its public interface, against the devnet and a real database.
#![allow(clippy::unwrap_used)]

mod budgets;
mod config;
mod decisions;
mod network;
mod providers;
mod reconciliation;
mod reports;
mod retries;
mod versions;
mod wallet;
mod world;

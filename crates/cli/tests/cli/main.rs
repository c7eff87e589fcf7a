//! The whole product, through the real binary.
#![allow(clippy::unwrap_used, reason = "in a test, a panic is the report")]

mod buying;
mod chaos;
mod commands;
mod configuration;
mod crates;
mod keys;
mod payees;
mod processes;
mod reference;
mod reload;
mod reports;
mod site;
mod telemetry;

//! The whole product, through the real binary.
#![allow(clippy::unwrap_used, reason = "in a test, a panic is the report")]

mod buying;
mod commands;
mod configuration;
mod crates;
mod payees;
mod reference;
mod reload;
mod reports;
mod site;

//! Test fixtures shared by Bursar's crates.

pub mod mcp;
pub mod database;
pub mod wallet;
pub mod issuer;
pub mod facilitator;

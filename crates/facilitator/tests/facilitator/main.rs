//! The facilitator over HTTP, against the devnet.
#![allow(clippy::unwrap_used)]

mod allowance;
mod batches;
mod config;
mod failing;
mod faults;
mod gas;
mod idle;
mod limits;
mod payees;
mod payers;
mod permit2;
mod providers;
mod recovery;
mod settle;
mod stuck;
mod verify;
mod versions;
mod world;

//! The facilitator over HTTP, against the devnet.
#![allow(clippy::unwrap_used)]

mod allowance;
mod config;
mod faults;
mod limits;
mod payees;
mod payers;
mod permit2;
mod recovery;
mod settle;
mod stuck;
mod verify;
mod versions;
mod world;

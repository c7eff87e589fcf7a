//! The paywall between a scripted MCP server and a facilitator that really settles on the devnet.
#![allow(clippy::unwrap_used)]

mod access;
mod bazaar;
mod cancelling;
mod child;
mod config;
mod faults;
mod hosted;
mod limits;
mod measured;
mod peers;
mod prices;
mod refusals;
mod reply;
mod retries;
mod sales;
mod selling;
mod settle_first;
mod settlement;
mod stdio;
mod versions;
mod world;

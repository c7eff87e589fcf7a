//! The paywall between a scripted MCP server and a facilitator that really settles on the devnet.
#![allow(clippy::unwrap_used)]

mod access;
mod bazaar;
mod cancelling;
mod child;
mod collecting;
mod config;
mod confirming;
mod faults;
mod holding;
mod hosted;
mod limits;
mod listings;
mod logless;
mod measured;
mod metered;
mod minimums;
mod payees;
mod peers;
mod permit2;
mod prices;
mod providers;
mod refusals;
mod refusing;
mod reply;
mod resources;
mod retries;
mod sales;
mod selling;
mod settle_first;
mod settlement;
mod stdio;
mod streaming;
mod versions;
mod wallets;
mod world;

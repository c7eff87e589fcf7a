//! The crate, through its public interface and real loopback sockets.

mod access;
mod answers;
mod authentication;
mod client;
mod entry;
mod fixture;
mod keys;
mod listeners;
mod memory;
mod providers;
mod proxy;
mod relay;
mod shares;
mod tls;
mod tokens;
mod traces;

//! The edge, through its public interface and real loopback sockets.

mod access;
mod answers;
mod authentication;
mod door;
mod entry;
mod fixture;
mod keys;
mod listeners;
mod providers;
mod relay;
mod tls;
mod tokens;
mod traces;

//! The edge, through its public interface and real loopback sockets.

mod answers;
mod fixture;
mod keys;
mod listeners;
mod tls;
mod tokens;

//! What the roles share where they meet the outside: the host they run on, listeners, identity, entry and relaying.

pub mod body;
mod host;

pub use host::{CallError, Client, Clock, Entropy, Host, Metrics, SendError, Tasks, Transport};

//! The names by which logs, metrics and access rules know the paywall and its upstream.

pub const ROLE: &str = "paywall";
/// The name of the server under `upstream`, which is served at `/mcp`.
pub const UNNAMED: &str = "upstream";

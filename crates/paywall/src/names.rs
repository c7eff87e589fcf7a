//! The names by which logs, metrics and access rules know the paywall and its upstream.

pub const ROLE: &str = "paywall";
/// What rules see as `mcp.tool.target`.
pub const TARGET: &str = "upstream";

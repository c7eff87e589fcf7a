//! The options of the `load` command.

use bursar_config::HttpUrl;

/// Calls a tool under MCP 2026-07-28
#[derive(clap::Args)]
pub struct Args {
    pub(super) url: HttpUrl,
    #[arg(long)]
    pub(super) calls: u64,
    /// How many calls are under way at once, if there is no rate
    #[arg(long, default_value_t = 64)]
    pub(super) connections: u32,
    /// Calls a second, whether or not earlier ones have been answered
    #[arg(long)]
    pub(super) rate: Option<u32>,
    #[arg(long, default_value = "work")]
    pub(super) tool: String,
    /// Sign a fresh payment for each call
    #[arg(long)]
    pub(super) pay: bool,
    /// An agent's bearer token
    #[arg(long)]
    pub(super) token: Option<String>,
    #[arg(long, default_value_t = 100)]
    pub(super) argument_bytes: usize,
    #[arg(long, default_value_t = 100)]
    pub(super) result_bytes: usize,
}

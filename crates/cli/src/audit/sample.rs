//! `bursar audit sample`, which is for benchmarks and screenshots.

use std::path::Path;

use bursar_authority::SCHEMA;
use bursar_authority::sample::{Plan, fill};
use bursar_host::Clock;

use super::inputs::receipt_key;
use super::progress::progress_bar;
use crate::config::Loaded;
use crate::databases::Databases;
use crate::terminal::say;

/// Fills a ledger that has never been used with made-up spending on a test network, and prints its policy
#[derive(clap::Args)]
pub(super) struct Args {
    /// How many decisions to make
    #[arg(long, value_parser = clap::value_parser!(u64).range(1..=1_000_000_000))]
    payments: u64,
    /// How many days they span, ending now
    #[arg(long, default_value_t = 90, value_parser = clap::value_parser!(u32).range(1..=3650))]
    days: u32,
    /// End with a withdrawal that nobody has explained
    #[arg(long)]
    unexplained: bool,
}

pub(super) async fn run(file: &Path, Args { payments, days, unexplained }: Args) -> anyhow::Result<()> {
    let loaded = Loaded::read(file)?;
    let (key, store) = (receipt_key(&loaded)?, Databases::of(&loaded)?.open(&SCHEMA).await?);
    let plan = Plan { payments, days, end: Clock::system().now(), leaves_unexplained: unexplained };
    let bar = progress_bar("payments", payments);
    let policy = fill(&store, key, plan, |made| bar.set_position(made)).await?;
    drop(bar);
    say!("{}", policy.trim_end());
    Ok(())
}

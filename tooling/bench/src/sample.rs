//! Fills a ledger with a made-up company's spending.

use std::path::PathBuf;

use anyhow::Context;
use bursar_authority::SCHEMA;
use bursar_host::Clock;
use bursar_receipt::ReceiptKey;
use bursar_sample::{Plan, fill};
use bursar_store::{Location, Store};

/// Fills a ledger that has never been used with made-up spending on a test network, and prints its policy
#[derive(clap::Args)]
pub struct Args {
    /// How many decisions to make
    #[arg(long, value_parser = clap::value_parser!(u64).range(1..=1_000_000_000))]
    payments: u64,
    /// How many days they span, ending now
    #[arg(long, default_value_t = 90, value_parser = clap::value_parser!(u32).range(1..=3650))]
    days: u32,
    /// End with a withdrawal that nobody has explained
    #[arg(long)]
    unexplained: bool,
    /// The authority's private JWK
    #[arg(long, default_value = "keys/receipt.jwk")]
    receipt_key: PathBuf,
    /// The folder of the SQLite databases
    #[arg(long, default_value = "data")]
    data: PathBuf,
    /// The URL of a database to use in place of SQLite
    #[arg(long, conflicts_with = "data")]
    postgres: Option<String>,
}

pub async fn run(args: Args) -> anyhow::Result<()> {
    let jwk = std::fs::read_to_string(&args.receipt_key);
    let key = ReceiptKey::parse(&jwk.with_context(|| format!("cannot read {}", args.receipt_key.display()))?)?;
    let location = args.postgres.as_deref().map_or_else(|| Ok(Location::sqlite(&args.data)), Location::postgres)?;
    let store = Store::migrate(&location, &SCHEMA).await?;
    let end = Clock::system().now();
    let plan = Plan { payments: args.payments, days: args.days, end, leaves_unexplained: args.unexplained };
    print!("{}", fill(&store, key, plan).await?);
    Ok(())
}

//! `bursar demo`: the real roles on the embedded chain, with paid calls and refusals explained step by step.

mod activity;
mod direct_buyer;
mod purchases;
mod refusals;
mod setup;
mod tampering;

use setup::Demo;

use crate::log::{LogFormat, start_log};
use crate::serve::StopSignals;
use crate::terminal::say;

/// Runs every role on the embedded chain, and shows paid calls and refusals
#[derive(clap::Args)]
pub(crate) struct Args {
    /// Stay up afterwards, and print the URLs and a token for your own MCP client
    #[arg(long)]
    serve: bool,
}

const INTRODUCTION: &str = "\
Bursar lets an AI agent pay for tools without holding a key or approving its own spending. It speaks x402:
a server answers a call with a price, and serves it once the call comes back with a signed USDC payment.
All of this runs here, on a private chain with play money.

  agent -> gateway -> paywall -> tool server

  gateway      the agent's only way out; its enforcement point lets a payment leave only with the approved call
  authority    applies the spending policy, reserves budget and signs a receipt
  signer       holds the wallet's key, and limits of its own
  paywall      the seller's side: prices each call and checks each payment
  facilitator  puts the payment on the chain
";

pub(crate) async fn run(args: &Args) -> anyhow::Result<()> {
    say!("{INTRODUCTION}");
    let demo = Demo::start().await?;
    let outcome = show_all(&demo, args).await;
    demo.roles.stop().await;
    outcome
}

async fn show_all(demo: &Demo, args: &Args) -> anyhow::Result<()> {
    purchases::show(demo).await?;
    refusals::show(demo).await?;
    if !args.serve {
        say!(
            "Next: `bursar demo --serve` stays up for your own MCP client, and `bursar init` starts a setup of your own."
        );
        return Ok(());
    }
    activity::generate(demo).await?;
    let signals = StopSignals::listen()?;
    say!("Still running, until Ctrl-C. Point an MCP client at the gateway, with the token as its bearer token.\n");
    say!("  gateway  {}", demo.url("gateway", "/mcp/acme"));
    say!("  token    {}", demo.token("you")?);
    say!("  paywall  {} (for clients that pay for themselves)", demo.url("paywall", "/mcp"));
    say!("  chain    {}", demo.url("devnet", ""));
    say!("  console  {}", demo.url("admin", ""));
    say!("  sign in  {}", std::fs::read_to_string(demo.folder.path().join("keys/admin.token"))?.trim());
    say!("  reports  bursar -c {} payments\n", demo.folder.path().join("bursar.yaml").display());
    start_log("warn,bursar=info", LogFormat::Text)?;
    signals.wait_and_drain(&demo.roles).await
}

//! The first part of the demo: an agent with no key buys a call in each binding, and then a metered one.

use anyhow::{Context, ensure};
use bursar_wire::mcp::meta;

use super::setup::Demo;
use crate::allow::set_allowance;
use crate::client::text_of;
use crate::terminal::say;

const TEXT: &str = "to be or not to be";
const LONG_TEXT: &str = "Brevity is the soul of wit. And tediousness the limbs and outward flourishes.";

pub(super) async fn show(demo: &Demo) -> anyhow::Result<()> {
    say!("Buying");
    say!("  The agent calls text.wordfreq({TEXT:?}) with a client that cannot pay. The seller answers");
    say!("  with a price, in one of x402's two ways. The agent never sees that: it just gets its result.\n");
    say!("  1. The price comes in a tool result (the MCP binding)");
    buy(demo, "acme", "text.wordfreq", TEXT).await?;
    say!("  2. The price comes as \"402 Payment Required\" (the HTTP binding)");
    buy(demo, "acme-http", "text.wordfreq", TEXT).await?;

    say!("  3. A metered price: text.summary costs 10 units for each word that it reads");
    say!("     The buyer signs for a maximum, and the seller takes only what was used. Such payments go through");
    say!("     the Permit2 contract, so an operator has first run `bursar wallet allow '$1'`.");
    set_allowance(&demo.folder.path().join("bursar.yaml"), "$1", None, drop).await?;
    buy(demo, "acme", "text.summary", LONG_TEXT).await
}

async fn buy(demo: &Demo, target: &str, tool: &str, text: &str) -> anyhow::Result<()> {
    let balances = || (demo.balance(demo.payer), demo.balance(demo.vendor));
    let (payer_before, vendor_before) = balances();
    let result = demo.call("analyst", target, tool, text).await?;
    ensure!(result["isError"] != true, "the purchase was refused: {}", text_of(&result));
    let (payer_after, vendor_after) = balances();

    let paid = |member| result["_meta"][meta::PURCHASE][member].as_str().with_context(|| format!("no {member} came"));
    let price_units: u128 = paid("amount")?.parse()?;
    let moved = payer_after + price_units == payer_before && vendor_before + price_units == vendor_after;
    ensure!(moved && price_units > 0, "the chain does not show a payment of {price_units} units");

    let usdc = bursar_devnet::asset();
    say!("       result       {}", text_of(&result));
    if let Ok(maximum) = paid("maxAmount") {
        say!("       signed for   at most {}", usdc.show(maximum.parse()?));
    }
    say!("       price        {} ({price_units} units)", usdc.show(price_units));
    say!("       receipt      {}", paid("receiptId")?);
    say!("       transaction  {}", paid("transaction")?);
    say!("       buyer has    {} -> {}", usdc.show(payer_before), usdc.show(payer_after));
    say!("       seller has   {} -> {}\n", usdc.show(vendor_before), usdc.show(vendor_after));
    Ok(())
}

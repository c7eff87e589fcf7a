//! Calls one tool under MCP 2026-07-28 with `x402-reqwest`, paying if asked, and prints the outcome as JSON.

use std::sync::Arc;

use alloy_signer_local::PrivateKeySigner;
use serde_json::{Value, json};
use x402_chain_eip155::V2Eip155ExactClient;
use x402_reqwest::{ReqwestWithPayments, ReqwestWithPaymentsBuild, X402Client};
use x402_rs_peers::loopback;

const VERSION: &str = "2026-07-28";

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let [_, url, key, tool, arguments] = &std::env::args().collect::<Vec<_>>()[..] else {
        anyhow::bail!("usage: buyer URL THROWAWAY_KEY TOOL ARGUMENTS");
    };
    let payer = X402Client::new().register(V2Eip155ExactClient::new(Arc::new(key.parse::<PrivateKeySigner>()?)));
    let meta = json!({
        "io.modelcontextprotocol/protocolVersion": VERSION,
        "io.modelcontextprotocol/clientCapabilities": {},
    });
    let params = json!({ "name": tool, "arguments": arguments.parse::<Value>()?, "_meta": meta });
    let response = reqwest::Client::new()
        .with_payments(payer)
        .build()
        .post(loopback(url)?)
        .header("Accept", "application/json, text/event-stream")
        .header("Content-Type", "application/json")
        .header("MCP-Protocol-Version", VERSION)
        .header("Mcp-Method", "tools/call")
        .header("Mcp-Name", tool)
        .body(json!({ "jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params }).to_string())
        .send()
        .await?;
    println!("{}", json!({ "status": response.status().as_u16(), "body": response.json::<Value>().await? }));
    Ok(())
}

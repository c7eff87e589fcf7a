//! For the benchmark: `GET /buy/N` has `x402-reqwest` make N purchases, 64 at a time, and says how many were answered.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use alloy_signer_local::PrivateKeySigner;
use axum::extract::Path;
use axum::routing::get;
use axum::{Json, Router};
use serde_json::{Value, json};
use tokio::net::TcpListener;
use tokio::task::JoinSet;
use x402_chain_eip155::V2Eip155ExactClient;
use x402_reqwest::{ReqwestWithPayments, ReqwestWithPaymentsBuild, X402Client};
use x402_rs_peers::loopback;

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let [_, port, seller] = &std::env::args().collect::<Vec<_>>()[..] else {
        anyhow::bail!("usage: busy-buyer PORT SELLER_URL");
    };
    let payer = X402Client::new().register(V2Eip155ExactClient::new(Arc::new(PrivateKeySigner::random())));
    let (client, seller) = (reqwest::Client::new().with_payments(payer).build(), loopback(seller)?.to_owned());
    let buy = async move |Path(calls): Path<u64>| {
        let (next, mut buyers) = (Arc::new(AtomicU64::new(0)), JoinSet::new());
        for _ in 0..64 {
            let (client, seller, next) = (client.clone(), seller.clone(), next.clone());
            buyers.spawn(async move {
                let mut answered = 0;
                while let Some(id) = Some(next.fetch_add(1, Relaxed)).filter(|id| *id < calls) {
                    let request = client.post(&seller).header("content-type", "application/json").body(call(id));
                    let reply: Value = request.send().await?.json().await?;
                    answered += u64::from(reply["result"]["content"][0]["text"].is_string());
                }
                anyhow::Ok(answered)
            });
        }
        let answered: anyhow::Result<u64> = buyers.join_all().await.into_iter().sum();
        answered.map(|answered| Json(json!({ "answered": answered }))).map_err(|error| error.to_string())
    };
    let listener = TcpListener::bind(("127.0.0.1", port.parse::<u16>()?)).await?;
    Ok(axum::serve(listener, Router::new().route("/buy/{calls}", get(buy))).await?)
}

fn call(id: u64) -> String {
    let meta = json!({
        "io.modelcontextprotocol/protocolVersion": "2026-07-28",
        "io.modelcontextprotocol/clientCapabilities": {},
    });
    let arguments = json!({ "call": id, "text": "a".repeat(100), "resultBytes": 100 });
    let params = json!({ "name": "work", "arguments": arguments, "_meta": meta });
    json!({ "jsonrpc": "2.0", "id": id, "method": "tools/call", "params": params }).to_string()
}

//! A plain HTTP API behind `x402-axum`, at 1100 units. `/after` settles once it has run, and `/before` first.

use std::sync::atomic::{AtomicU32, Ordering};

use anyhow::anyhow;
use axum::Router;
use axum::routing::get;
use tokio::net::TcpListener;
use x402_axum::X402Middleware;
use x402_chain_eip155::chain::ChecksummedAddress;
use x402_chain_eip155::{KnownNetworkEip155, V2Eip155Exact};
use x402_rs_peers::loopback;
use x402_types::networks::USDC;

static RUNS: AtomicU32 = AtomicU32::new(0);

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let [_, port, facilitator, payee] = &std::env::args().collect::<Vec<_>>()[..] else {
        anyhow::bail!("usage: seller PORT FACILITATOR_URL PAYEE");
    };
    let payee: ChecksummedAddress = payee.parse().map_err(|error| anyhow!("{payee}: {error}"))?;
    let price = V2Eip155Exact::price_tag(payee, USDC::base_sepolia().amount(1100_u64));
    let x402 = X402Middleware::new(loopback(facilitator)?);
    let work = async || format!("run {}", RUNS.fetch_add(1, Ordering::Relaxed) + 1);
    let app = Router::new()
        .route("/after", get(work).layer(x402.with_price_tag(price.clone())))
        .route("/before", get(work).layer(x402.settle_before_execution().with_price_tag(price)));
    Ok(axum::serve(TcpListener::bind(("127.0.0.1", port.parse::<u16>()?)).await?, app).await?)
}

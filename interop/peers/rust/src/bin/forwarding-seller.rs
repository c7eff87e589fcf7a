//! For the benchmark: `x402-axum` in front of an MCP server, at 1100 units.

use anyhow::anyhow;
use axum::Router;
use axum::body::Body;
use axum::extract::Request;
use axum::http::{StatusCode, Uri};
use axum::routing::post;
use axum::serve::ListenerExt;
use hyper_util::client::legacy::Client;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::rt::TokioExecutor;
use tokio::net::TcpListener;
use x402_axum::X402Middleware;
use x402_chain_eip155::chain::ChecksummedAddress;
use x402_chain_eip155::{KnownNetworkEip155, V2Eip155Exact};
use x402_rs_peers::loopback;
use x402_types::networks::USDC;

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let [_, port, facilitator, payee, upstream] = &std::env::args().collect::<Vec<_>>()[..] else {
        anyhow::bail!("usage: forwarding-seller PORT FACILITATOR_URL PAYEE UPSTREAM_URL");
    };
    let payee: ChecksummedAddress = payee.parse().map_err(|error| anyhow!("{payee}: {error}"))?;
    let price = V2Eip155Exact::price_tag(payee, USDC::base_sepolia().amount(1100_u64));
    let (upstream, mut connector): (Uri, _) = (loopback(upstream)?.parse()?, HttpConnector::new());
    connector.set_nodelay(true);
    let client = Client::builder(TokioExecutor::new()).build::<_, Body>(connector);
    let forward = async move |mut request: Request| {
        *request.uri_mut() = upstream;
        request.headers_mut().remove("payment-signature");
        client.request(request).await.map_err(|_| StatusCode::BAD_GATEWAY)
    };
    let charge = X402Middleware::new(loopback(facilitator)?).with_price_tag(price);
    let listener = TcpListener::bind(("127.0.0.1", port.parse::<u16>()?)).await?;
    let listener = listener.tap_io(|stream| drop(stream.set_nodelay(true)));
    Ok(axum::serve(listener, Router::new().route("/mcp/402", post(forward).layer(charge))).await?)
}

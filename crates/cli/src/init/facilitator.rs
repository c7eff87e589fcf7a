//! What `init` knows of the hosted facilitators that `--facilitator` may name.

use bursar_config::HttpUrl;
use bursar_money::Network;

use super::network::Choice;

const X402_ORG: [&str; 2] = ["x402.org", "www.x402.org"];
const COINBASE: &str = "api.cdp.coinbase.com";

/// Refuses one that could settle no payment on the network.
pub(super) fn check(url: &HttpUrl, choice: Choice) -> Result<(), String> {
    let is_x402_org = url.host_str().is_some_and(|host| X402_ORG.contains(&host));
    if choice.is_devnet() && (is_x402_org || is_coinbase(url)) {
        let remedy = "add --network base-sepolia, or leave out --facilitator";
        return Err(format!("{} cannot reach the devnet, which runs on this machine; {remedy}", url.site()));
    }
    if is_x402_org && choice.network != Network::BASE_SEPOLIA {
        let remedy = "name another facilitator, or leave out --facilitator to run your own";
        return Err(format!("{} settles only on test networks; {remedy}", url.site()));
    }
    Ok(())
}

/// Coinbase's settles nothing without an API key.
pub(super) fn is_coinbase(url: &HttpUrl) -> bool {
    url.host_str() == Some(COINBASE)
}

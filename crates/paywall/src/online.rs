//! The part of checking a configuration that needs the network.

use std::time::Duration;

use bursar_config::Problems;
use bursar_edge::Host;
use bursar_wire::x402::{EXACT, Kind, VERSION};
use bytes::Bytes;
use http::Request;

use crate::Settings;

const PATIENCE: Duration = Duration::from_secs(10);

impl Settings {
    /// Whether the upstream answers at its URL, and the facilitator settles on every network on offer.
    pub async fn check_online(&self, host: &Host) -> Problems {
        let mut problems = Problems::default();
        problems.check("upstream.url", self.knock(host).await);
        if let Some(supported) = problems.check("facilitator.url", self.facilitator.supported(host).await) {
            for network in self.offers.iter().map(|offer| offer.asset.network) {
                let kind = Kind { x402_version: VERSION, scheme: EXACT.into(), network: network.to_string() };
                if !supported.kinds.contains(&kind) {
                    problems
                        .add("facilitator.url", format!("it does not settle x402 v2 `exact` payments on {network}"));
                }
            }
        }
        problems
    }

    /// Without a session or a credential a server may well refuse the ping, which still shows that it is there.
    async fn knock(&self, host: &Host) -> Result<(), String> {
        let ping = Request::post(self.upstream.url().as_str())
            .header("content-type", "application/json")
            .header("accept", "application/json, text/event-stream")
            .body(Bytes::from_static(br#"{"jsonrpc":"2.0","id":1,"method":"ping"}"#))
            .map_err(|error| error.to_string())?;
        match self.upstream.send(ping, PATIENCE, host).await.map_err(|error| error.to_string())?.status() {
            status if matches!(status.as_u16(), 300..400 | 404 | 405 | 502..) => {
                Err(format!("it answers {status} to an MCP request"))
            }
            _ => Ok(()),
        }
    }
}

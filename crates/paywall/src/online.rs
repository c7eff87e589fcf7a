//! The part of checking a configuration that needs the network.

use bursar_config::Problems;
use bursar_edge::Host;

use crate::Settings;

impl Settings {
    /// Whether the upstream answers, and the facilitator settles on every network on offer.
    pub async fn check_online(&self, host: &Host) -> Problems {
        let mut problems = Problems::default();
        match &self.child {
            Some(child) => problems.check("upstream.command", child.try_out(host).await),
            None => problems.check("upstream.url", self.upstream.check_online(host).await),
        };
        if let Some(support) = problems.check("facilitator.url", self.facilitator.supported(host).await) {
            for network in self.offers.iter().map(|offer| offer.asset.network).filter(|it| !support.covers(*it)) {
                problems.add("facilitator.url", format!("it does not settle x402 v2 `exact` payments on {network}"));
            }
        }
        problems
    }
}

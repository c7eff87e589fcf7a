//! The part of checking a configuration that needs the network.

use bursar_config::Problems;
use bursar_host::Host;
use bursar_wire::excerpt;

use crate::inventory;
use crate::settings::Settings;

impl Settings {
    /// Whether the upstream answers and has the priced tools, and the facilitator settles every offer.
    pub async fn check_online(&self, host: &Host) -> Problems {
        let mut problems = Problems::default();
        if let Some(verifier) = self.entry.verifier() {
            verifier.check_online(host).await.iter().for_each(|why| problems.add("policies.mcpAuthentication", why));
        }
        if let Some(child) = &self.child {
            problems.check("upstream.command", child.check_starts(host).await);
        } else if problems.check("upstream.url", self.upstream.check_online(host).await).is_some() {
            self.check_prices(host, &mut problems).await;
        }
        if let Some(support) = problems.check("facilitator.url", self.facilitator_support(None, true, host).await) {
            let objections = support.objections(&self.offers, self.catalogue.schemes());
            objections.into_iter().for_each(|objection| problems.add("facilitator.url", objection));
        }
        problems
    }

    /// Reports prices that match no tool. A misspelt name would hide its tool, or sell it at the price of a pattern.
    async fn check_prices(&self, host: &Host, problems: &mut Problems) {
        // A failure or an empty list is no problem: a server may list its tools only for a caller's own token.
        let listed = inventory::list(&self.upstream, self.entry.limits(), host).await.unwrap_or_default();
        let tools: Vec<_> = listed.keys().map(String::as_str).collect();
        if tools.is_empty() {
            return;
        }
        for name in self.catalogue.tools().unused(&tools) {
            let message = format!("the upstream lists no such tool; it has {}", excerpt(&tools.join(", "), 300));
            problems.add(format!("prices.{name}"), message);
        }
    }
}

//! The part of checking a configuration that needs the network.

use std::collections::BTreeSet;

use bursar_config::Problems;
use bursar_host::Host;
use bursar_wire::excerpt;

use crate::facilitator::{Probe, Support};
use crate::inventory;
use crate::settings::Settings;

impl Settings {
    /// Whether the tokens' issuers answer, the upstream has the priced tools, and the facilitator settles every offer.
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
            self.check_settling(&support, host, &mut problems).await;
        }
        problems
    }

    /// `/supported` may need no credential, and only `/settle` tells of the seller's billing.
    async fn check_settling(&self, support: &Support, host: &Host, problems: &mut Problems) {
        let mut faults = BTreeSet::new();
        for offer in &self.offers {
            let instrument = self.catalogue.schemes().iter().find_map(|scheme| support.instrument(offer, *scheme).ok());
            if let Some(instrument) = instrument
                && let Probe::Refused(detail) | Probe::Failed(detail) =
                    self.probe_settling(offer, instrument, host).await
            {
                faults.insert(format!("it would not settle on {}: {detail}", offer.asset.network));
            }
        }
        faults.into_iter().for_each(|fault| problems.add("facilitator.url", fault));
    }

    /// Reports prices that match no tool. A misspelt name would hide its tool, or sell it at the price of a pattern.
    async fn check_prices(&self, host: &Host, problems: &mut Problems) {
        // A failure or an empty list is no problem: a server may list its tools only for a caller's own token.
        let listed = inventory::list(&self.upstream, self.entry.limits(), host).await.unwrap_or_default();
        let tools: Vec<_> = listed.keys().map(String::as_str).collect();
        if tools.is_empty() {
            return;
        }
        if tools.iter().any(|tool| self.listed_price(tool).is_some()) && self.sample_call(&listed).is_none() {
            problems.add(
                "bazaar",
                "no listed tool has a price without arguments, so a validator gets no terms; give one an `example`",
            );
        }
        for name in self.catalogue.tools().unused(&tools) {
            let message = format!("the upstream lists no such tool; it has {}", excerpt(&tools.join(", "), 300));
            problems.add(format!("prices.{name}"), message);
        }
    }
}

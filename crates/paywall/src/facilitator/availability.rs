//! Which of the offers the facilitator settles, so that no buyer is asked to sign for another.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use bursar_host::Host;
use bursar_money::Network;
use bursar_scheme::Instrument;
use bursar_wire::x402::{Kind, Supported, VERSION};
use bytes::Bytes;

use super::{Support, Unverified, Verified};
use crate::names::ROLE;
use crate::offer::Offer;
use crate::refusal::{Code, Refusal};
use crate::seller::Seller;
use crate::settings::Settings;

const SHORT_REFRESH_INTERVAL: Duration = Duration::from_secs(10);
const LONG_REFRESH_INTERVAL: Duration = Duration::from_secs(600);

impl Settings {
    /// Asks `/supported`. If that names no payees and `should_probe`, each payee is tried at `/verify` too.
    pub(crate) async fn facilitator_support(&self, should_probe: bool, host: &Host) -> Result<Support, String> {
        let Supported { kinds, payees, .. } = self.facilitator.supported(host).await?;
        let mut refused = Vec::new();
        for offer in &self.offers {
            let Offer { asset, pay_to, .. } = offer;
            let objection = match &payees {
                _ if !covers(&kinds, asset.network) => {
                    Some(format!("it does not settle x402 v2 `exact` payments on {}", asset.network))
                }
                Some(payees) => (!payees.contains(pay_to))
                    .then(|| format!("it does not settle for {pay_to}; add that address to its `payees`")),
                None if should_probe => {
                    let objection = self.probe_payee(offer, host).await?;
                    objection.map(|said| format!("it does not settle for {pay_to}, and says {said}"))
                }
                None => None,
            };
            refused.extend(objection.map(|objection| (offer.clone(), objection)));
        }
        Ok(Support { facilitator: self.facilitator.url.clone(), refused, lists_payees: payees.is_some() })
    }
}

impl Seller {
    /// A facilitator that has not answered is taken to settle everything: `/verify` still comes before any work.
    pub(crate) fn can_settle(&self, offer: &Offer) -> bool {
        self.objection_to(offer).is_none()
    }

    /// `None` if the facilitator settles at least one offer.
    pub(crate) fn why_nothing_settles(&self) -> Option<String> {
        let objections: Vec<_> =
            self.settings.offers.iter().map(|offer| self.objection_to(offer)).collect::<Option<_>>()?;
        Some(format!("the facilitator settles none of the seller's offers: {}", objections.first()?))
    }

    /// Has the facilitator verify a payment. `is_current` says that it pays the configured payee, and not a former one.
    pub(crate) async fn verify(&self, submission: Bytes, is_current: bool) -> Result<Verified, Refusal> {
        self.settings.facilitator.verify(submission, &self.host).await.map_err(|unverified| match unverified {
            Unverified::Other(refusal) => refusal,
            Unverified::Payee(_) if !is_current => Code::WrongPayee.because("the seller's payee has changed"),
            // This is the seller's fault, so a new payment would not help. A facilitator may quote a hostile contract
            // wallet's revert message, so the offer is withdrawn only if a probe gets the same answer.
            Unverified::Payee(said) => {
                if !self.shared.should_probe.swap(true, Relaxed) {
                    self.shared.ask_facilitator.notify_one();
                }
                Code::Unavailable.because(format!("the facilitator refuses the seller's payee, and says {said}"))
            }
        })
    }

    /// Finds out what the facilitator settles, and returns the time until the next refresh.
    pub(crate) async fn refresh_support(&self) -> Duration {
        let facilitator = self.settings.facilitator.name();
        let is_first = self.shared.support.load().is_none();
        let should_probe = self.shared.should_probe.swap(false, Relaxed)
            || is_first
                && self.recent_terms.has_former_payees(&self.settings.offers, &self.claims).await.unwrap_or(false);
        let support = self.settings.facilitator_support(should_probe, &self.host).await;
        let is_lacking = support.as_ref().map_or(true, |support| !support.refused.is_empty());
        self.shared.should_probe.fetch_or(should_probe && is_lacking, Relaxed);
        let support = match support {
            Ok(support) => support,
            Err(cause) => {
                tracing::warn!(role = ROLE, facilitator, cause, "cannot ask the facilitator what it settles");
                return SHORT_REFRESH_INTERVAL;
            }
        };
        for (offer, cause) in &support.refused {
            let network = offer.asset.network;
            tracing::error!(role = ROLE, facilitator, %network, cause, "an offer is withdrawn, since the facilitator does not settle it");
        }
        let pause = if is_lacking || support.lists_payees { SHORT_REFRESH_INTERVAL } else { LONG_REFRESH_INTERVAL };
        self.shared.support.store(Some(support.into()));
        pause
    }

    fn objection_to(&self, offer: &Offer) -> Option<String> {
        let support = self.shared.support.load();
        let support = support.as_ref().filter(|said| said.facilitator == self.settings.facilitator.url)?;
        support.refused.iter().find(|(refused, _)| refused == offer).map(|(_, objection)| objection.clone())
    }
}

fn covers(kinds: &[Kind], network: Network) -> bool {
    let network = network.to_string();
    let names_it = |kind: &Kind| kind.network == network || kind.network == "eip155:*";
    kinds.iter().any(|kind| kind.x402_version == VERSION && kind.scheme == Instrument::EXACT && names_it(kind))
}

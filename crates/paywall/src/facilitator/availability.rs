//! Which of the offers the facilitator settles, so that no buyer is asked to sign for another.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use bursar_host::Host;
use bursar_scheme::Instrument;

use super::Support;
use crate::names::ROLE;
use crate::offer::{Offer, Scheme};
use crate::refusal::{split_detail, with_detail};
use crate::seller::Seller;
use crate::settings::Settings;

const SHORT_REFRESH_INTERVAL: Duration = Duration::from_secs(10);
/// Metered terms name the facilitator's address, and cannot be settled once it has given that address up.
const METERED_REFRESH_INTERVAL: Duration = Duration::from_secs(60);
const LONG_REFRESH_INTERVAL: Duration = Duration::from_secs(600);

impl Settings {
    /// Asks `/supported`. If that names no payees and `should_probe`, each payee is tried at `/verify` too.
    pub(crate) async fn facilitator_support(
        &self,
        previous: Option<&Support>,
        should_probe: bool,
        host: &Host,
    ) -> Result<Support, String> {
        let said = self.facilitator.supported(host).await?;
        let mut support = Support::new(self.facilitator.url.clone(), said, &self.offers, previous);
        for offer @ Offer { pay_to, .. } in &self.offers {
            let instrument = self.schemes.iter().find_map(|scheme| support.instrument(offer, *scheme).ok());
            let objection = match (&support.said.payees, instrument) {
                (Some(payees), _) => (!payees.contains(pay_to))
                    .then(|| format!("it does not settle for {pay_to}; add that address to its `payees`")),
                (None, Some(instrument)) if should_probe => {
                    let objection = self.probe_payee(offer, instrument, host).await?;
                    objection.map(|said| with_detail(&format!("it does not settle for {pay_to}"), Some(&said)))
                }
                (None, _) => None,
            };
            support.refused_payees.extend(objection.map(|objection| (offer.clone(), objection)));
        }
        Ok(support)
    }
}

impl Seller {
    /// The instrument that terms name for this offer, or what anyone may be told of why it cannot be settled.
    ///
    /// A facilitator that has not answered is taken to settle `exact`, since `/verify` still comes before any work.
    pub(crate) fn instrument(&self, offer: &Offer, scheme: Scheme) -> Result<Instrument, String> {
        match (self.support(), scheme) {
            (Some(support), _) => support.instrument(offer, scheme).map_err(|why| split_detail(&why).0.to_owned()),
            (None, Scheme::Exact) => Ok(offer.instrument),
            (None, Scheme::Upto) => Err("it has not yet said which address settles `upto` payments".into()),
        }
    }

    /// The offers that the facilitator settles under `scheme`, each with its position and its instrument.
    pub(crate) fn available_offers(&self, scheme: Scheme) -> impl Iterator<Item = (usize, &Offer, Instrument)> {
        let with_instrument = move |(index, offer)| Some((index, offer, self.instrument(offer, scheme).ok()?));
        scheme.offers(&self.settings.offers).filter_map(with_instrument)
    }

    /// `None` if the facilitator settles at least one offer under one of these schemes.
    pub(crate) fn why_nothing_settles(&self, schemes: &[Scheme]) -> Option<String> {
        let of_scheme = |&scheme: &Scheme| self.settings.offers.iter().map(move |it| self.instrument(it, scheme).err());
        let objections: Vec<_> = schemes.iter().flat_map(of_scheme).collect::<Option<_>>()?;
        Some(format!("the facilitator settles none of the seller's offers: {}", objections.first()?))
    }

    /// A facilitator may quote a hostile contract wallet's revert message, so an offer is withdrawn for its payee only
    /// if a probe gets the same answer.
    pub(crate) fn probe_payees_soon(&self) {
        if !self.shared.should_probe.swap(true, Relaxed) {
            self.shared.ask_facilitator.notify_one();
        }
    }

    /// Finds out what the facilitator settles, and returns the time until the next refresh.
    pub(crate) async fn refresh_support(&self) -> Duration {
        let facilitator = self.settings.facilitator.name();
        let is_first = self.shared.support.load().is_none();
        let should_probe = self.shared.should_probe.swap(false, Relaxed)
            || is_first
                && self.recent_terms.has_former_payees(&self.settings.offers, &self.claims).await.unwrap_or(false);
        let support = self.settings.facilitator_support(self.support().as_deref(), should_probe, &self.host).await;
        self.note_facilitator(support.is_ok());
        let pause = match support {
            Ok(support) => self.adopt_support(support, should_probe),
            Err(cause) => {
                tracing::warn!(role = ROLE, facilitator, cause, "cannot ask the facilitator what it settles");
                self.shared.should_probe.fetch_or(should_probe, Relaxed);
                SHORT_REFRESH_INTERVAL
            }
        };
        self.shared.has_asked_facilitator.store(true, Relaxed);
        pause
    }

    fn adopt_support(&self, support: Support, has_probed: bool) -> Duration {
        let (facilitator, schemes) = (self.settings.facilitator.name(), self.settings.schemes);
        let objections = support.objections(&self.settings.offers, schemes);
        for cause in &objections {
            tracing::error!(
                role = ROLE,
                facilitator,
                cause,
                "an offer is withdrawn, since the facilitator does not settle it"
            );
        }
        self.shared.should_probe.fetch_or(has_probed && !objections.is_empty(), Relaxed);
        // A published list of payees can change with any reload of the facilitator's.
        let pause = if !objections.is_empty() || support.said.payees.is_some() {
            SHORT_REFRESH_INTERVAL
        } else if schemes.contains(&Scheme::Upto) {
            METERED_REFRESH_INTERVAL
        } else {
            LONG_REFRESH_INTERVAL
        };
        self.shared.support.store(Some(support.into()));
        pause
    }

    /// What was said by a facilitator that is no longer configured does not count.
    fn support(&self) -> Option<Arc<Support>> {
        self.shared.support.load_full().filter(|support| support.facilitator == self.settings.facilitator.url)
    }
}

//! Working the breakers: stopping sales, telling the operator, and probing until the facilitator settles again.

use bursar_host::TroubleKind;
use bursar_money::Network;

use super::breaker::{Breaker, Position, Probe, TrialSale};
use crate::names::ROLE;
use crate::offer::{Offer, Scheme};
use crate::refusal::{Code, Refusal};
use crate::seller::Seller;

impl Seller {
    /// Whether the facilitator is known not to settle on this network.
    pub(crate) fn is_stopped(&self, network: Network) -> bool {
        self.shared.breakers.lock().get(&network).is_some_and(|breaker| breaker.position() == Position::Open)
    }

    /// `None` unless every offer under these schemes is stopped. Anyone may read it, so it does not say why.
    pub(crate) fn why_sales_are_stopped(&self, schemes: &[Scheme]) -> Option<String> {
        let offers = schemes.iter().flat_map(|scheme| self.available_offers(*scheme));
        let networks: Vec<_> = offers.map(|(_, offer, _)| offer.asset.network).collect();
        networks.first().filter(|_| networks.iter().all(|network| self.is_stopped(*network))).map(not_settling)
    }

    /// Lets a sale begin, unless its tool would probably run unpaid.
    pub(crate) fn admit_sale(&self, network: Network) -> Result<TrialSale, Refusal> {
        self.with_breaker(network, Breaker::admit).ok_or_else(|| Code::Unavailable.because(not_settling(&network)))
    }

    /// Changes a network's breaker, and reports what has come of that.
    pub(crate) fn with_breaker<T>(&self, network: Network, change: impl FnOnce(&mut Breaker) -> T) -> T {
        let mut breakers = self.shared.breakers.lock();
        let breaker = breakers.entry(network).or_default();
        let before = breaker.position();
        let output = change(breaker);
        if (before, breaker.position()) != (Position::Closed, Position::Closed) {
            self.report(network, breaker, before);
        }
        output
    }

    /// Probes on each network where that is due. While all breakers are closed, it sends nothing.
    pub(crate) async fn probe_where_stopped(&self) {
        let networks: Vec<_> = self.shared.breakers.lock().keys().copied().collect();
        for network in networks {
            if self.with_breaker(network, |breaker| breaker.tick(self.host.clock.millis())) {
                let probe = self.probe(network).await;
                self.with_breaker(network, |breaker| breaker.note_probe(probe, self.host.clock.millis()));
            }
        }
    }

    /// After a reload, which may have mended the credential, or replaced the facilitator or a network.
    pub(crate) fn review_breakers(&self, has_new_facilitator: bool) {
        let networks: Vec<_> = self.shared.breakers.lock().keys().copied().collect();
        for network in networks {
            let still_applies =
                !has_new_facilitator && self.settings.offers.iter().any(|it| it.asset.network == network);
            self.with_breaker(network, if still_applies { Breaker::probe_soon } else { Breaker::close });
        }
    }

    async fn probe(&self, network: Network) -> Probe {
        let is_there = |(_, offer, _): &(_, &Offer, _)| offer.asset.network == network;
        let schemes = self.settings.schemes;
        let offer = schemes.iter().find_map(|scheme| self.available_offers(*scheme).find(is_there));
        match offer {
            Some((_, offer, instrument)) => self.settings.probe_settling(offer, instrument, &self.host).await,
            None => Probe::Failed("it lists no scheme of the seller's on this network".into()),
        }
    }

    fn report(&self, network: Network, breaker: &Breaker, before: Position) {
        let (facilitator, detail, position) = (self.settings.facilitator.name(), breaker.detail(), breaker.position());
        let raise = |consequence: &str| {
            let detail = detail.trim_end_matches('.');
            let message =
                format!("The facilitator {facilitator} does not settle on {network}: {detail}. {consequence}");
            self.host.troubles.raise(TroubleKind::FacilitatorRefusing, network, message, self.host.clock.now());
        };
        match position {
            Position::Closed => self.host.troubles.clear(TroubleKind::FacilitatorRefusing, network),
            Position::Open => raise("Paid calls are refused, and will resume by themselves once that is mended."),
            Position::OnTrial => raise("One sale at a time is let through, to see whether it does again."),
        }
        match position {
            _ if position == before => {}
            Position::Closed => {
                tracing::info!(role = ROLE, facilitator, %network, "sales have resumed");
                self.host.metrics.event(ROLE, "sales_resumed");
            }
            Position::Open => {
                tracing::error!(role = ROLE, facilitator, %network, detail, "the facilitator does not settle; sales are stopped");
                self.host.metrics.event(ROLE, "sales_stopped");
            }
            Position::OnTrial => tracing::info!(role = ROLE, facilitator, %network, "trying one sale at a time"),
        }
    }
}

fn not_settling(network: &Network) -> String {
    format!("the seller's facilitator is not settling payments on {network}")
}

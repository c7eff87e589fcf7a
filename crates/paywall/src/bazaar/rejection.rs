//! Telling the seller of a listing that the facilitator has rejected.

use bursar_host::{Trouble, TroubleKind};

use crate::names::ROLE;
use crate::seller::Seller;

impl Seller {
    /// Every sale of the tool brings the same answer, so it is logged only when it changes.
    pub(crate) fn note_listing_rejected(&self, tool: &str, reason: &str) {
        let facilitator = self.settings.facilitator.name();
        let message = format!(
            "The facilitator {facilitator} has rejected the listing of {tool}: {}. The tool is still sold. Check \
             `publicUrl`, and the tool's input schema and `example`.",
            reason.trim_end_matches('.')
        );
        if !self.rejected_listings().any(|trouble| trouble.message == message) {
            tracing::warn!(role = ROLE, facilitator, tool, reason, "the facilitator has rejected a listing");
        }
        self.host.troubles.raise(TroubleKind::ListingRejected, tool, message, self.host.clock.now());
    }

    pub(crate) fn note_listing_accepted(&self, tool: &str) {
        if self.rejected_listings().any(|trouble| trouble.subject == tool) {
            tracing::info!(role = ROLE, tool, "the facilitator has accepted a listing that it had rejected");
            self.host.troubles.clear(TroubleKind::ListingRejected, tool);
        }
    }

    /// A tool that is no longer advertised will never be accepted.
    pub(crate) fn forget_withdrawn_listings(&self) {
        let withdrawn =
            self.rejected_listings().filter(|trouble| self.settings.listed_price(&trouble.subject).is_none());
        withdrawn.for_each(|trouble| self.host.troubles.clear(trouble.kind, trouble.subject));
    }

    fn rejected_listings(&self) -> impl Iterator<Item = Trouble> {
        self.host.troubles.all().into_iter().filter(|trouble| trouble.kind == TroubleKind::ListingRejected)
    }
}

//! Telling the seller of a listing that the facilitator has rejected.

use bursar_host::{Trouble, TroubleKind};

use crate::names::{ROLE, UNNAMED};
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
        let withdrawn = self.rejected_listings().filter(|trouble| !self.is_listed(&trouble.subject));
        withdrawn.for_each(|trouble| self.host.troubles.clear(trouble.kind, trouble.subject));
    }

    /// `sale_name` is a tool's name, or the name of a server or an API and then that of its tool or price.
    fn is_listed(&self, sale_name: &str) -> bool {
        let (settings, (owner, name)) = (&self.settings, sale_name.split_once(' ').unwrap_or_default());
        let has_tool = |server, tool| settings.server(server).and_then(|it| settings.listed_price(it, tool)).is_some();
        let mut routes = settings.apis.iter().filter(|api| api.name == owner).flat_map(|api| api.routes.prices());
        has_tool(UNNAMED, sale_name)
            || has_tool(owner, name)
            || settings.bazaar.is_some() && routes.any(|price| price.name == name && price.is_listed)
    }

    fn rejected_listings(&self) -> impl Iterator<Item = Trouble> {
        self.host.troubles.all().into_iter().filter(|trouble| trouble.kind == TroubleKind::ListingRejected)
    }
}

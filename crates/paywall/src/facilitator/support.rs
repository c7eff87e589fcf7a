//! Which of the networks on offer the facilitator settles, so that no buyer is asked to sign for another.

use std::time::Duration;

use bursar_config::HttpUrl;
use bursar_money::Network;
use bursar_wire::x402::{EXACT, Kind, VERSION};

use crate::{ROLE, Shop};

const WHILE_LACKING: Duration = Duration::from_secs(10);
const OTHERWISE: Duration = Duration::from_secs(600);

/// What a facilitator last said.
pub struct Support {
    facilitator: HttpUrl,
    kinds: Vec<Kind>,
}

impl Support {
    pub(super) fn new(facilitator: HttpUrl, kinds: Vec<Kind>) -> Self {
        Self { facilitator, kinds }
    }

    pub fn covers(&self, network: Network) -> bool {
        let network = network.to_string();
        let names_it = |kind: &Kind| kind.network == network || kind.network == "eip155:*";
        self.kinds.iter().any(|kind| kind.x402_version == VERSION && kind.scheme == EXACT && names_it(kind))
    }
}

impl Shop {
    /// A facilitator that has not answered is taken to settle everything: `/verify` still comes before any work.
    pub(crate) fn can_settle(&self, network: Network) -> bool {
        let support = self.lasting.support.load();
        support.as_ref().is_none_or(|said| said.facilitator != self.settings.facilitator.url || said.covers(network))
    }

    pub(crate) fn can_settle_any(&self) -> bool {
        self.settings.offers.iter().any(|offer| self.can_settle(offer.asset.network))
    }

    /// Asks `/supported`, and says how long the answer will do.
    pub(crate) async fn consult_facilitator(&self) -> Duration {
        let facilitator = self.settings.facilitator.url.site();
        match self.settings.facilitator.supported(&self.host).await {
            Ok(support) => self.lasting.support.store(Some(support.into())),
            Err(cause) => {
                tracing::warn!(role = ROLE, facilitator, cause, "cannot ask the facilitator what it settles");
                return WHILE_LACKING;
            }
        }
        let mut pause = OTHERWISE;
        for network in self.settings.offers.iter().map(|offer| offer.asset.network).filter(|it| !self.can_settle(*it)) {
            tracing::error!(role = ROLE, facilitator, %network, "the facilitator does not settle here, so it is not on offer");
            pause = WHILE_LACKING;
        }
        pause
    }
}

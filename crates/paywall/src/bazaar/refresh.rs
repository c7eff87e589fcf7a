//! Keeping a copy of the upstream's list of tools, from which the declarations are written.

use std::time::Duration;

use crate::inventory;
use crate::names::ROLE;
use crate::seller::Seller;

const RETRY_INTERVAL: Duration = Duration::from_secs(5);
const REFRESH_INTERVAL: Duration = Duration::from_secs(300);

impl Seller {
    /// Reads the upstream's tools if they are advertised, and returns the time until the next refresh.
    pub(crate) async fn refresh_tools(&self) -> Duration {
        if self.settings.bazaar.is_none() {
            return REFRESH_INTERVAL;
        }
        let listed = inventory::list(&self.settings.upstream, self.settings.entry.limits(), &self.host).await;
        let (tools, pause) = match listed {
            Ok(tools) => (tools.into(), REFRESH_INTERVAL),
            Err(cause) => {
                tracing::warn!(role = ROLE, cause, "cannot list the upstream's tools for the bazaar");
                (self.shared.tools.load_full().unwrap_or_default(), RETRY_INTERVAL)
            }
        };
        self.shared.tools.store(Some(tools));
        pause
    }
}

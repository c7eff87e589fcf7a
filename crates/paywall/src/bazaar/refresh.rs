//! Keeping a copy of each server's list of tools, from which the declarations are written.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;

use crate::inventory;
use crate::names::ROLE;
use crate::seller::Seller;
use crate::server::McpServer;

const RETRY_INTERVAL: Duration = Duration::from_secs(5);
const REFRESH_INTERVAL: Duration = Duration::from_secs(300);

impl Seller {
    /// Reads each server's tools if they are advertised, and returns the time until the next refresh.
    pub(crate) async fn refresh_tools(&self) -> Duration {
        if self.settings.bazaar.is_none() {
            return REFRESH_INTERVAL;
        }
        let refresh = async |server: &Arc<McpServer>| {
            let listed = inventory::list(&server.upstream, self.settings.entry.limits(), &self.host).await;
            let (tools, pause) = match listed {
                Ok(tools) => (tools.into(), REFRESH_INTERVAL),
                Err(cause) => {
                    tracing::warn!(
                        role = ROLE,
                        server = server.name,
                        cause,
                        "cannot list the upstream's tools for the bazaar"
                    );
                    (server.state.tools.load_full().unwrap_or_default(), RETRY_INTERVAL)
                }
            };
            server.state.tools.store(Some(tools));
            pause
        };
        join_all(self.settings.servers.iter().map(refresh)).await.into_iter().min().unwrap_or(REFRESH_INTERVAL)
    }
}

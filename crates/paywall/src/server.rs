//! One MCP server behind the paywall, with its prices.

use std::sync::Arc;

use arc_swap::ArcSwapOption;
use bursar_host::Host;
use bursar_mcp::stdio::Server;
use bursar_mcp::{Cancellations, Upstream};

use crate::inventory::Tools;
use crate::names::UNNAMED;
use crate::price::Catalogue;

pub struct McpServer {
    /// What rules see as `mcp.tool.target`.
    pub name: String,
    /// Its position under `servers`. `None` for `upstream`.
    pub position: Option<usize>,
    pub upstream: Upstream,
    /// Its process, if it is a program.
    pub child: Option<Server>,
    pub catalogue: Catalogue,
    pub state: Arc<ServerState>,
}

/// What a server keeps across a reload.
#[derive(Default)]
pub struct ServerState {
    pub cancellations: Cancellations,
    /// `None` until the server has been asked, which only the bazaar needs.
    pub tools: ArcSwapOption<Tools>,
}

impl McpServer {
    /// Where one of its connection's keys stands in the configuration.
    pub fn setting(&self, key: &str) -> String {
        self.position.map_or_else(|| format!("upstream.{key}"), |index| format!("servers[{index}].{key}"))
    }

    /// Where one of its prices stands.
    pub fn price_setting(&self, name: &str) -> String {
        self.position.map_or_else(|| format!("prices.{name}"), |index| format!("servers[{index}].prices.{name}"))
    }

    /// A name of its own, made distinct from those of other servers.
    pub fn qualified(&self, name: &str) -> String {
        if self.name == UNNAMED { name.to_owned() } else { format!("{} {name}", self.name) }
    }

    /// Follows the server of the same name in the configuration before. A process goes on unless its settings have changed.
    pub fn take_over(&mut self, old: Option<&Self>, host: &Host) {
        if let Some(old) = old {
            self.state = old.state.clone();
        }
        let Some(new) = &self.child else { return };
        match old.and_then(|old| old.child.as_ref()).inspect(|running| running.protect_the_same_as(new)) {
            Some(running) if running.runs_the_same_as(new) => {
                (self.upstream, self.child) = (running.upstream(), Some(running.clone()));
            }
            _ => new.start(host),
        }
    }
}

//! From a name in the catalogue's list to calls of the vendors' own tools.

use std::sync::Arc;

use bursar_mcp::{Arrival, Item, Rejection};
use bursar_wire::excerpt;
use bursar_wire::json::Object;
use bursar_wire::mcp::{Message, SESSION_HEADER, meta};

use crate::call::AgentCall;
use crate::config::{Route, Target, after_prefix};
use crate::state::GatewayState;
use crate::wait::WaitTimer;

/// What a name in the catalogue stands for.
pub struct CatalogueTool {
    pub route: Option<Arc<Route>>,
    /// Each vendor, and its own name for the tool.
    tools: Vec<(Arc<Target>, String)>,
}

impl CatalogueTool {
    pub fn named(state: &GatewayState, name: &str) -> Option<Self> {
        if let Some(route) = state.settings.catalogue.routes.iter().find(|route| route.name == name) {
            return Some(Self { route: Some(route.clone()), tools: route.tools.clone() });
        }
        let own = |target: &Arc<Target>| Some((target.clone(), after_prefix(name, &target.name)?.to_owned()));
        Some(Self { route: None, tools: vec![state.settings.mcp_targets().find_map(own)?] })
    }

    /// The request as a call of each vendor's own tool, with `change` made to its `params`. The access rules see that
    /// name and that target. Vendors that they rule out are left out, and if that is all of them it is a rejection.
    pub fn calls(
        &self,
        state: &GatewayState,
        request: &Arrival,
        change: impl Fn(&mut Object),
    ) -> Result<Vec<AgentCall>, Rejection> {
        let (entry, mut calls, mut refused) = (&state.settings.entry, Vec::new(), None);
        // Each further vendor has the call under its own name, and again as it is sent.
        entry.charge(request, 2 * request.body().len() * self.tools.len().saturating_sub(1), &state.host)?;
        let wait = WaitTimer::begin(request, &state.host);
        for (target, tool) in &self.tools {
            let own = self.renamed(request, tool, &change);
            let arguments = own.message.as_ref().and_then(Message::arguments);
            if entry.access().permit(own.requester(), &target.name, Item::Tool(tool), arguments).is_ok() {
                calls.push((own, target));
            } else {
                refused.get_or_insert((own, target));
            }
        }
        calls.extend(refused.filter(|_| calls.is_empty()));
        let admit = |(own, target): (Arrival, &Arc<Target>)| {
            let admitted = entry.admit(own, &target.name, &state.host)?;
            Ok(AgentCall::of_tool(admitted, target.clone(), wait)
                .expect("the labels have been read, and no Mcp-Param is left"))
        };
        calls.into_iter().map(admit).collect()
    }

    fn renamed(&self, request: &Arrival, tool: &str, change: impl Fn(&mut Object)) -> Arrival {
        let mut own = request.clone();
        // The agent's session id stays, since it identifies the agent's vendor connections and calls. Each vendor
        // connection sets the other `mcp-` headers itself.
        let is_routing = |name: &str| name.starts_with("mcp-") && name != SESSION_HEADER;
        let kept = request.headers.iter().filter(|(name, _)| !is_routing(name.as_str()));
        own.headers = kept.map(|(name, value)| (name.clone(), value.clone())).collect();
        own.message = request.message.as_ref().map(|message| {
            let mut edit = message.edit().with_params(|params| {
                change(params);
                params.set("name", tool);
                params.remove("task");
            });
            if self.route.is_some() {
                edit = edit.without_meta(meta::CLIENT_CAPABILITIES);
            }
            Message::parse(edit.finish(), u8::MAX).expect("it was a tool call, and its arguments are still an object")
        });
        own
    }
}

pub fn unknown_name(name: &str) -> String {
    format!("No vendor's tool or route is named {:?}. Use a name from tools/list.", excerpt(name, 128))
}

//! The catalogue's `tools/list`: what each vendor lists now, as far as this agent may see it.

use std::collections::BTreeMap;

use bursar_mcp::{Arrival, Item, Rejection};
use bursar_wire::mcp::{Era, meta};
use futures_util::future::join_all;
use serde_json::{Map, Value, json};

use super::vendors::VendorClient;
use super::{budget, prices, quote};
use crate::ROLE;
use crate::config::{BUILT_IN, Route};
use crate::state::GatewayState;
use crate::vendor_error::VendorError;

/// In the list's `_meta`: the vendors that are left out, and why.
const UNAVAILABLE: &str = "bursar/unavailable";

pub async fn list(state: &GatewayState, request: &Arrival, era: Era) -> Result<Value, Rejection> {
    let (entry, mut asking) = (&state.settings.entry, Vec::new());
    let shows = |target: &str, tool: &Value| {
        entry.access().show(request.caller.as_deref(), target, Item::Tool(tool["name"].as_str().unwrap_or_default()))
    };
    for target in state.settings.mcp_targets() {
        let vendor = VendorClient::new(state, target, &entry.admit(request.clone(), &target.name, &state.host)?);
        asking.push(async move { (target.name.as_str(), vendor.tools().await) });
    }
    let (mut lists, mut unavailable) = (BTreeMap::new(), Vec::new());
    for (target, listed) in join_all(asking).await {
        match listed {
            Ok(tools) => drop(lists.insert(target, Vec::from_iter(tools.into_iter().filter(|it| shows(target, it))))),
            Err(VendorError::Frozen(why)) => unavailable.push(left_out(target, &why)),
            Err(error) => {
                tracing::warn!(role = ROLE, target, reason = %error, "left out of the catalogue");
                state.host.metrics.event(ROLE, "vendor_unlisted");
                unavailable.push(left_out(target, &error.to_string()));
            }
        }
    }

    let built_in =
        [budget::tool(), quote::tool()].into_iter().filter(|tool| state.buyer.is_some() && shows(BUILT_IN, tool));
    let mut tools: Vec<_> = built_in.collect();
    tools.extend(state.settings.catalogue.routes.iter().filter_map(|route| route_entry(route, &lists, era)));
    for (target, listed) in lists {
        for tool in listed {
            let (name, price) =
                (format!("{target}_{}", tool["name"].as_str().unwrap_or_default()), prices::advertised(&tool));
            tools.push(list_entry(tool, name, price, era));
        }
    }
    Ok(page(tools, unavailable))
}

pub fn left_out(target: &str, reason: &str) -> Value {
    json!({ "target": target, "reason": reason })
}

/// The list's one page.
pub fn page(tools: Vec<Value>, unavailable: Vec<Value>) -> Value {
    let mut list = json!({ "resultType": "complete", "tools": tools, "ttlMs": 0, "cacheScope": "private" });
    if !unavailable.is_empty() {
        list["_meta"] = json!({ UNAVAILABLE: unavailable });
    }
    list
}

/// A route's entry in the list. It is described by the first of its vendors that lists the tool.
fn route_entry(route: &Route, lists: &BTreeMap<&str, Vec<Value>>, era: Era) -> Option<Value> {
    let find = |target: &str, name: &str| lists.get(target)?.iter().find(|tool| tool["name"] == name);
    let offered = route.tools.iter().filter_map(|(target, name)| Some((&target.name, find(&target.name, name)?)));
    let offered: Vec<_> = offered.collect();
    let mut tool = offered.first()?.1.as_object()?.clone();
    tool.shift_remove("_meta");
    // A client checks the result against these, and any of the vendors may serve the call. So they stay only if all
    // vendors agree on them.
    for member in ["outputSchema", "annotations"] {
        if offered.len() < route.tools.len() || offered.iter().any(|(_, other)| other.get(member) != tool.get(member)) {
            tool.shift_remove(member);
        }
    }
    let priced = offered.iter().filter_map(|(target, tool)| Some((target.as_str(), prices::advertised(tool)?)));
    let priced: Vec<_> = priced.collect();
    let text: Vec<_> = priced.iter().map(|(target, price)| format!("{} at {target}", prices::text(price))).collect();
    let vendors: Map<_, _> = priced.into_iter().map(|(target, price)| (target.to_owned(), price)).collect();
    let price = (!text.is_empty()).then(|| json!({ "text": text.join("; "), "advertised": true, "vendors": vendors }));
    Some(list_entry(tool.into(), route.name.clone(), price, era))
}

/// Clients reject a whole list over one entry that they cannot read, so malformed members are repaired or removed.
fn list_entry(mut tool: Value, name: String, price: Option<Value>, era: Era) -> Value {
    if let Some(members) = tool.as_object_mut() {
        members.retain(|key, value| match key.as_str() {
            "title" | "description" => value.is_string(),
            "annotations" | "_meta" => value.is_object(),
            "icons" => value.is_array(),
            "outputSchema" => value["type"] == "object" || (value.is_object() && era == Era::Stateless),
            // It offers tasks, which the catalogue does not carry.
            "execution" => false,
            _ => true,
        });
    }
    (tool["name"], tool["inputSchema"]["type"]) = (name.into(), "object".into());
    if let Some(members) = tool.get_mut("_meta").and_then(Value::as_object_mut) {
        members.shift_remove(meta::PRICE);
    }
    if let Some(price) = price {
        // Most clients show their model no `_meta`.
        if !prices::is_free(&price) {
            let own = tool["description"].as_str().unwrap_or_default();
            tool["description"] = format!("{own}\n\nAdvertised price: {}.", prices::text(&price)).trim_start().into();
        }
        tool["_meta"][meta::PRICE] = price;
    }
    tool
}

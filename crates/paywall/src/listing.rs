//! A tool's entry in `tools/list`, with its price.

use bursar_wire::mcp::meta::PRICE;
use serde_json::{Map, Value, json};

use crate::price::Price;
use crate::seller::Seller;
use crate::server::McpServer;

/// Adds the price to a tool's entry, and says whether the tool is on offer at all.
pub fn add_price(tool: &mut Value, server: &McpServer, seller: &Seller) -> bool {
    let Some(Ok(price)) = tool["name"].as_str().map(|name| server.catalogue.tools().find(name)) else { return false };
    if !tool["_meta"].is_object() {
        tool["_meta"] = json!({});
    }
    let offers =
        |price: &Price| seller.available_offers(price.scheme()).map(|(_, offer, instrument)| (offer, instrument));
    tool["_meta"][PRICE] = price.map_or(json!({ "text": "free" }), |price| price.advertised(offers(price)));
    if price.is_some() {
        if let Some(Value::Object(schema)) = tool.get_mut("outputSchema") {
            *schema = widened_for_terms(std::mem::take(schema));
        }
        if let Some(support) = tool.pointer_mut("/execution/taskSupport") {
            *support = json!("forbidden");
        }
    }
    true
}

/// Some clients check even an error's `structuredContent` against the schema, and would never see the terms.
fn widened_for_terms(mut own: Map<String, Value>) -> Map<String, Value> {
    let mut either = Map::new();
    either.extend(own.shift_remove_entry("$schema"));
    // Versions before 2026-07-28 insist on this at the top.
    if own.get("type").is_some_and(|kind| kind == "object") {
        either.insert("type".into(), json!("object"));
    }
    let mut own = Value::Object(own);
    repoint(&mut own);
    let terms = json!({
        "description": "The terms of payment, when the call has not been paid for.",
        "type": "object",
        "properties": { "x402Version": { "type": "integer" }, "accepts": { "type": "array" } },
        "required": ["x402Version", "accepts"],
    });
    either.insert("anyOf".into(), json!([own, terms]));
    either
}

/// Makes references to the schema's root follow it to its new place.
fn repoint(schema: &mut Value) {
    match schema {
        Value::Array(schemas) => schemas.iter_mut().for_each(repoint),
        // A schema with an address of its own is the root of its references, wherever it stands.
        Value::Object(keywords) if keywords.get("$id").and_then(Value::as_str).is_none_or(|id| id.starts_with('#')) => {
            for (keyword, value) in keywords {
                match (keyword.as_str(), value) {
                    ("$ref" | "$dynamicRef", Value::String(to)) if to == "#" || to.starts_with("#/") => {
                        to.insert_str(1, "/anyOf/0");
                    }
                    ("const" | "enum" | "default" | "examples", _) => {}
                    (
                        "properties" | "patternProperties" | "dependentSchemas" | "$defs" | "definitions",
                        Value::Object(named),
                    ) => {
                        named.values_mut().for_each(repoint);
                    }
                    (_, value) => repoint(value),
                }
            }
        }
        _ => {}
    }
}

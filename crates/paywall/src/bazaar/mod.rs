//! x402's `bazaar` extension: a priced tool describes itself in its terms, and a facilitator's catalogue lists it.

mod refresh;
mod rejection;
pub mod routes;
mod schema;
mod validator;

use bursar_config::{HttpUrl, Problems};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Map, Value, json};

use crate::inventory::Tool;
use crate::price::Price;

/// Its key in `extensions`.
pub const NAME: &str = "bazaar";

/// Advertises the priced tools and routes to the catalogues that facilitators keep.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct BazaarConfig {
    /// The seller's name: up to 32 characters of ASCII.
    service_name: Option<String>,
    /// Up to five words to be found by, each like the name.
    #[serde(default)]
    tags: Vec<String>,
    /// The seller's icon.
    icon_url: Option<HttpUrl>,
}

impl BazaarConfig {
    /// What is added to the `resource` of the terms. Stock clients refuse terms that break these bounds.
    pub(crate) fn resolve(&self, problems: &mut Problems) -> Map<String, Value> {
        let is_plain =
            |text: &str| (1..=32).contains(&text.len()) && text.bytes().all(|it| (b' '..=b'~').contains(&it));
        let named = self.service_name.iter().map(|name| ("serviceName", name));
        for (key, text) in named.chain(self.tags.iter().map(|tag| ("tags", tag))).filter(|(_, text)| !is_plain(text)) {
            problems.add(key, format!("{text:?} is not 1 to 32 characters of printable ASCII"));
        }
        if self.tags.len() > 5 {
            problems.add("tags", "list five at most");
        }
        if self.icon_url.as_ref().is_some_and(|url| url.as_str().len() > 256) {
            problems.add("iconUrl", "this goes into a header with the terms, so keep it within 256 characters");
        }
        let members = [
            ("serviceName", self.service_name.as_ref().map(|name| json!(name))),
            ("tags", (!self.tags.is_empty()).then(|| json!(self.tags))),
            ("iconUrl", self.icon_url.as_ref().map(|url| json!(url.as_str()))),
        ];
        members.into_iter().filter_map(|(key, value)| Some((key.into(), value?))).collect()
    }
}

/// The extension for one tool.
pub fn declaration(name: &str, tool: &Tool, price: &Price) -> Value {
    let mut input = json!({ "type": "mcp", "toolName": name, "transport": "streamable-http" });
    if let Some(description) = price.description.as_ref().or(tool.description.as_ref()) {
        input["description"] = json!(description);
    }
    input["inputSchema"] = tool.input_schema.clone();
    if let Some(example) = &price.example {
        input["example"] = json!(example);
    }
    let (text, object) = (json!({ "type": "string" }), json!({ "type": "object" }));
    let members = json!({
        "type": { "type": "string", "const": "mcp" },
        "toolName": text,
        "transport": { "type": "string", "enum": ["streamable-http"] },
        "description": text,
        "inputSchema": object,
        "example": object,
    });
    let schema = schema::info_schema(&members, &["type", "toolName", "inputSchema"]);
    json!({ "info": { "input": input }, "schema": schema })
}

/// A declaration without its description, example and input schema, for terms that would not fit a header.
pub fn abridged(mut declaration: Value) -> Value {
    if declaration["info"]["input"]["type"] == "http" {
        for field in ["queryParams", "body"] {
            for path in ["/info/input", "/schema/properties/input/properties"] {
                declaration.pointer_mut(&format!("{path}/{field}")).into_iter().for_each(|it| *it = json!({}));
            }
        }
    } else if let Some(input) = declaration["info"]["input"].as_object_mut() {
        input.retain(|key, _| key != "description" && key != "example");
        input.insert("inputSchema".into(), json!({ "type": "object" }));
    }
    declaration
}

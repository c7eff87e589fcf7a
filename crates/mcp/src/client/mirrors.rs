//! The arguments that a tool's schema wants repeated in `Mcp-Param` headers. Nothing here does I/O.

use bursar_wire::json::Raw;
use bursar_wire::mcp::header_text;
use http::{HeaderMap, HeaderName};
use serde_json::Value;

/// More than any router needs, and few enough for any header map.
const MAX_MIRRORS: usize = 64;

/// A tool's `Mcp-Param` headers, each with the path of the argument that it repeats.
#[derive(Clone, Default)]
pub struct Mirrors(Vec<(HeaderName, Vec<String>)>);

impl Mirrors {
    /// Reads a listed tool. `None` means that its `x-mcp-header` annotations break MCP's rules.
    pub fn from_tool(tool: &Value) -> Option<Self> {
        let mut mirrors = Self::default();
        mirrors.collect_from(&tool["inputSchema"], &mut Vec::new())?;
        Some(mirrors)
    }

    /// The headers for a call with these arguments.
    pub fn headers(&self, arguments: Option<&Raw>) -> HeaderMap {
        let header = |(name, path): &(HeaderName, Vec<String>)| {
            let value = match path.iter().try_fold(arguments?.clone(), |value, key| value.get(key))?.scalar()? {
                Value::String(text) => header_text(&text),
                plain @ (Value::Number(_) | Value::Bool(_)) => header_text(&plain.to_string()),
                _ => return None,
            };
            Some((name.clone(), value))
        };
        self.0.iter().filter_map(header).collect()
    }

    fn collect_from(&mut self, schema: &Value, path: &mut Vec<String>) -> Option<()> {
        for (key, property) in schema["properties"].as_object().into_iter().flatten() {
            path.push(key.clone());
            if let Some(name) = property.get("x-mcp-header") {
                let name = format!("mcp-param-{}", name.as_str().filter(|name| !name.is_empty())?).parse().ok()?;
                let is_primitive = !["number", "object", "array"].iter().any(|kind| property["type"] == *kind);
                let is_new = self.0.iter().all(|(taken, _)| *taken != name);
                (is_primitive && is_new && self.0.len() < MAX_MIRRORS).then(|| self.0.push((name, path.clone())))?;
            }
            self.collect_from(property, path)?;
            path.pop();
        }
        Some(())
    }
}

//! What the catalogue remembers of a vendor's list of tools.

use std::collections::BTreeMap;

use bursar_mcp::client::Mirrors;
use jiff::Timestamp;
use serde_json::Value;

/// What calls and quotes need from a vendor's list.
pub struct ToolIndex {
    pub read_at: Timestamp,
    /// For each tool's name: the `Mcp-Param` headers that its schema asks for, and its advertised price.
    pub tools: BTreeMap<String, (Mirrors, Option<Value>)>,
}

impl ToolIndex {
    /// What the vendor says that the tool costs. The outer `None` is a tool that it does not list.
    pub fn price(&self, tool: &str) -> Option<Option<&Value>> {
        self.tools.get(tool).map(|(_, price)| price.as_ref())
    }
}

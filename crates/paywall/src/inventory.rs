//! The upstream's own description of its tools.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use bursar_host::Host;
use bursar_mcp::client::Client;
use bursar_mcp::{Limits, Upstream};
use bursar_wire::excerpt;
use serde_json::Value;
use tokio::time::timeout;

/// For the handshake and every page together.
const TIMEOUT: Duration = Duration::from_secs(30);

/// The tools by name.
pub type Tools = BTreeMap<String, Arc<Tool>>;

pub struct Tool {
    /// Cut to the 500 characters that facilitators accept.
    pub description: Option<String>,
    pub input_schema: Value,
}

/// Reads the upstream's list. A tool with no name or no input schema is left out.
pub async fn list(upstream: &Upstream, limits: &Limits, host: &Host) -> Result<Tools, String> {
    let client = Client::new(upstream, limits, host);
    let listing = async {
        let connection = client.connect().await?;
        let tools = client.list_tools(&connection).await;
        client.disconnect(&connection).await;
        tools
    };
    let listed = timeout(TIMEOUT, listing).await.map_err(|_| format!("it took more than {TIMEOUT:?}"))?;
    Ok(listed.map_err(|error| error.to_string())?.iter().filter_map(read_tool).collect())
}

fn read_tool(tool: &Value) -> Option<(String, Arc<Tool>)> {
    let description =
        tool["description"].as_str().filter(|text| !text.is_empty()).map(|text| excerpt(text, 499).into());
    let input_schema = Some(&tool["inputSchema"]).filter(|schema| schema.is_object())?.clone();
    Some((tool["name"].as_str()?.into(), Tool { description, input_schema }.into()))
}

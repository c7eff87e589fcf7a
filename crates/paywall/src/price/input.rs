//! What a price can read of a call.

use std::sync::LazyLock;

use bursar_mcp::Arrival;
use bursar_rules::Facts;
use bursar_wire::json::Raw;
use bursar_wire::mcp::Message;
use serde_json::{Map, Value};

/// With these, `has(jwt.plan)` is false for a caller with no token, and not an error.
static NO_CLAIMS: LazyLock<Map<String, Value>> = LazyLock::new(Map::new);

#[derive(Clone, Copy, Default)]
pub struct PriceInput<'a> {
    /// The tool's name, or an API's path.
    pub name: &'a str,
    /// The name of the server or the API.
    pub target: &'a str,
    pub arguments: Option<&'a Raw>,
    /// Those of the caller's token.
    pub claims: Option<&'a Map<String, Value>>,
    /// For an API: the length of the query and the body.
    pub sent_bytes: Option<usize>,
}

impl<'a> PriceInput<'a> {
    pub fn of_message(request: &'a Arrival, target: &'a str, name: &'a str) -> Self {
        let arguments = request.message.as_ref().and_then(Message::arguments);
        Self { name, target, arguments, claims: request.caller.as_ref().map(|it| &it.claims), sent_bytes: None }
    }

    pub(super) fn facts(&self) -> Facts<'a> {
        let facts = Facts::default().jwt(self.claims.unwrap_or(&NO_CLAIMS));
        facts.tool(self.name, self.target).arguments(self.arguments.map(Raw::as_bytes))
    }
}

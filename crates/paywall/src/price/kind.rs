//! The kinds of request that can have a price.

use bursar_wire::mcp::{Message, STATELESS_VERSION, TOOLS_CALL, meta};
use serde_json::Value;

/// A request that can have a price.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Tool,
    Resource,
    Prompt,
    Completion,
    Subscription,
}

impl Kind {
    pub const ALL: [Self; 5] = [Self::Tool, Self::Resource, Self::Prompt, Self::Completion, Self::Subscription];

    pub fn of(message: &Message) -> Option<Self> {
        let kind = Self::ALL.into_iter().find(|kind| message.method() == Some(kind.method()))?;
        // MCP 2026-07-28 has `subscriptions/listen` in place of `resources/subscribe`.
        let version = message.meta(meta::PROTOCOL_VERSION).and_then(Value::as_str);
        (kind != Self::Subscription || version.is_none_or(|version| version < STATELESS_VERSION)).then_some(kind)
    }

    pub fn method(self) -> &'static str {
        match self {
            Self::Tool => TOOLS_CALL,
            Self::Resource => "resources/read",
            Self::Prompt => "prompts/get",
            Self::Completion => "completion/complete",
            Self::Subscription => "resources/subscribe",
        }
    }

    /// The key of the configuration that opens it.
    pub fn setting(self) -> &'static str {
        match self {
            Self::Tool => "prices",
            Self::Resource => "resources",
            Self::Prompt => "prompts",
            Self::Completion => "completions",
            Self::Subscription => "subscriptions",
        }
    }

    pub(super) fn names_uris(self) -> bool {
        !matches!(self, Self::Tool | Self::Prompt)
    }
}

//! What the catalogue remembers of vendors' lists of tools.

use std::sync::Arc;

use alloy_primitives::B256;
use bursar_mcp::client::{CacheHints, Mirrors};
use indexmap::IndexMap;
use jiff::Timestamp;
use serde_json::Value;
use tokio::sync::Semaphore;
use tokio::time::Instant;

use super::locks::KeyedLocks;
use super::lru::LruCache;
use crate::vendor_error::VendorError;

/// How many vendors are asked for their lists at once, for all agents together.
pub const READS_AT_ONCE: usize = 128;
const CACHE_BYTES: usize = 64 << 20;
/// What an entry costs besides its text.
const OVERHEAD_BYTES: usize = 256;

pub struct Lists {
    pub reads: LruCache<ListRead>,
    pub locks: KeyedLocks<B256>,
    pub turns: Semaphore,
}

/// How a request for a vendor's list ended.
#[derive(Clone)]
pub struct ListRead {
    pub ended_at: Instant,
    pub outcome: Result<Arc<ToolList>, VendorError>,
}

/// A vendor's tools, except those that no client could call.
pub struct ToolList {
    pub read_at: Timestamp,
    pub hints: CacheHints,
    pub tools: IndexMap<String, ListedTool>,
}

pub struct ListedTool {
    /// As text, which takes a tenth of the memory of a parsed value.
    json: Box<str>,
    /// The `Mcp-Param` headers that its schema asks for.
    pub mirrors: Mirrors,
}

impl Default for Lists {
    fn default() -> Self {
        let size_bytes = |read: &ListRead| OVERHEAD_BYTES + read.outcome.as_ref().map_or(0, |list| list.size_bytes());
        Self {
            reads: LruCache::weighed(CACHE_BYTES, size_bytes),
            locks: KeyedLocks::new(),
            turns: Semaphore::new(READS_AT_ONCE),
        }
    }
}

impl ToolList {
    pub fn new(listed: impl IntoIterator<Item = Value>, hints: CacheHints, read_at: Timestamp) -> Self {
        let mut tools = IndexMap::new();
        for tool in listed.into_iter().filter(|tool| tool["inputSchema"].is_object()) {
            let name = tool["name"].as_str().filter(|name| !name.is_empty());
            if let Some((name, mirrors)) = name.zip(Mirrors::from_tool(&tool)) {
                tools.entry(name.to_owned()).or_insert_with(|| ListedTool { json: tool.to_string().into(), mirrors });
            }
        }
        Self { read_at, hints, tools }
    }

    fn size_bytes(&self) -> usize {
        self.tools.iter().map(|(name, tool)| OVERHEAD_BYTES + name.len() + tool.json.len()).sum()
    }
}

impl ListedTool {
    /// The entry as its vendor wrote it.
    pub fn entry(&self) -> Value {
        serde_json::from_str(&self.json).expect("this text was written from a value")
    }
}

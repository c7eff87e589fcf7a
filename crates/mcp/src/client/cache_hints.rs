//! What a server says about reusing its list. Nothing here does I/O.

use std::time::Duration;

use serde_json::Value;

/// A list's `ttlMs` and `cacheScope`. A server that gives neither allows no reuse.
#[derive(Clone, Copy, Debug)]
pub struct CacheHints {
    /// How long it stays fresh.
    pub ttl: Duration,
    /// Whether it is the same for every caller.
    pub is_public: bool,
}

impl CacheHints {
    pub(super) const UNRESTRICTED: Self = Self { ttl: Duration::MAX, is_public: true };

    /// The stricter of these and the hints of one more page.
    pub(super) fn and(self, ttl_ms: &Value, scope: &Value) -> Self {
        let ttl = Duration::from_millis(ttl_ms.as_u64().unwrap_or(0));
        Self { ttl: self.ttl.min(ttl), is_public: self.is_public && scope == "public" }
    }
}

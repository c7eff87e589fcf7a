//! A cache of bounded size, which evicts the least recently used entry.

use std::collections::BTreeMap;

use alloy_primitives::B256;
use parking_lot::Mutex;
use serde_json::Value;
use sha2::{Digest, Sha256};

/// Keys are digests, so their size does not depend on what an agent sent.
pub struct LruCache<V> {
    capacity: usize,
    entries: Mutex<Entries<V>>,
}

struct Entries<V> {
    by_key: BTreeMap<B256, (u64, V)>,
    by_use: BTreeMap<u64, B256>,
}

/// The digest of a JSON value, as a key.
pub fn cache_key(value: &Value) -> B256 {
    B256::new(Sha256::digest(bursar_wire::json::canonical(value)).into())
}

impl<V: Clone> LruCache<V> {
    pub fn new(capacity: usize) -> Self {
        Self { capacity, entries: Mutex::new(Entries { by_key: BTreeMap::new(), by_use: BTreeMap::new() }) }
    }

    pub fn get(&self, key: B256) -> Option<V> {
        let mut entries = self.entries.lock();
        let value = entries.remove(key)?;
        entries.push(key, value.clone());
        Some(value)
    }

    pub fn put(&self, key: B256, value: V) {
        let mut entries = self.entries.lock();
        entries.remove(key);
        entries.push(key, value);
        if let Some(oldest) = entries.by_use.values().next().copied().filter(|_| entries.by_key.len() > self.capacity) {
            entries.remove(oldest);
        }
    }

    /// Removes and returns the entry if `condition` holds for it.
    pub fn take_if(&self, key: B256, condition: impl FnOnce(&V) -> bool) -> Option<V> {
        let mut entries = self.entries.lock();
        entries.by_key.get(&key).filter(|(_, value)| condition(value))?;
        entries.remove(key)
    }
}

impl<V> Entries<V> {
    fn remove(&mut self, key: B256) -> Option<V> {
        let (used, value) = self.by_key.remove(&key)?;
        self.by_use.remove(&used);
        Some(value)
    }

    fn push(&mut self, key: B256, value: V) {
        let used = self.by_use.last_key_value().map_or(0, |(latest, _)| latest + 1);
        self.by_use.insert(used, key);
        self.by_key.insert(key, (used, value));
    }
}

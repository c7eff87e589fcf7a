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
    /// When it was last used, its weight and its value.
    by_key: BTreeMap<B256, (u64, usize, V)>,
    by_use: BTreeMap<u64, B256>,
    weigh: fn(&V) -> usize,
    weight: usize,
}

/// The digest of a JSON value, as a key.
pub fn cache_key(value: &Value) -> B256 {
    B256::new(Sha256::digest(bursar_wire::json::canonical(value)).into())
}

impl<V: Clone> LruCache<V> {
    /// At most `capacity` entries.
    pub fn new(capacity: usize) -> Self {
        Self::weighed(capacity, |_| 1)
    }

    /// Entries whose weights add up to at most `capacity`.
    pub fn weighed(capacity: usize, weigh: fn(&V) -> usize) -> Self {
        let entries = Entries { by_key: BTreeMap::new(), by_use: BTreeMap::new(), weigh, weight: 0 };
        Self { capacity, entries: Mutex::new(entries) }
    }

    pub fn get(&self, key: B256) -> Option<V> {
        let mut entries = self.entries.lock();
        let (weight, value) = entries.remove(key)?;
        entries.push(key, weight, value.clone());
        Some(value)
    }

    pub fn put(&self, key: B256, value: V) {
        let mut entries = self.entries.lock();
        entries.remove(key);
        let weight = (entries.weigh)(&value);
        if weight <= self.capacity {
            entries.push(key, weight, value);
        }
        while let Some(oldest) = entries.by_use.values().next().copied().filter(|_| entries.weight > self.capacity) {
            entries.remove(oldest);
        }
    }

    /// Removes and returns the entry if `condition` holds for it.
    pub fn take_if(&self, key: B256, condition: impl FnOnce(&V) -> bool) -> Option<V> {
        let mut entries = self.entries.lock();
        entries.by_key.get(&key).filter(|(.., value)| condition(value))?;
        entries.remove(key).map(|(_, value)| value)
    }
}

impl<V> Entries<V> {
    fn remove(&mut self, key: B256) -> Option<(usize, V)> {
        let (used, weight, value) = self.by_key.remove(&key)?;
        self.by_use.remove(&used);
        self.weight -= weight;
        Some((weight, value))
    }

    fn push(&mut self, key: B256, weight: usize, value: V) {
        let used = self.by_use.last_key_value().map_or(0, |(latest, _)| latest + 1);
        self.by_use.insert(used, key);
        self.by_key.insert(key, (used, weight, value));
        self.weight += weight;
    }
}

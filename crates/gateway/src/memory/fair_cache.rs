//! A cache of bounded size, from which no agent can push out another's entries while it has more of its own.

use std::collections::BTreeMap;

use alloy_primitives::B256;
use bursar_receipt::Principal;
use parking_lot::Mutex;

use super::fair_queue::FairQueue;

/// Past its capacity, the agent that has the most entries loses the one that it used least recently.
pub struct FairCache<V> {
    capacity: usize,
    entries: Mutex<Entries<V>>,
}

struct Entries<V> {
    /// Each entry has a number, which is higher for one that was used later.
    by_key: BTreeMap<B256, (u64, Principal, V)>,
    queue: FairQueue<(u64, B256)>,
    last_number: u64,
}

impl<V: Clone> FairCache<V> {
    pub fn new(capacity: usize) -> Self {
        let entries = Entries { by_key: BTreeMap::new(), queue: FairQueue::default(), last_number: 0 };
        Self { capacity, entries: Mutex::new(entries) }
    }

    pub fn get(&self, key: B256) -> Option<V> {
        let mut entries = self.entries.lock();
        let (agent, value) = entries.remove(key)?;
        entries.push(agent, key, value.clone());
        Some(value)
    }

    pub fn put(&self, agent: Principal, key: B256, value: V) {
        let mut entries = self.entries.lock();
        entries.remove(key);
        entries.push(agent, key, value);
        if let Some(((_, first), _)) = entries.queue.first().filter(|_| entries.by_key.len() > self.capacity) {
            entries.remove(first);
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
    fn remove(&mut self, key: B256) -> Option<(Principal, V)> {
        let (number, agent, value) = self.by_key.remove(&key)?;
        self.queue.remove(&agent, (number, key), 1);
        Some((agent, value))
    }

    fn push(&mut self, agent: Principal, key: B256, value: V) {
        self.last_number += 1;
        self.queue.insert(&agent, (self.last_number, key), 1);
        self.by_key.insert(key, (self.last_number, agent, value));
    }
}

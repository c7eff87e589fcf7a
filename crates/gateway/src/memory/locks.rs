//! Async locks by key. For example, one attempt at a time works on a purchase, so that a retry waits for a result that
//! is on its way.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;

use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

/// The keys that are locked, each with a token that is cancelled when it is unlocked.
pub struct KeyedLocks<K>(Mutex<BTreeMap<K, CancellationToken>>);

/// Unlocks its key when dropped.
pub struct KeyGuard<'a, K: Ord> {
    locks: &'a KeyedLocks<K>,
    key: K,
}

impl<K: Ord + Clone> KeyedLocks<K> {
    pub fn new() -> Self {
        Self(Mutex::new(BTreeMap::new()))
    }

    /// Waits until `key` is free, and locks it. Safe to cancel.
    pub async fn lock(&self, key: K) -> KeyGuard<'_, K> {
        loop {
            let unlocked = match self.0.lock().entry(key.clone()) {
                Entry::Occupied(taken) => taken.get().clone(),
                Entry::Vacant(free) => {
                    free.insert(CancellationToken::new());
                    return KeyGuard { locks: self, key };
                }
            };
            unlocked.cancelled().await;
        }
    }
}

impl<K: Ord> Drop for KeyGuard<'_, K> {
    fn drop(&mut self) {
        if let Some(unlocked) = self.locks.0.lock().remove(&self.key) {
            unlocked.cancel();
        }
    }
}

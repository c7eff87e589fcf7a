//! Lets one attempt at a time work on a purchase, so that a retry waits for a result that is on its way.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;

use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

/// The turns that are taken, each with the signal of its end.
pub struct Turns<K>(Mutex<BTreeMap<K, CancellationToken>>);

/// Ends when dropped.
pub struct Turn<'a, K: Ord> {
    turns: &'a Turns<K>,
    key: K,
}

impl<K: Ord + Clone> Turns<K> {
    pub fn new() -> Self {
        Self(Mutex::new(BTreeMap::new()))
    }

    /// Waits until nobody else has the turn at `key`. Safe to cancel.
    pub async fn take(&self, key: K) -> Turn<'_, K> {
        loop {
            let ended = match self.0.lock().entry(key.clone()) {
                Entry::Occupied(taken) => taken.get().clone(),
                Entry::Vacant(free) => {
                    free.insert(CancellationToken::new());
                    return Turn { turns: self, key };
                }
            };
            ended.cancelled().await;
        }
    }
}

impl<K: Ord> Drop for Turn<'_, K> {
    fn drop(&mut self) {
        if let Some(ended) = self.turns.0.lock().remove(&self.key) {
            ended.cancel();
        }
    }
}

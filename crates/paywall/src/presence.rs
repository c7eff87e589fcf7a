//! Which sales have a buyer connected to this instance and waiting for the answer.
//!
//! An identical call from the same payer is then a second purchase, and not a retry.

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::Mutex;

/// The number of connected requests for each sale. Clones share it.
#[derive(Clone, Default)]
pub struct Presence(Arc<Mutex<BTreeMap<i64, usize>>>);

/// One connected request, until it is dropped.
pub struct PresenceGuard {
    presence: Presence,
    sale: i64,
}

impl Presence {
    pub fn mark_present(&self, sale: i64) -> PresenceGuard {
        *self.0.lock().entry(sale).or_default() += 1;
        PresenceGuard { presence: self.clone(), sale }
    }

    pub fn is_present(&self, sale: i64) -> bool {
        self.0.lock().contains_key(&sale)
    }
}

impl Drop for PresenceGuard {
    fn drop(&mut self) {
        let mut sales = self.presence.0.lock();
        match sales.get_mut(&self.sale) {
            Some(requests) if *requests > 1 => *requests -= 1,
            _ => drop(sales.remove(&self.sale)),
        }
    }
}

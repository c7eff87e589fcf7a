//! When an answer that has stalled half read must give its room to one that waits.

use std::collections::BTreeMap;
use std::time::Duration;

use super::table::Table;

/// An answer has stalled for as long as it takes to grow by this much. Its own waits for room do not count.
pub(super) const PROGRESS_BYTES: usize = 512 << 10;
/// The patience with an answer whose loss costs no result that was paid for.
pub(super) const UNPAID_PATIENCE: Duration = Duration::from_secs(3);
/// The patience with the vendor that holds most, while another's paid answer waits.
const LARGEST_VENDOR_PATIENCE: Duration = Duration::from_secs(5);
/// The patience with any other paid answer that has an overdraft. One without is in nobody's way for good.
const OVERDRAFT_PATIENCE: Duration = Duration::from_secs(30);
/// How long a paid answer may wait before its owner should buy nothing more.
const LONG_WAIT: Duration = Duration::from_secs(10);

impl Table {
    /// Whether a request whose answer has stalled for this long must give it up.
    pub fn must_give_way(&self, id: u64, stalled_for: Duration) -> bool {
        let holder = &self.tenants[&id];
        let mut waiters = self.waiting.requests().map(|(other, _)| other).filter(|other| *other != id);
        if !holder.is_answer_paid() {
            return stalled_for >= UNPAID_PATIENCE && waiters.next().is_some();
        }
        let is_rival = |other: &u64| {
            let other = &self.tenants[other];
            other.is_answer_paid() && other.owner.role == holder.owner.role
        };
        let rivals: Vec<_> = waiters.filter(is_rival).collect();
        let is_largest_in_the_way = stalled_for >= LARGEST_VENDOR_PATIENCE
            && rivals.iter().any(|other| self.waiting.vendor(*other) != self.waiting.vendor(id))
            && self.waiting.vendor(id).is_some_and(|vendor| self.holds_most(vendor));
        is_largest_in_the_way
            || (stalled_for >= OVERDRAFT_PATIENCE && !rivals.is_empty() && self.waiting.has_overdraft(id))
    }

    /// Whether a paid answer of this request's owner has waited for long.
    pub fn has_long_wait(&self, id: u64) -> bool {
        self.waiting.requests().any(|(other, since)| {
            let other = &self.tenants[&other];
            other.is_answer_paid() && other.owner == self.tenants[&id].owner && since.elapsed() >= LONG_WAIT
        })
    }

    fn holds_most(&self, vendor: &str) -> bool {
        let mut held = BTreeMap::<_, usize>::new();
        for (id, tenant) in &self.tenants {
            if let Some(vendor) = self.waiting.vendor(*id) {
                *held.entry(vendor).or_default() += tenant.charged_for_answers();
            }
        }
        held.get(vendor) == held.values().max()
    }
}

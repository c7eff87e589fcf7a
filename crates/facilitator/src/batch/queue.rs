//! The payments that may share a transaction, from the start of their checks until they are journalled.

use std::collections::{BTreeMap, BTreeSet};

use bursar_scheme::Obligation;
use parking_lot::Mutex;
use tokio::sync::{Notify, oneshot};
use tokio::time::Instant;

use crate::journal::NonceUse;
use crate::refusal::{Reason, Refusal};
use crate::simulate::VerifiedPayment;

/// It is only in memory. Nothing has been promised for a payment in it, so a crash loses nothing.
#[derive(Default)]
pub(crate) struct BatchQueue {
    state: Mutex<State>,
    pub(super) changed: Notify,
}

/// A payment's place in the queue. Dropping it tells the batcher not to wait for that payment.
pub(crate) struct Ticket<'a> {
    queue: &'a BatchQueue,
    number: u64,
}

/// A verified payment, and the request that waits for it to be journalled.
pub(super) struct Queued {
    pub(super) verified: VerifiedPayment,
    /// When it must be sent, whatever is still in flight.
    pub(super) due: Instant,
    pub(super) reply: oneshot::Sender<Result<NonceUse, Refusal>>,
}

#[derive(Default)]
struct State {
    tickets_issued: u64,
    /// The tickets whose payments are still being checked.
    in_checks: BTreeSet<u64>,
    /// The verified payments that the batcher has not taken.
    queued: Vec<Queued>,
    /// Those, and the ones that it is writing to the journal.
    unjournalled: BTreeMap<u64, Obligation>,
}

impl BatchQueue {
    /// Announces a payment whose checks are about to begin.
    pub(crate) fn ticket(&self) -> Ticket<'_> {
        let mut state = self.state.lock();
        let number = state.tickets_issued;
        state.tickets_issued += 1;
        state.in_checks.insert(number);
        Ticket { queue: self, number }
    }

    /// The payments that `/settle` has verified and the journal may not show yet.
    pub(crate) fn unjournalled(&self) -> Vec<Obligation> {
        self.state.lock().unjournalled.values().copied().collect()
    }

    pub(super) fn tickets_issued(&self) -> u64 {
        self.state.lock().tickets_issued
    }

    /// Whether the first `tickets` payments have all been queued or refused.
    pub(super) fn has_checked(&self, tickets: u64) -> bool {
        self.state.lock().in_checks.first().is_none_or(|oldest| *oldest >= tickets)
    }

    pub(super) fn len(&self) -> usize {
        self.state.lock().queued.len()
    }

    /// When the most urgent payment must be sent. `None` if the queue is empty.
    pub(super) fn due(&self) -> Option<Instant> {
        self.state.lock().queued.iter().map(|it| it.due).min()
    }

    pub(super) fn take(&self) -> Vec<Queued> {
        std::mem::take(&mut self.state.lock().queued)
    }
}

impl Ticket<'_> {
    /// Queues the payment, and returns its entry in the journal.
    pub(crate) async fn submit(self, verified: VerifiedPayment, due: Instant) -> Result<NonceUse, Refusal> {
        let (reply, entry) = oneshot::channel();
        {
            let mut state = self.queue.state.lock();
            state.in_checks.remove(&self.number);
            state.unjournalled.insert(self.number, verified.hold.obligation);
            state.queued.push(Queued { verified, due, reply });
        }
        self.queue.changed.notify_one();
        entry
            .await
            .map_err(|_| Reason::Unavailable.because("the facilitator is stopping; send the same request again"))?
    }
}

impl Drop for Ticket<'_> {
    fn drop(&mut self) {
        let mut state = self.queue.state.lock();
        state.unjournalled.remove(&self.number);
        if state.in_checks.remove(&self.number) {
            self.queue.changed.notify_one();
        }
    }
}

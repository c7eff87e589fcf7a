//! The charge for an answer that is held. An answer is never refused: it is read no further until there is room.
//! One whose sender [stalls](super::stalls) may have to give its room up.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use tokio::sync::Notify;
use tokio::time::{Instant, timeout};

use super::request::RequestMemory;
use super::stalls::{PROGRESS_BYTES, UNPAID_PATIENCE};
use super::table::SMALL_ANSWER_BYTES;
use super::waiting::Ticket;

/// An answer is held as it came, and as it is passed on.
const COPIES: usize = 2;
/// The work on an answer of this size takes turns, as that on a large body does.
const LARGE_BYTES: usize = 512 << 10;
/// How often a waiting answer looks for callers who have stopped reading theirs, and a stalled one for those that wait.
const RECHECK: Duration = Duration::from_secs(1);

/// Call it before work on a whole answer of `length` bytes, so that a large one does not hold up other callers.
pub async fn take_turns_if_large(length: usize) {
    if length >= LARGE_BYTES && RequestMemory::current().is_some_and(|request| request.take_turns()) {
        tokio::task::yield_now().await;
    }
}

/// Room for one answer of the request that was current when this was made.
pub struct AnswerBuffer {
    request: Option<Arc<RequestMemory>>,
    held_bytes: usize,
    outlives_drop: bool,
    /// What it held when it last made progress, and how long it has been kept waiting since.
    progress_bytes: usize,
    stalled_for: Duration,
}

impl AnswerBuffer {
    /// For an answer that is passed on. What room it has when it is dropped stays taken until the request ends.
    pub fn until_request_ends() -> Self {
        Self::new(RequestMemory::current(), 0, true)
    }

    /// For an answer that is read and let go.
    pub fn until_dropped() -> Self {
        Self::new(RequestMemory::current(), 0, false)
    }

    /// Room for a copy of a message that another buffer still has room for, so it need not wait.
    pub fn for_copy(length: usize) -> Self {
        let request = RequestMemory::current();
        if let Some(request) = &request {
            let mut table = request.budget.table();
            let total = table.tenant(request.id).answer_bytes + length;
            table.set_answer_bytes(request.id, total);
        }
        Self::new(request, length, false)
    }

    fn new(request: Option<Arc<RequestMemory>>, held_bytes: usize, outlives_drop: bool) -> Self {
        Self { request, held_bytes, outlives_drop, progress_bytes: 0, stalled_for: Duration::ZERO }
    }

    /// Says whether the answer is only a copy of one that is streamed to the caller, and so the first to give way.
    pub fn set_spare(&mut self, is_spare: bool) {
        if let Some(request) = &self.request {
            request.budget.table().tenant(request.id).is_answer_spare = is_spare;
        }
    }

    /// Runs a `step` that the answer needs before it can grow. `None` if it has stalled and has given its room up.
    pub async fn unless_stalled<T>(&mut self, step: impl Future<Output = T>) -> Option<T> {
        let mut step = pin!(step);
        let Some(request) = self.request.clone().filter(|_| self.held_bytes > SMALL_ANSWER_BYTES) else {
            return Some(step.await);
        };
        if self.held_bytes - self.progress_bytes >= PROGRESS_BYTES * COPIES {
            (self.progress_bytes, self.stalled_for) = (self.held_bytes, Duration::ZERO);
        }
        loop {
            if self.stalled_for >= UNPAID_PATIENCE && request.budget.table().must_give_way(request.id, self.stalled_for)
            {
                let stepped = step.now_or_never();
                if stepped.is_none() {
                    self.clear();
                }
                return stepped;
            }
            let began = Instant::now();
            let stepped = timeout(RECHECK, &mut step).await;
            // Any longer, and it was this process that was slow.
            self.stalled_for += began.elapsed().min(RECHECK);
            if stepped.is_ok() {
                return stepped.ok();
            }
        }
    }

    /// Takes room for an answer of `length` bytes in all, if that needs no wait.
    pub fn try_grow_to(&mut self, length: usize) -> bool {
        let more = (length * COPIES).saturating_sub(self.held_bytes);
        let Some(request) = self.request.as_ref().filter(|_| more > 0) else { return true };
        let has_room = request.budget.table().try_hold_answer(request.id, more);
        if has_room {
            self.held_bytes += more;
        }
        has_room
    }

    /// Waits for that room. Safe to cancel.
    pub async fn grow_to(&mut self, length: usize) {
        if self.try_grow_to(length) {
            return;
        }
        let Some(place) = self.request.clone().map(Place::take) else { return };
        while !self.try_grow_to(length) {
            let _ = timeout(RECHECK, place.wake.notified()).await;
        }
    }

    /// Gives the room back.
    pub fn clear(&mut self) {
        (self.progress_bytes, self.stalled_for) = (0, Duration::ZERO);
        let held_bytes = std::mem::take(&mut self.held_bytes);
        if let Some(request) = self.request.as_ref().filter(|_| held_bytes > 0) {
            let mut table = request.budget.table();
            let total = table.tenant(request.id).answer_bytes - held_bytes;
            table.set_answer_bytes(request.id, total);
        }
    }
}

impl Drop for AnswerBuffer {
    fn drop(&mut self) {
        match self.request.as_ref().filter(|_| self.outlives_drop && self.held_bytes > 0) {
            Some(request) => request.budget.table().tenant(request.id).kept_bytes += self.held_bytes,
            None => self.clear(),
        }
    }
}

/// A place among the answers that wait.
struct Place {
    request: Arc<RequestMemory>,
    ticket: Ticket,
    wake: Arc<Notify>,
}

impl Place {
    fn take(request: Arc<RequestMemory>) -> Self {
        let (mut table, wake) = (request.budget.table(), Arc::<Notify>::default());
        let (ticket, line) = ((request.id, table.next_number()), table.line(request.id));
        table.waiting.join(ticket, line, wake.clone());
        drop(table);
        Self { request, ticket, wake }
    }
}

impl Drop for Place {
    fn drop(&mut self) {
        self.request.budget.table().waiting.leave(self.ticket);
    }
}

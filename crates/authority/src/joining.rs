//! Decides whether a call is a retry of an earlier purchase, and so joins it. Nothing here does I/O.
//!
//! An idempotency key settles the question. Stock clients send none, so an identical call is judged by how far the
//! purchase has got. In doubt it is a retry: a wrong join costs the agent one more call, and a wrong purchase costs money.

use std::cmp::Reverse;

use bursar_receipt::{Outcome, Payment, SLOW_ANSWER_MS, UNREAD_SECONDS};

use crate::attempts::{Arrival, Attempts};
use crate::checked_proposal::CheckedProposal;
use crate::purchase::Purchase;
use crate::retry::Retry;
use crate::state::State;

/// For how long an identical call still joins a purchase that was paid and not delivered.
const UNDELIVERED_SECONDS: u64 = 86_400;

/// How a call relates to one purchase with the same retry key.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Relation {
    Retry,
    Separate,
    /// Another gateway has the purchase under way. The call is a retry if that gateway has crashed.
    RetryIfCrashed,
}

/// How far a purchase with no idempotency key has got.
enum Progress {
    /// The first attempt that could send the payment has not ended.
    UnderWay(Arrival),
    /// The payment certainly never left, and can still be used.
    Unsent,
    /// The payment may have left, and the agent has had no result.
    Undelivered,
    /// The final answer was sent late. A call that arrives up to this second may be from a client that had timed out.
    Unread(u64),
    Over,
}

impl Purchase {
    /// An idempotency key stays bound to its call even once the purchase is over.
    pub fn relation_to(&self, call: &Retry) -> Relation {
        match self.relation_to_own(call) {
            Relation::Retry if !self.is_open_to(call) => Relation::Separate,
            relation => relation,
        }
    }

    /// Whether the call may not have its result, and might pay for it a second time if it were a new purchase.
    pub fn stands_in_way_of(&self, call: &Retry) -> bool {
        let is_unresolved = matches!(self.progress(call.now()), Progress::Undelivered);
        self.may_have_paid() && !self.is_open_to(call) && (self.retry.is_explicit || is_unresolved)
    }

    /// A result that an ended card never got is open to all of its agent's credentials, so that a task can be run again.
    fn is_open_to(&self, call: &Retry) -> bool {
        self.lineage.includes(call.card)
            || (self.lineage.has_ended(call.now()) && self.attempts.outcome() != Outcome::Delivered)
    }

    /// The relation if one credential had made both.
    fn relation_to_own(&self, call: &Retry) -> Relation {
        // Of the tries that waited for one approval, one uses it. The others would ask a person to pay a second time.
        let shares_approval = call.awaited_approval.is_some() && call.awaited_approval == self.approval;
        if self.retry.is_explicit || shares_approval || self.has_newer_attempt_than(call) {
            return Relation::Retry;
        }
        // Calls that start together are separate purchases, however slow they are.
        let came_later = call.arrival.at_ms >= self.attempts.began_ms + SLOW_ANSWER_MS;
        match self.progress(call.now()) {
            Progress::Unsent | Progress::Undelivered => Relation::Retry,
            Progress::Unread(until) if came_later && call.arrival.at_ms / 1000 <= until => Relation::Retry,
            Progress::UnderWay(first) if came_later && first.gives_up_silently => Relation::Retry,
            Progress::UnderWay(first) if first.gateway != call.arrival.gateway => Relation::RetryIfCrashed,
            Progress::UnderWay(_) | Progress::Unread(_) | Progress::Over => Relation::Separate,
        }
    }

    /// Whether the call joins this purchase, rather than starting a new one.
    pub fn is_joined_by(&self, checked: &CheckedProposal) -> bool {
        let is_same_call = self.action.request == checked.action.request;
        if self.state == State::Released || !is_same_call || self.relation_to(&checked.retry) != Relation::Retry {
            return false;
        }
        if self.attempts.outcome() > Outcome::NeverSent {
            return true;
        }
        // The payment was never sent, so nothing can be paid twice. No card may spend what another has reserved.
        if self.attribution.card != checked.credential.card_id() {
            return false;
        }
        // Otherwise the current policy and the vendor's latest offer decide.
        let payment = &self.action.payment;
        let is_same_offer =
            *payment == Payment { valid_before: payment.valid_before, ..checked.action.payment.clone() };
        if is_same_offer { checked.verdict.is_ok() } else { self.retry.is_explicit }
    }

    /// Of several purchases that a call could join, it joins the one that sorts first by this key.
    ///
    /// Joining an unsent one would pay while another is unresolved, so the one that has most surely paid comes first.
    /// Among
    /// equals the least recently retried wins, and then the newest: an older one may be a permit that never reached its
    /// gateway.
    pub fn join_order(&self) -> impl Ord + use<> {
        let Attempts { count, call, is_signed, .. } = self.attempts;
        let last_retry_ms = call.filter(|_| count > 1).map(|call| call.at_ms);
        (!self.may_have_paid(), !is_signed, last_retry_ms, count, Reverse(self.id))
    }

    /// From which second a call at the same gateway must be compared with this purchase, or `None` if no call need be.
    pub fn joinable_at(&self, now: u64) -> Option<u64> {
        let Attempts { count, deadline, began_ms, newest_ms, .. } = self.attempts;
        match self.progress(now) {
            _ if self.retry.is_explicit => Some(0),
            Progress::UnderWay(first) if first.gives_up_silently => {
                Some(deadline.min((began_ms + SLOW_ANSWER_MS) / 1000))
            }
            Progress::UnderWay(_) => Some(deadline),
            Progress::Unsent | Progress::Undelivered => Some(0),
            Progress::Unread(until) => (now <= until).then_some(0),
            // An older call, which the last attempt overtook, may still be waiting for its terms.
            Progress::Over => (count > 1 && now <= newest_ms / 1000 + UNREAD_SECONDS).then_some(0),
        }
    }

    /// Whether the client gave up on `call` and made a newer attempt here, before `call` had even got its terms.
    fn has_newer_attempt_than(&self, call: &Retry) -> bool {
        let has_next_try = |from_ms: u64| (from_ms..=call.now_ms).contains(&self.attempts.newest_ms);
        self.may_have_paid() && call.overtaken_from_ms().is_some_and(has_next_try)
    }

    fn progress(&self, now: u64) -> Progress {
        let Attempts { count, latest, deadline, call, unread_at, is_told, slowly_told_at, is_lost, .. } = self.attempts;
        // A settled purchase that was lost in a restore is assumed to have been delivered, unless it was retried while
        // held.
        let is_taken_as_delivered = is_lost && count == 1 && self.state == State::Settled;
        let is_delivered = is_taken_as_delivered || self.attempts.outcome() == Outcome::Delivered;
        if self.state == State::Released || is_told || is_delivered {
            return Progress::Over;
        }
        if let Some(at) = slowly_told_at {
            return Progress::Unread(at + UNREAD_SECONDS);
        }
        // A payment that never left is worth reusing only while a vendor would still take it.
        let is_stale = now >= self.reserved_at.midpoint(self.action.payment.valid_before);
        let is_long_settled =
            self.state == State::Settled && self.learned_at.is_some_and(|at| now >= at + UNDELIVERED_SECONDS);
        match (self.attempts.before_latest(), latest, call, unread_at) {
            (Outcome::NeverSent, None, Some(first), _) if now < deadline => Progress::UnderWay(first),
            (Outcome::NeverSent, Some(Outcome::NeverSent), ..) if is_stale => Progress::Over,
            (Outcome::NeverSent, Some(Outcome::NeverSent), ..) => Progress::Unsent,
            (_, Some(Outcome::Unread), _, Some(at)) => {
                Progress::Unread(at + UNREAD_SECONDS.max(self.attempts.unread_seconds.unwrap_or(0)))
            }
            _ if is_long_settled => Progress::Over,
            _ => Progress::Undelivered,
        }
    }
}

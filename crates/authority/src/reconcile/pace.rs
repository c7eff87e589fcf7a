//! When to look at a chain: soon when a look can show something, and seldom otherwise. Nothing here does I/O.

use std::time::Duration;

use bursar_chain::{Block, Finality};
use bursar_host::Backoff;
use tokio::time::Instant;

use crate::ledger::open_holds::HoldTimes;

/// An idle look comes after so many poll intervals, and at least once a minute unless the interval is longer.
const POLLS_PER_IDLE_LOOK: u32 = 60;
const LONGEST_IDLE_REST: Duration = Duration::from_secs(60);
/// While purchases keep coming, so many of them share the cost of one look.
const PURCHASES_PER_LOOK: u64 = 32;
/// Purchases have stopped coming once there has been none for so many poll intervals.
const POLLS_UNTIL_CALM: u32 = 2;
/// Looks are at least this fraction of the finality's delay apart, so they add little to a wait that is long anyway.
const LOOKS_PER_DELAY: u32 = 20;

/// What is known when a look is planned.
#[derive(Clone, Copy)]
pub struct Outlook {
    pub head: Block,
    pub holds: Option<HoldTimes>,
    /// The authority's clock.
    pub now: u64,
}

/// The schedule of one network's looks.
pub struct Pace {
    poll: Duration,
    idle_rest: Duration,
    finality: Finality,
    /// `None` before the first.
    looked_at: Option<Instant>,
    idle_turn_at: Option<Instant>,
    /// When the open holds are next worth a look.
    due_at: Option<Instant>,
    /// Set while looks fail. Nothing is asked before it.
    retry_at: Option<Instant>,
    backoff: Backoff,
    /// Whether the head has yet to reach some hold. It cannot then have reached a newer one either.
    is_waiting_for_head: bool,
    purchases: Purchases,
    /// The head's height, and since when it has been that.
    head: Option<(u64, Instant)>,
}

struct Purchases {
    count: u64,
    changed_at: Instant,
    count_at_last_head: u64,
}

impl Pace {
    pub fn new(poll: Duration, finality: Finality) -> Self {
        let idle_rest = poll.saturating_mul(POLLS_PER_IDLE_LOOK).min(LONGEST_IDLE_REST).max(poll);
        Self {
            poll,
            idle_rest,
            finality,
            looked_at: None,
            idle_turn_at: None,
            due_at: None,
            retry_at: None,
            backoff: Backoff::new(poll, (idle_rest / 2).max(poll)),
            is_waiting_for_head: false,
            purchases: Purchases { count: 0, changed_at: Instant::now(), count_at_last_head: 0 },
            head: None,
        }
    }

    /// Whether to read the head now. `purchases` counts those that this instance has permitted on the network.
    pub fn is_time(&mut self, purchases: u64) -> bool {
        let Purchases { count, changed_at, count_at_last_head } = &mut self.purchases;
        if purchases != *count {
            (*count, *changed_at) = (purchases, Instant::now());
        }
        let new = purchases - *count_at_last_head;
        let is_worth_its_cost =
            new == 0 || new >= PURCHASES_PER_LOOK || changed_at.elapsed() >= self.poll * POLLS_UNTIL_CALM;
        let is_due = self.due_at.is_some_and(|at| at <= Instant::now()) || new > 0 && !self.is_waiting_for_head;
        let is_time = match self.retry_at {
            Some(at) => at <= Instant::now(),
            None => self.is_idle_turn() || is_worth_its_cost && is_due,
        };
        if is_time {
            self.purchases.count_at_last_head = purchases;
        }
        is_time
    }

    /// Whether to go on from the head that has just been read. If not, it plans when to read the head again.
    pub fn is_worth_looking(&mut self, outlook: Outlook) -> bool {
        let Outlook { head, holds, .. } = outlook;
        let has_moved = self.head.is_none_or(|(number, _)| number != head.number);
        if has_moved {
            self.head = Some((head.number, Instant::now()));
        }
        self.plan(outlook);
        let has_rested = self.looked_at.is_none_or(|at| at.elapsed() >= self.shortest_rest(outlook));
        let may_show_more = holds.is_some_and(|holds| holds.are_reached_by(&head));
        self.retry_at.is_some() || self.is_idle_turn() || has_rested && may_show_more
    }

    /// Whether an idle wallet is to be looked at this time.
    pub fn take_idle_turn(&mut self) -> bool {
        let is_turn = self.is_idle_turn();
        if is_turn {
            self.idle_turn_at = Some(Instant::now());
        }
        is_turn
    }

    /// Plans the next look for the holds that are open.
    pub fn plan(&mut self, outlook: Outlook) {
        let time = outlook.head.timestamp;
        let wait = |HoldTimes { oldest, newest, first_due }| match time.checked_sub(newest) {
            // A payment that has not settled at once is unlikely to, so the looks for it grow rarer until it is due.
            Some(age) => (age / 2).min(first_due.saturating_sub(time)),
            None => oldest.min(first_due).saturating_sub(time),
        };
        let rest = |holds| Duration::from_secs(wait(holds)).max(self.shortest_rest(outlook)).min(self.idle_rest);
        self.due_at = outlook.holds.map(|holds| Instant::now() + rest(holds));
        self.is_waiting_for_head = outlook.holds.is_some_and(|holds| holds.newest > time);
    }

    pub fn looked(&mut self, has_succeeded: bool) {
        if has_succeeded {
            self.backoff.reset();
        }
        self.looked_at = Some(Instant::now());
        self.retry_at = (!has_succeeded).then(|| Instant::now() + self.backoff.pause());
    }

    /// For how long the head has been the same block.
    pub fn standstill(&self) -> Duration {
        self.head.map_or(Duration::ZERO, |(_, since)| since.elapsed())
    }

    fn is_idle_turn(&self) -> bool {
        self.idle_turn_at.is_none_or(|at| at.elapsed() >= self.idle_rest)
    }

    fn shortest_rest(&self, Outlook { head, now, .. }: Outlook) -> Duration {
        let delay = if self.finality == Finality::Latest { 0 } else { now.saturating_sub(head.timestamp) };
        // The delay is scaled as the idle rest is, so that a short poll interval shortens every rest.
        let share = (Duration::from_secs(delay) / LOOKS_PER_DELAY).min(LONGEST_IDLE_REST);
        let share =
            share * self.idle_rest.min(LONGEST_IDLE_REST).as_millis() as u32 / LONGEST_IDLE_REST.as_millis() as u32;
        share.max(self.standstill() / 4).clamp(self.poll, self.idle_rest)
    }
}

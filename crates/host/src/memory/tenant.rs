//! One connection or request that holds memory, and whether it may be made to give that up.

use std::time::Duration;

use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use super::shares::{Caller, Charges, Owner, Purpose};

/// A sender has stalled if its body grows by less than this in [`STALL`].
const PROGRESS_BYTES: usize = 32 << 10;
const STALL: Duration = Duration::from_secs(1);
/// How long an anonymous request that involves no payment is safe from a newer one.
const ANONYMOUS_GRACE: Duration = Duration::from_secs(5);
/// How long a caller may keep its answer waiting, in all, before others' answers come first.
const SLOW_READING: Duration = Duration::from_secs(60);

pub(super) struct Tenant {
    pub owner: Owner,
    pub stage: Stage,
    pub charged: Charges,
    pub opened: Instant,
    /// When it last made progress. Whoever has gone longest without is evicted first.
    pub since: Instant,
    /// Closes the connection.
    pub close: CancellationToken,
    pub is_evicted: bool,
    /// What its answers hold, of which the first few bytes are not charged.
    pub answer_bytes: usize,
    /// The part of those that is held until the request ends.
    pub kept_bytes: usize,
    pub answer_purpose: Purpose,
    received_since: usize,
    unsent_frames: usize,
    unsent_since: Instant,
    unsent_for: Duration,
}

pub(super) enum Stage {
    /// A connection, with this many admitted requests on it.
    Connection(usize),
    /// A request that has not been admitted, and what its head will be charged.
    New(usize),
    /// Its body is arriving. The token has it refused.
    Arriving(CancellationToken),
    /// It ends if its connection closes.
    Working,
    /// It has work that goes on without its connection, and may move money.
    Detached,
}

impl Tenant {
    pub fn new(owner: Owner, stage: Stage, close: CancellationToken) -> Self {
        let now = Instant::now();
        Self {
            owner,
            stage,
            charged: Default::default(),
            opened: now,
            since: now,
            close,
            is_evicted: false,
            answer_bytes: 0,
            kept_bytes: 0,
            answer_purpose: Purpose::Answer,
            received_since: 0,
            unsent_frames: 0,
            unsent_since: now,
            unsent_for: Duration::ZERO,
        }
    }

    pub fn charged_for(&self, purpose: Purpose) -> usize {
        self.charged[purpose as usize]
    }

    pub fn received(&mut self, bytes: usize) {
        self.received_since += bytes;
        if self.received_since >= PROGRESS_BYTES {
            (self.received_since, self.since) = (0, Instant::now());
        }
    }

    /// Whether it gives way to `other`, who has no room for `purpose`. `holds_more` says that this one's owner holds more
    /// than the other does.
    pub fn yields_to(&self, other: &Owner, purpose: Purpose, holds_more: impl Fn() -> bool, now: Instant) -> bool {
        let (is_same_owner, waited) = (self.owner == *other, now - self.since);
        self.charged_for(purpose) > 0
            && match self.stage {
                Stage::Connection(_) => now - self.opened >= STALL && (is_same_owner || holds_more()),
                // A small request arrives at once, so it is never the one that has waited longest.
                Stage::Arriving(_) if is_same_owner => purpose == Purpose::Request || waited >= STALL,
                Stage::Arriving(_) => waited >= STALL && holds_more(),
                // Otherwise one stranger's idle streams would shut out every other.
                Stage::Working => is_same_owner && other.caller == Caller::Anonymous && waited >= ANONYMOUS_GRACE,
                Stage::New(_) | Stage::Detached => false,
            }
    }

    /// A part of the response has been handed to the connection.
    pub fn frame_queued(&mut self) {
        if self.unsent_frames == 0 {
            self.unsent_since = Instant::now();
        }
        self.unsent_frames += 1;
    }

    pub fn frame_sent(&mut self) {
        self.unsent_frames -= 1;
        if self.unsent_frames == 0 {
            self.unsent_for += self.unsent_since.elapsed();
        }
    }

    /// Whether it holds an answer that its caller is too slow to take.
    pub fn is_slow_reader(&self, now: Instant) -> bool {
        self.charged_for(self.answer_purpose) + self.charged_for(Purpose::Overdraft) > 0
            && self.unsent_frames > 0
            && self.unsent_for + (now - self.unsent_since) >= SLOW_READING
    }
}

//! What a gateway remembers between requests. Losing any of it can cost a result, and never breaks a budget.

mod approvals;
mod cards;
mod fair_cache;
mod fair_queue;
mod heartbeats;
mod joinable;
mod lists;
mod locks;
mod lru;
mod pauses;
mod refusal_counts;
mod reports;
mod restrictions;
mod results;
mod signer;
mod slots;

use alloy_primitives::B256;
use bursar_host::Host;
use bursar_mcp::client::Connection;
use bursar_mcp::{Cancellations, Limits};
use bursar_receipt::{Principal, ReceiptId, Refusal};
use bursar_scheme::Offer;
use jiff::Timestamp;
use tokio::time::Instant;

pub use joinable::JoinableOffer;
pub use lists::{ListRead, READS_AT_ONCE, ToolList, view_key};
pub use lru::cache_key;
pub use pauses::Pause;
pub use restrictions::READ_EVERY as READ_RESTRICTIONS_EVERY;
pub use results::{PaidResult, ReportedSettlement, ResultBody};
pub use slots::SlotGuard;

/// Issuer, subject, idempotency key and the call's digest.
type KeyedCall = (String, String, String, B256);
pub type IdempotencyGuard<'a> = locks::KeyGuard<'a, KeyedCall>;
/// The target and the agent of calls that wait their turn.
type Queue = (String, Principal);
pub type TurnGuard<'a> = locks::KeyGuard<'a, Queue>;

pub struct Memory {
    pub slots: slots::Slots,
    pub refusal_counts: refusal_counts::UnsentCounts,
    /// When each agent was last found to be past `limits.refusals`.
    pub limited_agents: lru::LruCache<Instant>,
    /// What the calls of those agents were refused with, and when.
    pub refused: lru::LruCache<(Refusal, Instant)>,
    pub approvals: approvals::AwaitedApprovals,
    pub cancellations: Cancellations,
    pub signer: signer::SignerCache,
    pub restrictions: restrictions::RestrictionCache,
    pub cards: cards::CardCache,
    pub heartbeats: heartbeats::Heartbeats,
    pub reports: reports::PendingReports,
    pub results: results::ResultCache,
    pub idempotency_locks: locks::KeyedLocks<KeyedCall>,
    pub purchase_locks: locks::KeyedLocks<ReceiptId>,
    pub turn_locks: locks::KeyedLocks<Queue>,
    pub connections: fair_cache::FairCache<Connection>,
    pub connection_locks: locks::KeyedLocks<B256>,
    /// An agent's tokens have one request for `/cards` at the authority at a time, and so have its cards.
    pub card_request_locks: locks::KeyedLocks<(Principal, bool)>,
    pub lists: lists::Lists,
    pub pauses: pauses::Pauses,
    /// The offer that was last chosen for a catalogue call, its fallback, and when they were witnessed. Only quotes use
    /// them.
    pub offers: lru::LruCache<(Vec<Offer>, Timestamp)>,
    /// The offers of purchases that a retry may join.
    pub joinable: joinable::JoinableOffers,
}

impl Memory {
    pub fn new(limits: &Limits, host: &Host) -> Self {
        Self {
            slots: slots::Slots::new(limits),
            refusal_counts: Default::default(),
            limited_agents: lru::LruCache::new(4096),
            refused: lru::LruCache::new(4096),
            approvals: Default::default(),
            cancellations: Default::default(),
            signer: Default::default(),
            restrictions: Default::default(),
            cards: cards::CardCache::new(),
            heartbeats: heartbeats::Heartbeats::new(host),
            reports: Default::default(),
            results: Default::default(),
            idempotency_locks: locks::KeyedLocks::new(),
            purchase_locks: locks::KeyedLocks::new(),
            turn_locks: locks::KeyedLocks::new(),
            connections: fair_cache::FairCache::new(16_384),
            connection_locks: locks::KeyedLocks::new(),
            card_request_locks: locks::KeyedLocks::new(),
            lists: Default::default(),
            pauses: pauses::Pauses::new(),
            offers: lru::LruCache::new(16_384),
            joinable: Default::default(),
        }
    }
}

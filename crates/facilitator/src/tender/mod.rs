//! Sees every journalled transaction through to a block.
//!
//! A round starts from the journal and the chain alone, so a restart, a second instance and a reorganisation need no
//! code of their own.

mod conclude;
mod unstick;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use alloy_primitives::{B256, U64};
use bursar_chain::{Block, Call};
use bursar_host::Backoff;
use serde_json::json;
use tokio::time::{Instant, sleep, timeout};

use crate::journal::{Attempt, Backlog, Change};
use crate::lane::{Lane, Progress};
use crate::refusal::Refusal;
use crate::{Facilitator, ROLE};

/// The first rest after a broadcast. Local chains mine at once, and for others it doubles up to the poll interval.
const SHORTEST_REST: Duration = Duration::from_millis(10);
const UNMINED_PER_REST: usize = 2;
const MOST_RESTS: usize = 25;
/// How long after the last settlement an idle lane goes on looking for a reorganisation.
const VIGIL_MILLIS: u64 = 30 * 60 * 1000;

pub(crate) struct Tender {
    role: Facilitator,
    lane: Arc<Lane>,
    /// When this instance last gave each unmined transaction to the node.
    sent: BTreeMap<B256, Instant>,
    backoff: Backoff,
}

/// A block, and how many of the relayer's nonces were spent by its end.
#[derive(Clone, Copy)]
struct Sighting {
    head: Block,
    mined_nonces: u64,
}

impl Tender {
    pub(crate) fn new(role: Facilitator, lane: Arc<Lane>) -> Self {
        let backoff = Backoff::new(SHORTEST_REST, lane.chain.poll_interval());
        Self { role, lane, sent: BTreeMap::new(), backoff }
    }

    pub(crate) async fn run(mut self) {
        let mut is_woken = true;
        loop {
            let rest = match self.round(is_woken).await {
                Ok(()) => self.backoff.pause(),
                Err(Refusal { message, .. }) => {
                    tracing::warn!(network = %self.lane.account.network, cause = message, "cannot tend settlements");
                    self.lane.chain.poll_interval()
                }
            };
            // However busy it is, payments gather and share the next round, whose cost grows with the queue.
            let gathering = SHORTEST_REST * (1 + self.sent.len() / UNMINED_PER_REST).min(MOST_RESTS) as u32;
            sleep(gathering).await;
            is_woken = timeout(rest.saturating_sub(gathering), self.lane.wake.notified()).await.is_ok();
        }
    }

    async fn round(&mut self, is_woken: bool) -> Result<(), Refusal> {
        // 1. The journal is read before the chain, so that whatever it calls finished should be in the block we see.
        let backlog = self.backlog().await?;
        let is_recent = |(_, at): (u64, i64)| self.role.host.clock.millis().abs_diff(at) < VIGIL_MILLIS;
        if backlog.pending.is_empty() && !backlog.last_finished.is_some_and(|last| is_woken || is_recent(last)) {
            return Ok(());
        }
        let seen = self.sight().await?;

        // 2. If it is not, the chain has reorganised.
        if let Some((last, _)) = backlog.last_finished.filter(|(last, _)| *last >= seen.mined_nonces) {
            tracing::warn!(first = seen.mined_nonces, last, "the chain no longer shows transactions that were mined");
            self.role.host.metrics.event(ROLE, "settlement_reopened");
            self.apply(vec![Change::Reopen { first: seen.mined_nonces, last }]).await?;
        }

        // 3. Unspent nonces need their transactions at the node, and better ones if they are stuck.
        let pushed = self.push(&backlog, seen).await;

        // 4. Spent nonces have an outcome, even while the node takes nothing new.
        if self.apply(self.conclude(&backlog, seen).await?).await? {
            self.backlog().await?;
        }
        pushed
    }

    async fn push(&mut self, backlog: &Backlog, seen: Sighting) -> Result<(), Refusal> {
        let mut queue = self.queue(seen).await?;
        if self.apply(self.unstick(backlog, &queue, seen).await?).await? {
            queue = self.queue(seen).await?;
        }
        self.broadcast(&queue).await
    }

    /// Reads the backlog, and lets waiting requests know of it.
    async fn backlog(&self) -> Result<Backlog, Refusal> {
        let lane = self.lane.clone();
        let backlog = self.role.store.read(move |tx| lane.account.backlog(tx)).await?;
        *self.lane.progress.lock() = Progress { next_nonce: backlog.next_nonce, pending: backlog.pending_nonces() };
        self.lane.news.notify_waiters();
        Ok(backlog)
    }

    async fn sight(&self) -> Result<Sighting, Refusal> {
        let head = self.lane.chain.head().await?;
        let at_head = json!([self.lane.account.key.address, {"blockHash": head.hash}]);
        let mined_nonces: U64 = self.lane.chain.ask(Call::new("eth_getTransactionCount", at_head)).await?;
        Ok(Sighting { head, mined_nonces: mined_nonces.to() })
    }

    async fn queue(&self, seen: Sighting) -> Result<BTreeMap<u64, Attempt>, Refusal> {
        let lane = self.lane.clone();
        Ok(self.role.store.read(move |tx| lane.account.queue(tx, seen.mined_nonces)).await?)
    }

    /// Says whether there was anything to write.
    async fn apply(&self, changes: Vec<Change>) -> Result<bool, Refusal> {
        if changes.is_empty() {
            return Ok(false);
        }
        let lane = self.lane.clone();
        self.role.store.write(move |tx| changes.into_iter().try_for_each(|it| lane.account.apply(tx, it))).await?;
        Ok(true)
    }

    /// Sends, in order of nonce, what the node has not had lately. Nodes forget transactions without saying so.
    async fn broadcast(&mut self, queue: &BTreeMap<u64, Attempt>) -> Result<(), Refusal> {
        let patience = self.role.settings.load().replace_after;
        let lately = |it: &Attempt| {
            Some((it.signed.hash, *self.sent.get(&it.signed.hash).filter(|at| at.elapsed() < patience)?))
        };
        self.sent = queue.values().filter_map(lately).collect();
        let due: Vec<_> = queue.values().filter(|it| !self.sent.contains_key(&it.signed.hash)).collect();
        let calls: Vec<_> = due.iter().map(|it| Call::new("eth_sendRawTransaction", json!([it.signed.raw]))).collect();

        for (attempt, answer) in due.into_iter().zip(self.lane.chain.batch(&calls).await?) {
            self.sent.insert(attempt.signed.hash, Instant::now());
            self.backoff.reset();
            // No decision rests on a node's words here, which differ everywhere: the next rounds show what happened.
            if let Err(answer) = answer.read::<B256>() {
                tracing::info!(transaction = %attempt.signed.hash, nonce = attempt.nonce, %answer, "a broadcast was not taken");
            }
        }
        Ok(())
    }
}

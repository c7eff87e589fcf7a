//! Gets every journalled transaction mined.
//!
//! A round starts from the journal and the chain alone, so a restart, a second instance and a reorganisation need no
//! code of their own.

mod outcome;
mod snapshot;
mod stuck;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use alloy_primitives::B256;
use arc_swap::ArcSwap;
use bursar_chain::RpcCall;
use bursar_host::{Backoff, Host};
use bursar_store::Store;
use serde_json::json;
use tokio::time::{Instant, sleep, timeout};

use self::snapshot::ChainSnapshot;
use crate::ROLE;
use crate::config::Settings;
use crate::journal::{Attempt, Backlog, Change};
use crate::network::{NetworkState, Progress};
use crate::refusal::Refusal;

/// The first pause after a broadcast. Local chains mine at once, and for others it doubles up to the poll interval.
const MIN_PAUSE: Duration = Duration::from_millis(10);
const UNMINED_PER_PAUSE: usize = 2;
const MAX_PAUSES: usize = 25;
/// How long after the last settlement an idle broadcaster goes on looking for a reorganisation.
const REORG_WATCH_MILLIS: u64 = 30 * 60 * 1000;

pub(crate) struct Broadcaster {
    settings: Arc<ArcSwap<Settings>>,
    store: Store,
    host: Host,
    network: Arc<NetworkState>,
    /// When this instance last gave each unmined transaction to the node.
    sent: BTreeMap<B256, Instant>,
    backoff: Backoff,
}

impl Broadcaster {
    pub(crate) fn new(network: Arc<NetworkState>, settings: Arc<ArcSwap<Settings>>, store: Store, host: Host) -> Self {
        let backoff = Backoff::new(MIN_PAUSE, network.chain.poll_interval());
        Self { settings, store, host, network, sent: BTreeMap::new(), backoff }
    }

    pub(crate) async fn run(mut self) {
        let mut is_woken = true;
        loop {
            let pause = match self.round(is_woken).await {
                Ok(()) => self.backoff.pause(),
                Err(Refusal { message, .. }) => {
                    tracing::warn!(network = %self.network.account.network, cause = message, "cannot make progress on pending settlements");
                    self.network.chain.poll_interval()
                }
            };
            // A round costs more the longer the queue is. So always pause a little, and let new payments share one round.
            let min_pause = MIN_PAUSE * (1 + self.sent.len() / UNMINED_PER_PAUSE).min(MAX_PAUSES) as u32;
            sleep(min_pause).await;
            is_woken = timeout(pause.saturating_sub(min_pause), self.network.wake.notified()).await.is_ok();
        }
    }

    async fn round(&mut self, is_woken: bool) -> Result<(), Refusal> {
        // 1. The journal is read before the chain, so every settlement that it has as finished should be mined by now.
        let backlog = self.backlog().await?;
        let is_recent = |(_, at): (u64, i64)| self.host.clock.millis().abs_diff(at) < REORG_WATCH_MILLIS;
        if backlog.pending.is_empty() && !backlog.last_finished.is_some_and(|last| is_woken || is_recent(last)) {
            return Ok(());
        }
        let snapshot = ChainSnapshot::read(&self.network).await?;

        // 2. If one is not, the chain has reorganised.
        if let Some((last, _)) = backlog.last_finished.filter(|(last, _)| *last >= snapshot.mined_nonces) {
            tracing::warn!(
                first = snapshot.mined_nonces,
                last,
                "the chain no longer shows transactions that were mined"
            );
            self.host.metrics.event(ROLE, "settlement_reopened");
            self.apply(vec![Change::Reopen { first: snapshot.mined_nonces, last }]).await?;
        }

        // 3. Unspent nonces need their transactions at the node, and better ones if they are stuck.
        let pushed = self.push(&backlog, snapshot).await;

        // 4. Spent nonces have an outcome, even while the node takes nothing new.
        let outcomes =
            outcome::changes(&self.network, &self.settings.load_full(), &self.host, &backlog, snapshot).await?;
        if self.apply(outcomes).await? {
            self.backlog().await?;
        }
        pushed
    }

    async fn push(&mut self, backlog: &Backlog, snapshot: ChainSnapshot) -> Result<(), Refusal> {
        let mut queue = self.queue(snapshot).await?;
        let replacements =
            stuck::changes(&self.network, &self.settings.load_full(), &self.host, backlog, &queue, snapshot).await?;
        if self.apply(replacements).await? {
            queue = self.queue(snapshot).await?;
        }
        self.broadcast(&queue).await
    }

    /// Reads the backlog, and lets waiting requests know of it.
    async fn backlog(&self) -> Result<Backlog, Refusal> {
        let network = self.network.clone();
        let backlog = self.store.read(move |tx| network.account.backlog(tx)).await?;
        *self.network.progress.lock() = Progress { next_nonce: backlog.next_nonce, pending: backlog.pending_nonces() };
        self.network.progress_changed.notify_waiters();
        Ok(backlog)
    }

    async fn queue(&self, snapshot: ChainSnapshot) -> Result<BTreeMap<u64, Attempt>, Refusal> {
        let network = self.network.clone();
        Ok(self.store.read(move |tx| network.account.queue(tx, snapshot.mined_nonces)).await?)
    }

    /// Says whether there was anything to write.
    async fn apply(&self, changes: Vec<Change>) -> Result<bool, Refusal> {
        if changes.is_empty() {
            return Ok(false);
        }
        let network = self.network.clone();
        self.store.write(move |tx| changes.into_iter().try_for_each(|it| network.account.apply(tx, it))).await?;
        Ok(true)
    }

    /// Sends, in order of nonce, the transactions that were not sent lately. Nodes forget transactions without saying so.
    async fn broadcast(&mut self, queue: &BTreeMap<u64, Attempt>) -> Result<(), Refusal> {
        let resend_after = self.settings.load().replace_after;
        let lately = |it: &Attempt| {
            Some((it.signed.hash, *self.sent.get(&it.signed.hash).filter(|at| at.elapsed() < resend_after)?))
        };
        self.sent = queue.values().filter_map(lately).collect();
        let due: Vec<_> = queue.values().filter(|it| !self.sent.contains_key(&it.signed.hash)).collect();
        let calls: Vec<_> =
            due.iter().map(|it| RpcCall::new("eth_sendRawTransaction", json!([it.signed.raw]))).collect();

        for (attempt, answer) in due.into_iter().zip(self.network.chain.batch(&calls).await?) {
            self.sent.insert(attempt.signed.hash, Instant::now());
            self.backoff.reset();
            // Every node words its errors differently, so they are only logged. The next rounds show what happened.
            if let Err(answer) = answer.read::<B256>() {
                tracing::info!(transaction = %attempt.signed.hash, nonce = attempt.nonce, %answer, "a broadcast was not taken");
            }
        }
        Ok(())
    }
}

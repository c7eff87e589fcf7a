//! Gets every journalled transaction mined.
//!
//! A round starts from the journal and the chain alone, so a restart, a second instance and a reorganisation need no
//! code of their own. What it remembers between rounds only saves calls.

mod idle;
mod outcome;
mod receipts;
mod snapshot;
mod stuck;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use alloy_primitives::{B256, U64};
use arc_swap::ArcSwap;
use bursar_chain::RpcCall;
use bursar_host::{Backoff, Host};
use bursar_store::Store;
use serde_json::json;
use tokio::time::{Instant, sleep, timeout};

use self::idle::ReorgWatch;
use self::outcome::Inquiry;
use self::receipts::Receipts;
use self::snapshot::ChainSnapshot;
use crate::ROLE;
use crate::config::Settings;
use crate::journal::{Attempt, Backlog, Change};
use crate::monitor::IDLE_INTERVAL;
use crate::network::{NetworkState, Progress};
use crate::refusal::Refusal;

/// The first pause after a broadcast. Local chains mine at once, and for others it doubles up to the poll interval.
const MIN_PAUSE: Duration = Duration::from_millis(10);
const UNMINED_PER_PAUSE: usize = 2;
const MAX_PAUSES: usize = 25;
/// With more unmined transactions than this, the relayer's nonce costs fewer calls to poll than their receipts.
const MAX_RECEIPTS_POLLED: usize = 2;
/// How many poll intervals a node gets to show the receipt for a spent nonce, before the chain's state is read instead.
const POLLS_FOR_A_RECEIPT: u32 = 3;
/// A node that lacks the block of a finished settlement for this long is not lagging: the chain has become shorter.
const MAX_LAG: Duration = Duration::from_secs(30);

pub(crate) struct Broadcaster {
    settings: Arc<ArcSwap<Settings>>,
    store: Store,
    host: Host,
    network: Arc<NetworkState>,
    /// When this instance last gave each unmined transaction to the node.
    sent: BTreeMap<B256, Instant>,
    /// Since when each spent nonce has had no receipt.
    without_receipt: BTreeMap<u64, Instant>,
    /// Since when the node has been behind the journal.
    lagging_since: Option<Instant>,
    /// When to inquire again into each settlement in doubt, by id. One inquiry can take many calls.
    inquiries: BTreeMap<i64, (Instant, Backoff)>,
    watch: ReorgWatch,
    backoff: Backoff,
}

impl Broadcaster {
    pub(crate) fn new(network: Arc<NetworkState>, settings: Arc<ArcSwap<Settings>>, store: Store, host: Host) -> Self {
        Self {
            backoff: Backoff::new(MIN_PAUSE, network.chain.poll_interval()),
            sent: BTreeMap::new(),
            without_receipt: BTreeMap::new(),
            lagging_since: None,
            inquiries: BTreeMap::new(),
            watch: ReorgWatch::default(),
            settings,
            store,
            host,
            network,
        }
    }

    pub(crate) async fn run(mut self) {
        let mut is_woken = false;
        loop {
            let pause = match self.backlog().await {
                Ok(backlog) => {
                    let outcome = self.round(&backlog, is_woken).await;
                    self.network.gas.refresh_if_due(self.watch.looked_at_ms).await;
                    self.pause_after(outcome).max(self.slow_pause(&backlog))
                }
                Err(refusal) => self.pause_after(Err(refusal)),
            };
            // A round costs more the longer the queue is. So always pause a little, and let new payments share one round.
            let min_pause = MIN_PAUSE * (1 + self.sent.len() / UNMINED_PER_PAUSE).min(MAX_PAUSES) as u32;
            sleep(min_pause).await;
            is_woken = self.wait_for_wake(pause.saturating_sub(min_pause)).await;
        }
    }

    /// False if nothing woke it within `pause`. That can be minutes, so `/readyz` is kept up to date meanwhile.
    async fn wait_for_wake(&self, mut pause: Duration) -> bool {
        loop {
            let step = pause.min(self.network.chain.poll_interval());
            let is_woken = timeout(step, self.network.wake.notified()).await.is_ok();
            pause -= step;
            if is_woken || pause.is_zero() {
                return is_woken;
            }
            self.network.gas.refresh_if_due(self.watch.looked_at_ms).await;
        }
    }

    async fn round(&mut self, backlog: &Backlog, is_woken: bool) -> Result<(), Refusal> {
        let is_done = match backlog.pending.is_empty() {
            true => self.idle_round(backlog, is_woken).await?,
            false => self.quick_round(backlog).await?,
        };
        if is_done { Ok(()) } else { self.full_round(backlog).await }
    }

    /// With nothing pending, it now and then reads the relayer's nonce. False if the journal is ahead of that.
    async fn idle_round(&mut self, backlog: &Backlog, is_woken: bool) -> Result<bool, Refusal> {
        self.sent.clear();
        self.network.gas.set_stuck_cost(0);
        let is_due = self.watch.is_due(backlog.last_finished, self.host.clock.millis());
        if self.lagging_since.is_some() {
            return Ok(false);
        }
        if backlog.last_finished.is_none() || !(is_due || is_woken) {
            return Ok(true);
        }
        let count = RpcCall::new("eth_getTransactionCount", json!([self.network.account.key.address, "latest"]));
        Ok(self.network.chain.ask::<U64>(count).await?.to::<u64>() >= backlog.next_nonce)
    }

    /// For a few new transactions, it sends them and then asks only for their receipts. False if a full round is needed.
    async fn quick_round(&mut self, backlog: &Backlog) -> Result<bool, Refusal> {
        let (now, poll_millis) = (self.host.clock.millis(), self.network.chain.poll_interval().as_millis());
        let attempts: Vec<_> = backlog.transactions.values().flatten().collect();
        let is_sent_long_ago = |hash| self.sent.get(hash).is_some_and(|at| at.elapsed().as_millis() >= poll_millis);
        if attempts.len() > MAX_RECEIPTS_POLLED
            || attempts
                .iter()
                .any(|it| u128::from(now.abs_diff(it.signed_at)) >= poll_millis || is_sent_long_ago(&it.hash))
        {
            return Ok(false);
        }
        let was_all_unsent = attempts.iter().all(|it| !self.sent.contains_key(&it.hash));
        if attempts.iter().any(|it| !self.sent.contains_key(&it.hash)) {
            let queue = self.queue(backlog.pending[0].settlement.nonce).await?;
            if self.broadcast(&queue).await? && was_all_unsent {
                return Ok(true);
            }
        }
        let receipts = Receipts::read(&self.network.chain, backlog, &Vec::from_iter(&backlog.pending)).await?;
        let mined = backlog.pending.iter().filter(|it| receipts.at(it.settlement.nonce).is_some());
        let Some(changes) = mined.map(|it| receipts.settle(it)).collect::<Option<Vec<_>>>() else { return Ok(false) };
        self.lagging_since.take_if(|_| !changes.is_empty());
        self.finish(changes).await?;
        Ok(true)
    }

    async fn full_round(&mut self, backlog: &Backlog) -> Result<(), Refusal> {
        // 1. The journal was read before the chain, so every settlement that it has as finished should be mined by now.
        let snapshot = ChainSnapshot::read(&self.network).await?;

        // 2. If one is not, the chain has reorganised, unless this node has not reached its block yet.
        if let Some((last, _)) = backlog.last_finished.filter(|(last, _)| *last >= snapshot.mined_nonces) {
            if self.is_lagging(snapshot).await? {
                return Ok(());
            }
            let first = snapshot.mined_nonces;
            tracing::warn!(first, last, "the chain no longer shows transactions that were mined");
            self.host.metrics.event(ROLE, "settlement_reopened");
            self.apply(vec![Change::Reopen { first, last }]).await?;
            self.sent.clear();
            self.watch.restart();
        }
        self.lagging_since = None;

        // 3. Unspent nonces need their transactions at the node, and better ones if they are stuck.
        let pushed = self.push(backlog, snapshot).await;

        // 4. Spent nonces have an outcome, even while the node takes nothing new.
        self.conclude(backlog, snapshot).await?;
        pushed
    }

    async fn is_lagging(&mut self, snapshot: ChainSnapshot) -> Result<bool, Refusal> {
        let network = self.network.clone();
        let block = self.store.read(move |tx| network.account.first_block_from(tx, snapshot.mined_nonces)).await?;
        let is_behind = block.is_some_and(|block| snapshot.head.number < block);
        Ok(is_behind && self.lagging_since.get_or_insert_with(Instant::now).elapsed() < MAX_LAG)
    }

    async fn push(&mut self, backlog: &Backlog, snapshot: ChainSnapshot) -> Result<(), Refusal> {
        let mut queue = self.queue(snapshot.mined_nonces).await?;
        let replacements =
            stuck::changes(&self.network, &self.settings.load_full(), &self.host, backlog, &queue, snapshot).await?;
        if self.apply(replacements).await? {
            queue = self.queue(snapshot.mined_nonces).await?;
        }
        self.broadcast(&queue).await.map(drop)
    }

    async fn conclude(&mut self, backlog: &Backlog, snapshot: ChainSnapshot) -> Result<(), Refusal> {
        let spent: Vec<_> = backlog.pending.iter().filter(|it| it.settlement.nonce < snapshot.mined_nonces).collect();
        let receipts = Receipts::read(&self.network.chain, backlog, &spent).await?;
        let missing = spent.iter().map(|it| it.settlement.nonce).filter(|nonce| receipts.at(*nonce).is_none());
        let since = |nonce| (nonce, self.without_receipt.get(&nonce).copied().unwrap_or_else(Instant::now));
        self.without_receipt = missing.map(since).collect();

        // Nearly always, one of its own transactions shows the transfer.
        let (mut changes, mut doubtful) = (Vec::new(), Vec::new());
        let patience = self.network.chain.poll_interval() * POLLS_FOR_A_RECEIPT;
        for pending in spent {
            match receipts.settle(pending) {
                Some(change) => changes.push(change),
                None if self
                    .without_receipt
                    .get(&pending.settlement.nonce)
                    .is_some_and(|at| at.elapsed() < patience) => {}
                None => doubtful.push(pending),
            }
        }
        self.finish(changes).await?;

        self.inquiries.retain(|id, _| doubtful.iter().any(|it| it.settlement.id == *id));
        doubtful.retain(|it| self.is_inquiry_due(it.settlement.id));
        let inquiry = Inquiry { network: &self.network, host: &self.host, backlog, receipts: &receipts, snapshot };
        let changes = inquiry.changes(&doubtful).await;
        if changes.iter().any(|it| matches!(it, Change::Requeue { .. })) {
            self.network.wake.notify_one();
        }
        self.finish(changes).await
    }

    fn is_inquiry_due(&mut self, id: i64) -> bool {
        let (now, pauses) = (Instant::now(), Backoff::new(self.network.chain.poll_interval(), IDLE_INTERVAL));
        let (due, pauses) = self.inquiries.entry(id).or_insert((now, pauses));
        let is_due = *due <= now;
        if is_due {
            *due = now + pauses.pause();
        }
        is_due
    }

    /// Reads the backlog, and lets waiting requests know of it.
    async fn backlog(&self) -> Result<Backlog, Refusal> {
        let network = self.network.clone();
        let backlog = self.store.read(move |tx| network.account.backlog(tx)).await?;
        // The journal's count restarts at zero once everything is pruned. The nonces that were past still are.
        let next_nonce = backlog.next_nonce.max(self.network.progress.lock().next_nonce);
        let progress = Progress { next_nonce, pending: backlog.pending_nonces() };
        self.network.gas.note_mined(|nonce| progress.is_past(nonce));
        *self.network.progress.lock() = progress;
        self.network.progress_changed.notify_waiters();
        Ok(backlog)
    }

    async fn queue(&self, first: u64) -> Result<BTreeMap<u64, Attempt>, Refusal> {
        let network = self.network.clone();
        Ok(self.store.read(move |tx| network.account.queue(tx, first)).await?)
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

    /// Applies changes that requests are waiting for.
    async fn finish(&self, changes: Vec<Change>) -> Result<(), Refusal> {
        if self.apply(changes).await? {
            self.backlog().await?;
        }
        Ok(())
    }

    /// Sends, in order of nonce, the transactions that were not sent lately, and says whether there were any. Nodes
    /// forget transactions without saying so.
    async fn broadcast(&mut self, queue: &BTreeMap<u64, Attempt>) -> Result<bool, Refusal> {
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
            // A rejection proves nothing: another provider may have taken it. The next rounds show what happened.
            if let Err(answer) = answer.read::<B256>() {
                tracing::info!(transaction = %attempt.signed.hash, nonce = attempt.nonce, %answer, "a broadcast was not taken");
            }
        }
        Ok(!calls.is_empty())
    }

    fn pause_after(&mut self, round: Result<(), Refusal>) -> Duration {
        let Err(Refusal { message, .. }) = round else { return self.backoff.pause() };
        tracing::warn!(network = %self.network.account.network, cause = message, "cannot make progress on pending settlements");
        self.network.chain.poll_interval()
    }

    /// Settlements that have waited long are looked at less often. One that the node cannot explain may wait for ever.
    fn slow_pause(&self, backlog: &Backlog) -> Duration {
        let now = self.host.clock.millis();
        let youngest = backlog.pending.iter().map(|it| now.abs_diff(it.settlement.created_at)).min();
        let age_millis = youngest.unwrap_or(0);
        let is_only_doubt_left = self.inquiries.len() == backlog.pending.len() && age_millis >= stuck::GIVE_UP_MILLIS;
        let longest = if is_only_doubt_left { IDLE_INTERVAL } else { self.settings.load().replace_after };
        Duration::from_millis(age_millis / 20).min(longest)
    }
}

//! Puts concurrent EIP-3009 payments in one transaction.
//!
//! No timer collects them. A batch is what has queued while the previous transaction was unmined, or while other
//! payments were being checked, so a lone payment goes at once.

mod queue;

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use alloy_primitives::{Address, Bytes};
use arc_swap::ArcSwap;
use bursar_chain::{ChainError, MULTICALL, Unaffordable};
use bursar_host::Clock;
use bursar_store::Group;
use futures_util::future::join_all;
use tokio::time::{Instant, sleep_until, timeout};

use self::queue::Queued;
pub(crate) use self::queue::{BatchQueue, Ticket};
use crate::config::Settings;
use crate::journal::{Admission, Admitted, NonceUse};
use crate::multicall::{code_call, combine};
use crate::network::NetworkState;
use crate::refusal::Refusal;
use crate::simulate::VerifiedPayment;

/// Well within the smallest block of a built-in network, and within what EIP-7825 allows one transaction.
const MAX_BATCH_GAS: u64 = 8_000_000;
const CHAIN_TIMEOUT: Duration = Duration::from_secs(5);

/// Gives verified payments their transactions on one network.
pub(crate) struct Batcher {
    pub(crate) queue: BatchQueue,
    pub(crate) network: Arc<NetworkState>,
    pub(crate) admissions: Group<Admission, Admitted>,
    pub(crate) settings: Arc<ArcSwap<Settings>>,
    pub(crate) clock: Clock,
}

impl Batcher {
    pub(crate) async fn run(self: Arc<Self>) {
        let mut previous_nonce = None;
        loop {
            while self.queue.len() == 0 {
                self.queue.changed.notified().await;
            }
            // 1. More payments queue while the previous transaction is unmined.
            self.wait_until(|| previous_nonce.is_none_or(|nonce| self.network.progress.lock().is_past(nonce))).await;

            // 2. Those that are being checked now may join. Later ones may not, or a steady flow would hold the batch back.
            let tickets = self.queue.tickets_issued();
            self.wait_until(|| self.queue.has_checked(tickets)).await;

            // 3. Each batch is journalled with its transaction.
            let batches = self.pack(self.queue.take()).await;
            let nonces = join_all(batches.into_iter().map(|batch| self.journal_batch(batch))).await;
            previous_nonce = nonces.into_iter().flatten().max();
        }
    }

    /// Journals a payment that shares no transaction.
    pub(crate) async fn journal_alone(&self, verified: VerifiedPayment) -> Result<NonceUse, Refusal> {
        self.journal(vec![verified]).await.entries.remove(0)
    }

    /// Also stops waiting when a batch is full, or a payment is due.
    async fn wait_until(&self, is_done: impl Fn() -> bool) {
        loop {
            let progress_changed = self.network.progress_changed.notified();
            let Some(due) = self.queue.due().filter(|due| *due > Instant::now()) else { return };
            if is_done() || self.queue.len() >= self.settings.load().max_batch {
                return;
            }
            tokio::select! {
                biased;
                () = self.queue.changed.notified() => {}
                () = progress_changed => {}
                () = sleep_until(due) => {}
            }
        }
    }

    /// Divides payments among transactions, in order, and refuses those that the relayer may lack the ether for.
    async fn pack(&self, queued: Vec<Queued>) -> Vec<Vec<Queued>> {
        let payers = self.payers_that_may_share(&queued).await;
        let (max_batch, mut ether_wei) = (self.settings.load().max_batch, self.network.gas.uncommitted_wei());
        let (mut batches, mut open, mut open_gas) = (Vec::new(), Vec::new(), 0u64);
        for (position, payment) in queued.into_iter().enumerate() {
            let VerifiedPayment { hold, call, pricing, .. } = &payment.verified;
            let (gas, cost_wei) =
                call.as_ref().map_or((0, 0), |call| (call.gas_limit, pricing.cost_wei(call, pricing.going())));
            // The first has just been checked against the whole balance.
            if position > 0 && cost_wei > ether_wei {
                drop(payment.reply.send(Err(self.network.gas.refusal(Unaffordable::NeedsEther))));
                continue;
            }
            ether_wei = ether_wei.saturating_sub(cost_wei);
            if !payers.contains(&hold.payer) {
                batches.push(vec![payment]);
                continue;
            }
            if !open.is_empty() && (open.len() == max_batch || open_gas.saturating_add(gas) > MAX_BATCH_GAS) {
                batches.push(std::mem::take(&mut open));
                open_gas = 0;
            }
            open_gas = open_gas.saturating_add(gas);
            open.push(payment);
        }
        batches.extend((!open.is_empty()).then_some(open));
        batches
    }

    /// The payers that have no code. The token runs a payer's code, as after an EIP-7702 delegation, even for a key's
    /// signature. Multicall3 cannot limit one call's gas, so that code could burn the gas of all the calls after it.
    async fn payers_that_may_share(&self, queued: &[Queued]) -> BTreeSet<Address> {
        let look = async {
            if queued.len() < 2 || !self.network.has_contract(MULTICALL).await? {
                return Ok(BTreeSet::new());
            }
            let payers: BTreeSet<_> = queued.iter().map(|it| it.verified.hold.payer).collect();
            let codes = self.network.chain.batch(&Vec::from_iter(payers.iter().copied().map(code_call))).await?;
            let is_plain = codes.into_iter().map(|code| code.read::<Bytes>().is_ok_and(|code| code.is_empty()));
            Ok(payers.into_iter().zip(is_plain).filter_map(|(payer, is_plain)| is_plain.then_some(payer)).collect())
        };
        timeout(CHAIN_TIMEOUT, look).await.unwrap_or(Err(ChainError::TimedOut)).unwrap_or_else(|error| {
            tracing::warn!(%error, "cannot tell which payments may share a transaction, so each is sent alone");
            BTreeSet::new()
        })
    }

    /// Returns the account nonce that the batch took.
    async fn journal_batch(&self, batch: Vec<Queued>) -> Option<u64> {
        let (payments, replies): (Vec<_>, Vec<_>) = batch.into_iter().map(|it| (it.verified, it.reply)).unzip();
        let Admitted { nonce, entries } = self.journal(payments).await;
        for (reply, entry) in replies.into_iter().zip(entries) {
            drop(reply.send(entry));
        }
        nonce
    }

    async fn journal(&self, payments: Vec<VerifiedPayment>) -> Admitted {
        let (count, pricing) = (payments.len(), payments[payments.len() - 1].pricing);
        let calls: Vec<_> = payments.iter().filter_map(|it| it.call.as_ref()).collect();
        let (fees, account) = (pricing.going(), self.network.account.clone());
        let cost_wei = pricing.cost_wei(&combine(&calls), fees);
        let (max_pending, now) = (self.settings.load().max_pending, self.clock.millis());

        let admitted = self.admissions.submit(Admission { account, payments, fees, max_pending, now }).await;
        if let Ok(Admitted { nonce: Some(nonce), .. }) = admitted {
            self.network.gas.commit(nonce, cost_wei);
        }
        // Also after a failure: the write may have been applied, or the queue may only look full.
        self.network.wake.notify_one();
        admitted.unwrap_or_else(|error| Admitted { nonce: None, entries: vec![Err(error.into()); count] })
    }
}

//! Looks at new deposits, and credits those that are surely vendors' refunds.
//!
//! A credit gives room that agents may spend at once. So it waits for a finalized block, whatever the network's
//! `finality`.

use std::collections::{BTreeMap, BTreeSet};

use bursar_chain::{Block, Chain, ChainError, Finality, TransferIn};

use crate::ledger::deposit_queue::{Batch, FinalBlocks, Queue};
use crate::ledger::deposits::{self, Deposit, DepositKind};
use crate::ledger::refund_matching::{self, Findings};
use crate::ledger::restores;
use crate::ledger::wallets::Wallet;
use crate::{Authority, ROLE, ReconcileError};

/// Purchases wait for the same writer, so each write is short.
const FILINGS_PER_WRITE: usize = 250;
const MATCHES_PER_WRITE: usize = 10;
/// How long after its block a provider that lags may take to serve a deposit's receipt.
const RECEIPT_PATIENCE_SECONDS: u64 = 600;
/// The age at which a block counts as finalized if the node does not say which are. It is far longer than finality takes,
/// so that a node's passing fault credits nothing early.
const FINAL_AFTER_SECONDS: u64 = 86_400;

impl Authority {
    /// Takes one batch of the wallet's pending deposits. Any others wait for the next look.
    pub(super) async fn match_refunds(
        &self,
        chain: &Chain,
        wallet: Wallet,
        head: &Block,
    ) -> Result<(), ReconcileError> {
        // 1. Choose the deposits.
        let queue = self.store.read(move |tx| match Queue::open(tx, wallet.id)? {
            Some(queue) if !restores::is_behind(tx)? => Ok(Some((queue, queue.has_candidates(tx)?))),
            _ => Ok(None),
        });
        let Some((queue, has_candidates)) = queue.await? else { return Ok(()) };
        let mut blocks = FinalBlocks { number: head.number, timestamp: head.timestamp };
        if !has_candidates {
            // Another instance may book one before the next read, and nobody has asked whether its block is finalized.
            blocks.number = 0;
        } else if chain.finality() < Finality::Finalized {
            match chain.with_finality(Finality::Finalized).head().await {
                Err(ChainError::Rejected(_) | ChainError::NoHead(_)) => {
                    blocks.timestamp = head.timestamp.saturating_sub(FINAL_AFTER_SECONDS);
                }
                finalized => blocks.number = blocks.number.min(finalized?.number),
            }
        }
        let listed = BTreeSet::from_iter(self.settings.load().policy.payees().map(|(_, payee)| payee));
        let Batch { top_ups, candidates, payees } = self.store.read(move |tx| queue.next(tx, blocks, &listed)).await?;
        self.file(Vec::from_iter(top_ups.into_iter().map(|it| (it, DepositKind::TopUp)))).await?;

        // 2. Read their receipts, and look for the payments that they name. That can be long, so it holds up no write.
        let shown = read_transfers(chain, wallet, head, candidates).await?;
        if shown.is_empty() {
            return Ok(());
        }
        let Findings { to_match, to_file } =
            self.store.read(move |tx| refund_matching::examine(tx, &wallet, &shown, &payees)).await?;

        // 3. Credit or file each.
        for examined in to_match.chunks(MATCHES_PER_WRITE).map(<[_]>::to_vec) {
            let now = self.host.clock.now();
            for refund in self.store.write(move |tx| refund_matching::apply(tx, &examined, now)).await? {
                let (receipt, transaction) = (refund.receipt_id, refund.transaction);
                tracing::info!(role = ROLE, %receipt, %transaction, units = refund.amount, "a vendor's refund was credited");
                self.host.metrics.event(ROLE, "vendor_refund");
            }
        }
        self.file(to_file).await
    }

    async fn file(&self, deposits: Vec<(Deposit, DepositKind)>) -> Result<(), ReconcileError> {
        for some in deposits.chunks(FILINGS_PER_WRITE).map(<[_]>::to_vec) {
            // One may refund a payment that the ledger has lost.
            self.store
                .write(move |tx| if restores::is_behind(tx)? { Ok(()) } else { deposits::file(tx, &some) })
                .await?;
        }
        Ok(())
    }
}

/// The deposits that are ready to be decided, in order, each with what its receipt shows. One whose receipt may yet come
/// holds up only its own sender's later ones.
async fn read_transfers(
    chain: &Chain,
    wallet: Wallet,
    head: &Block,
    deposits: Vec<Deposit>,
) -> Result<Vec<(Deposit, Option<TransferIn>)>, ChainError> {
    let wanted = Vec::from_iter(BTreeSet::from_iter(deposits.iter().map(|it| it.transaction)));
    let receipts = chain.receipts_if_served(&wanted).await?;
    let receipts = BTreeMap::from_iter(receipts.iter().map(|it| (it.transaction_hash, it)));

    let (mut shown, mut waiting) = (Vec::new(), BTreeSet::new());
    for deposit @ Deposit { transaction, block_number, log_index, sender, units, .. } in deposits {
        let receipt = receipts.get(&transaction);
        let transfer = receipt.and_then(|it| it.transfer_in(wallet.account(), block_number, log_index));
        let transfer = transfer.filter(|it| (it.from, it.units) == (sender, units));
        if transfer.is_none() && head.timestamp < deposit.block_time + RECEIPT_PATIENCE_SECONDS {
            waiting.insert(sender);
        }
        if !waiting.contains(&sender) {
            shown.push((deposit, transfer));
        }
    }
    Ok(shown)
}

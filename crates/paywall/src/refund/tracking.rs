//! Following a refund on chain. Missing data is never evidence that it was not paid.

use std::time::Duration;

use bursar_chain::{Fate, Hold, Since, TransactionReceipt};
use bursar_scheme::Obligation;

use super::journal;
use super::lane::{Lane, StepError, blocked, failed, waiting};
use super::payout::Payout;
use crate::claim::refunds::{RefundMethod, RefundRow, RefundState};

/// These two are stored as the reason, and fail the refund if they still stand when its authorization has expired.
pub const TOKEN_REFUSES: &str = "the token refuses the transfer";
pub const KEEPS_REVERTING: &str = "three of its transactions were reverted";

const NONCE_LOST: &str = "the refund wallet's key was used elsewhere, to spend this refund's nonce on something else";
const UNTRACEABLE: &str = "the refund wallet has used this sale's nonce, so it has been refunded, and the RPC provider \
    does not show the transaction; use an archive node, or name it with `--transaction` and `--replace`";
const EXPIRED: &str = "its authorization has expired, and it is signed again once that is final";

/// The search for a transfer is costly, so its pauses double up to this.
const LONGEST_SEARCH_PAUSE: Duration = Duration::from_secs(3600);

impl Lane<'_> {
    /// Takes a refund whose transaction is known a step nearer to `confirmed`.
    pub async fn confirm(&self, refund: &RefundRow) -> Result<(), StepError> {
        // The final block is read first, so that whatever is then seen at or below it can no longer be undone.
        let final_block = self.final_block().await?;
        if refund.block_number.is_some_and(|number| number > final_block.number) {
            let timestamp = refund.block_time_ms.unwrap_or(0).unsigned_abs() / 1000;
            return self.save_until_final(refund, refund.clone(), timestamp).await;
        }
        let pays = |payout: &Payout| match refund.nonce.zip(refund.wallet) {
            Some((nonce, wallet)) => payout.units_under(nonce, wallet, refund.payer) == Some(refund.units),
            None => payout.units_to(refund.payer) >= refund.units,
        };
        let payout = match refund.transaction {
            Some(transaction) => Payout::read(self.chain, transaction, refund.asset).await?.filter(pays),
            None => None,
        };
        let next = match payout {
            Some(Payout { receipt, block, .. }) => {
                let state = if block.number <= final_block.number { RefundState::Confirmed } else { RefundState::Sent };
                RefundRow { state, ..refund.sent_in(receipt.transaction_hash, block) }
            }
            None if refund.method == RefundMethod::Wallet => refund.moved_to(RefundState::Sending),
            None => {
                let why = "the chain no longer shows the transfer that was made by hand; if it was made again or is \
                           lost, correct or withdraw the record";
                blocked(&refund.moved_to(RefundState::Sending), why)
            }
        };
        self.save(refund, next).await
    }

    /// The newest block shows the nonce of `obligation` as spent. Records the transfer that spent it.
    ///
    /// After a restore, that may be one which the database knows nothing of, for another amount.
    pub async fn trace(&self, refund: &RefundRow, obligation: Obligation, since_seconds: u64) -> Result<(), StepError> {
        let Obligation { payer: wallet, nonce, .. } = obligation;
        let (own, newest) = (self.mined_attempts(refund).await?, self.newest().await?);
        let hold = Hold { obligation, since: Since::Time(since_seconds) };
        let transaction = match own.iter().find(|receipt| receipt.status == 1) {
            Some(receipt) => Some(receipt.transaction_hash),
            None => self.chain.fates_at(&[hold], &newest).await?.pop().and_then(Fate::transaction),
        };
        let Some(transaction) = transaction else {
            let age = Duration::from_millis(self.seller.host.clock.millis().abs_diff(refund.changed_at_ms));
            let pause = age.min(LONGEST_SEARCH_PAUSE);
            return Ok(self.seller.save_refund(refund, blocked(refund, UNTRACEABLE), pause).await?);
        };
        let Some(payout) = Payout::read(self.chain, transaction, refund.asset).await? else {
            return self.save(refund, refund.clone()).await;
        };
        let is_own = own.iter().any(|receipt| receipt.transaction_hash == transaction);
        let gas_wei = total_wei(&own).into_iter().chain(payout.gas_wei_of(wallet).filter(|_| !is_own));
        let gas_wei = gas_wei.reduce(u128::saturating_add);

        let next = match payout.units_under(nonce, wallet, refund.payer) {
            Some(units) => RefundRow { gas_wei, ..payout.completes(refund, units) },
            // Until that block is final, a reorganisation could still let the refund land.
            None if payout.block.number > self.final_block().await?.number => blocked(refund, NONCE_LOST),
            None => RefundRow { gas_wei: total_wei(&own), ..failed(refund, NONCE_LOST) },
        };
        self.save(refund, next).await
    }

    /// The authorization has expired unused by the newest block. Once a final one agrees, the refund is an order again.
    pub async fn expire(&self, refund: &RefundRow, obligation: Obligation) -> Result<(), StepError> {
        let final_block = self.final_block().await?;
        let refusal = refund.reason.as_deref().filter(|reason| [TOKEN_REFUSES, KEEPS_REVERTING].contains(reason));
        if final_block.timestamp < obligation.valid_before
            || self.chain.spent([&obligation], &final_block).await? != [false]
        {
            let next = match refund.reason.as_deref().filter(|_| refund.is_blocked) {
                Some(reason) if refusal.is_some() || reason.starts_with(EXPIRED) => refund.clone(),
                Some(reason) => blocked(refund, format!("{EXPIRED} (until it expired: {reason})")),
                None => waiting(refund, EXPIRED),
            };
            return self.save_until_final(refund, next, obligation.valid_before).await;
        }
        let next = match refusal {
            Some(refusal) => failed(refund, refusal),
            None => RefundRow {
                wallet: None,
                nonce: None,
                valid_before: None,
                accepted_at_ms: None,
                transaction: None,
                ..refund.moved_to(RefundState::Ordered)
            },
        };
        self.save(refund, RefundRow { gas_wei: total_wei(&self.mined_attempts(refund).await?), ..next }).await
    }

    /// The receipts of the transactions that were signed for it.
    pub async fn mined_attempts(&self, refund: &RefundRow) -> Result<Vec<TransactionReceipt>, StepError> {
        let id = refund.id;
        let hashes = self.seller.claims.read(move |tables| journal::hashes(tables.tx, id)).await?;
        Ok(self.chain.receipts(&hashes).await?.into_iter().flatten().collect())
    }
}

fn total_wei(receipts: &[TransactionReceipt]) -> Option<u128> {
    receipts.iter().map(|receipt| receipt.cost.total_wei).reduce(u128::saturating_add)
}

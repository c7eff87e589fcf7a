//! Deciding whether a payment that got no approval counts against the facilitator. A buyer must not be able to stop sales.
//!
//! Unless it is about the seller's account, a refusal counts only if the chain would have taken the payment. One from
//! `/verify` counts only if a probe fails too.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use bursar_screening::Ending;
use bursar_wire::x402::Cause;

use super::Sale;
use super::context::Suspicion;
use crate::claim::{Claim, Order};
use crate::facilitator::{Breaker, Fault, Step};
use crate::offer::Offer;

/// How long a transaction that the facilitator has named gets to be mined.
const MINING_TIME_MS: u64 = 30_000;
/// A payment can be tried against the chain only while it is valid.
const LAST_CHANCE: Duration = Duration::from_secs(3);

impl Sale<'_> {
    pub(super) async fn judge_verify_fault(&self, order: &Order, offer: &Offer, fault: &Fault) {
        let (seller, network) = (self.seller, order.obligation.network);
        let may_count = match fault.cause {
            Cause::Account => true,
            Cause::Passing => {
                seller.with_breaker(network, |breaker| breaker.take_verify_fault(seller.host.clock.millis()))
                    && self.would_settle(order, order.obligation.max_units).await
            }
            _ => false,
        };
        // A facilitator or its firewall may fail a request for the signature or the tool's name that its buyer chose.
        if may_count
            && seller.settings.probe_fails_too(fault.cause, offer, order.obligation.instrument, &seller.host).await
        {
            self.count(order, Step::Verify, &fault.detail);
        }
    }

    /// For a `/settle` that left its sale in doubt. One failure may be passing, or meet a wallet that is empty for a
    /// moment, so it takes two in a row.
    pub(super) async fn judge_settle_fault(&self, Claim { order, progress, .. }: &Claim, fault: &Fault) {
        let suspicion = *self.suspicion.lock();
        let next = match (fault.cause, suspicion) {
            (_, Suspicion::Judged) => return,
            (Cause::Account, _) => {
                self.count(order, Step::Settle, &fault.detail);
                Suspicion::Judged
            }
            // The listing is left out of the next `/settle`.
            (Cause::Listing, _) => suspicion,
            // Strangers can bring the facilitator to a limit, so it counts against neither it nor the payer.
            (Cause::Limit, _) => {
                self.attempt.end(Ending::Excused);
                suspicion
            }
            _ if fault.blames_payer() => {
                // The request is held until the payment expires, and the payer could start many more by then.
                self.attempt.end(Ending::Failed);
                Suspicion::Judged
            }
            _ if progress.transaction.is_some() => Suspicion::Unmined { since_ms: self.seller.host.clock.millis() },
            _ if !self.would_settle(order, progress.charge_units).await => Suspicion::Judged,
            (_, Suspicion::None) => Suspicion::FailedOnce,
            (_, Suspicion::FailedOnce | Suspicion::Unmined { .. }) => {
                self.count(order, Step::Settle, &fault.detail);
                Suspicion::Judged
            }
        };
        *self.suspicion.lock() = next;
    }

    /// For a sale that is being held. A transaction that was mined and failed may be the payer's doing.
    pub(super) async fn judge_named_transaction(&self, Claim { order, progress, .. }: &Claim, validity_left: Duration) {
        let suspicion = *self.suspicion.lock();
        let (Suspicion::Unmined { since_ms }, Some(transaction)) = (suspicion, progress.transaction) else { return };
        if self.seller.host.clock.millis().abs_diff(since_ms) < MINING_TIME_MS && validity_left > LAST_CHANCE {
            return;
        }
        *self.suspicion.lock() = Suspicion::Judged;
        if self.seller.evidence(order.obligation.network).is_mined(transaction).await == Some(false)
            && self.would_settle(order, progress.charge_units).await
        {
            self.count(order, Step::Settle, &format!("it named the transaction {transaction}, which no block holds"));
        }
    }

    pub(super) fn note_settled(&self, order: &Order) {
        self.seller.with_breaker(order.obligation.network, Breaker::close);
        self.attempt.end(Ending::Served);
        // Any number of retries may see the same payment land.
        if self.has_claimed.load(Relaxed) {
            self.seller.shared.screening.note_paid(order.obligation.payer, self.seller.failed_payments());
        }
    }

    async fn would_settle(&self, Order { obligation, .. }: &Order, units: u128) -> bool {
        // Once sales are stopped, the answer would change nothing.
        !self.seller.is_stopped(obligation.network)
            && self.seller.evidence(obligation.network).would_settle(&self.payment.payload, obligation, units).await
    }

    fn count(&self, Order { obligation, .. }: &Order, step: Step, detail: &str) {
        let now_ms = self.seller.host.clock.millis();
        self.seller.with_breaker(obligation.network, |it| it.note_refused(obligation.nonce, step, detail, now_ms));
    }
}

//! Noticing that a buyer has left, so that their next payment for the call waits for this sale and is not charged.

use std::convert::Infallible;
use std::time::Duration;

use tokio::time::Instant;

use super::Sale;
use crate::claim::{Claim, Delivery};

const PAUSE_AFTER_STORE_ERROR: Duration = Duration::from_secs(1);

impl Sale<'_> {
    /// This request now waits for the answer of `claim`.
    pub(super) fn mark_present(&self, claim: &Claim) {
        if claim.order.fingerprint.payment_id.is_some() {
            return;
        }
        *self.buyer.sale.lock() = Some(claim.id);
        self.buyer.sale_known.notify_one();
        if !self.buyer.is_gone() {
            *self.buyer.presence.lock() = Some(self.seller.shared.presence.mark_present(claim.id));
        }
    }

    /// As [`Sale::attend`], for a sale that an earlier request began.
    pub(super) async fn mark_present_again(&self, claim: &Claim) {
        if claim.order.fingerprint.payment_id.is_none() && claim.progress.delivery != Delivery::Done {
            let (sale, fingerprint) = (claim.id, self.payment.fingerprint.clone());
            if let Err(error) =
                self.seller.claims.write(move |tables| tables.note_buyer_returned(sale, &fingerprint)).await
            {
                tracing::warn!(%error, sale, "cannot record that a buyer has returned");
            }
        }
        self.mark_present(claim);
    }

    /// Keeps a payment at another instance from collecting the result that this request is being held for.
    pub(super) async fn renew_presence(&self) {
        let Some(sale) = *self.buyer.sale.lock() else { return };
        let is_recent = |moment: Instant| moment.elapsed() < self.seller.claims.timing.lease / 3;
        if self.buyer.is_gone() || self.buyer.renewed_at.lock().is_some_and(is_recent) {
            return;
        }
        *self.buyer.renewed_at.lock() = Some(Instant::now());
        if let Err(error) = self.seller.claims.write(move |tables| tables.renew_presence(sale)).await {
            tracing::warn!(%error, sale, "cannot record that a buyer is still waiting");
        }
    }

    /// This request ends without its result, which the payer's next payment may collect at once.
    pub(super) async fn mark_absent(&self) {
        self.buyer.mark_absent();
        let (sale, was_held) = (*self.buyer.sale.lock(), self.buyer.renewed_at.lock().is_some());
        if let Some(sale) = sale.filter(|_| was_held) {
            // If this is lost, the record of their presence lapses.
            let _ = self.seller.claims.write(move |tables| tables.note_buyer_left(sale)).await;
        }
    }

    /// Runs `work` to its end, and records it if the buyer leaves meanwhile.
    pub(super) async fn watching_buyer<T>(
        &self,
        hang_up: impl Future<Output = ()>,
        work: impl Future<Output = T>,
    ) -> T {
        tokio::select! {
            biased;
            never = self.record_departure(hang_up) => match never {},
            output = work => output,
        }
    }

    async fn record_departure(&self, hang_up: impl Future<Output = ()>) -> Infallible {
        tokio::select! {
            biased;
            () = hang_up => {}
            () = self.request.cancellation.token().cancelled() => {}
            () = self.request.session_end.token().cancelled() => {}
        }
        self.buyer.gone.cancel();
        self.buyer.mark_absent();

        self.buyer.sale_known.notified().await;
        let sale = self.buyer.sale.lock().expect("the sale is set before the notice");
        while let Err(error) = self.seller.claims.write(move |tables| tables.note_buyer_left(sale)).await {
            tracing::warn!(%error, sale, "cannot record that a buyer has left");
            tokio::time::sleep(PAUSE_AFTER_STORE_ERROR).await;
        }
        std::future::pending().await
    }
}

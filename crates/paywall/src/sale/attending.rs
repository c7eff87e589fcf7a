//! Noticing that a buyer has left, so that their next payment for the call waits for this sale and is not charged.

use std::convert::Infallible;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use super::Sale;
use crate::claim::{Claim, Delivery};
use crate::presence::Attendance;

const PAUSE_AFTER_STORE_ERROR: Duration = Duration::from_secs(1);

/// The buyer at the other end of one request.
#[derive(Default)]
pub struct Buyer {
    gone: CancellationToken,
    /// The sale that they are waiting for, if another payment could collect it.
    sale: Mutex<Option<i64>>,
    sale_known: Notify,
    attendance: Mutex<Option<Attendance>>,
    /// When other instances were last told that they are connected. Only a request that is held tells them.
    renewed_at: Mutex<Option<Instant>>,
}

impl Buyer {
    /// Whether they have hung up, cancelled the call or ended its session.
    pub fn is_gone(&self) -> bool {
        self.gone.is_cancelled()
    }

    fn stop_attending(&self) {
        self.attendance.lock().take();
    }
}

impl Sale<'_> {
    /// This request now waits for the answer of `claim`.
    pub(super) fn attend(&self, claim: &Claim) {
        if claim.order.attempt.payment_id.is_some() {
            return;
        }
        *self.buyer.sale.lock() = Some(claim.id);
        self.buyer.sale_known.notify_one();
        if !self.buyer.is_gone() {
            *self.buyer.attendance.lock() = Some(self.shop.lasting.presence.attend(claim.id));
        }
    }

    /// As [`Sale::attend`], for a sale that an earlier request began.
    pub(super) async fn attend_again(&self, claim: &Claim) {
        if claim.order.attempt.payment_id.is_none() && claim.progress.delivery != Delivery::Done {
            let (sale, attempt) = (claim.id, self.attempt.clone());
            if let Err(error) = self.shop.claims.write(move |table| table.note_buyer_returned(sale, &attempt)).await {
                tracing::warn!(%error, sale, "cannot record that a buyer has returned");
            }
        }
        self.attend(claim);
    }

    /// Keeps a payment at another instance from collecting the result that this request is being held for.
    pub(super) async fn renew_attendance(&self) {
        let Some(sale) = *self.buyer.sale.lock() else { return };
        let is_recent = |moment: Instant| moment.elapsed() < self.shop.claims.timing.lease / 3;
        if self.buyer.is_gone() || self.buyer.renewed_at.lock().is_some_and(is_recent) {
            return;
        }
        *self.buyer.renewed_at.lock() = Some(Instant::now());
        if let Err(error) = self.shop.claims.write(move |table| table.renew_attendance(sale)).await {
            tracing::warn!(%error, sale, "cannot record that a buyer is still waiting");
        }
    }

    /// This request ends without its result, which the payer's next payment may collect at once.
    pub(super) async fn stop_attending(&self) {
        self.buyer.stop_attending();
        let (sale, was_held) = (*self.buyer.sale.lock(), self.buyer.renewed_at.lock().is_some());
        if let Some(sale) = sale.filter(|_| was_held) {
            // If this is lost, the attendance lapses.
            let _ = self.shop.claims.write(move |table| table.note_buyer_left(sale)).await;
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
            () = self.call.cancellation.token().cancelled() => {}
            () = self.call.session_end.token().cancelled() => {}
        }
        self.buyer.gone.cancel();
        self.buyer.stop_attending();

        self.buyer.sale_known.notified().await;
        let sale = self.buyer.sale.lock().expect("the sale is set before the notice");
        while let Err(error) = self.shop.claims.write(move |table| table.note_buyer_left(sale)).await {
            tracing::warn!(%error, sale, "cannot record that a buyer has left");
            tokio::time::sleep(PAUSE_AFTER_STORE_ERROR).await;
        }
        std::future::pending().await
    }
}

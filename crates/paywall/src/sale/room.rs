//! Making sure, before any work or charge, that a sale's result can be stored.

use std::time::Duration;

use tokio::time::{Instant, sleep};

use super::Sale;
use crate::capacity::{Capacity, Shortage};
use crate::check::Checked;
use crate::claim::results::Reading;
use crate::claim::{Claim, Event, Lease, Order, RequestKind};
use crate::refusal::{Code, Refusal};

/// How long a sale waits for earlier ones to end and give back the room that they did not need. One whose payer has many
/// of those gives up sooner, so that it cannot outlast the other payers' sales that wait behind it.
const LONGEST_WAIT: Duration = Duration::from_secs(10);
const LONGEST_WAIT_FOR_OWN: Duration = Duration::from_secs(5);
const POLL_INTERVAL: Duration = Duration::from_millis(250);

impl Sale<'_> {
    /// Refuses, without writing anything, a new payment for which the stored results leave no room and which collects nothing.
    pub(super) async fn refuse_if_full(&self, checked: &Checked<'_>) -> Result<(), Refusal> {
        let seller = self.seller;
        // The first claim's id stands for any that is made soon. `require_room` checks the real one.
        if seller.is_sure_of_room(1) {
            return Ok(());
        }
        let Err(shortage) = seller.capacity(Some(checked.obligation().payer), 0).await?.admit() else { return Ok(()) };
        let (order, presence) = (self.order(checked), seller.shared.presence.clone());
        let needs_no_room = seller.claims.read(move |tables| {
            // A copy of this request may have claimed since this one was looked up, and taken the last of the room.
            let kind = tables.request_kind(&order.obligation, &order.fingerprint)?;
            Ok(!matches!(kind, RequestKind::New | RequestKind::TryAgain(_))
                || order.fingerprint.payment_id.is_none() && tables.undelivered(&order, i64::MAX, &presence)?.is_some())
        });
        if needs_no_room.await? { Ok(()) } else { Err(shortage.into()) }
    }

    /// Takes a sale whose buyer has come back. One whose tool has yet to run goes on waiting while there is no room.
    pub(super) async fn take_waiting(&self, lease: &mut Lease<'_>, collector: Option<Order>) -> Result<bool, Refusal> {
        let (limits, sale) = (*self.seller.settings.entry.limits(), lease.claim().clone());
        let admit = move |reading: &Reading| {
            Capacity::new(reading, &limits).admit().map_err(|shortage| {
                sale.refusal_as(Code::PaymentInProgress, &format!("the call is paid for, and must wait: {shortage}"))
            })
        };
        lease.take_waiting(collector, admit).await
    }

    /// Ends the claim unless there is room for its result after those of all earlier claims, on any instance.
    pub(super) async fn require_room(&self, lease: &mut Lease<'_>) -> Result<(), Refusal> {
        if self.seller.is_sure_of_room(lease.claim().id) {
            return Ok(());
        }
        match lease.during(Box::pin(self.wait_for_room(lease.claim()))).await {
            Ok(()) => Ok(()),
            Err(refusal) => lease.record(Event::Failed(refusal.reason())).await.and(Err(refusal)),
        }
    }

    async fn wait_for_room(&self, claim: &Claim) -> Result<(), Refusal> {
        let (seller, began) = (self.seller, Instant::now());
        loop {
            let capacity = seller.capacity(Some(claim.order.obligation.payer), claim.id).await?;
            let Err(shortage) = capacity.admit() else { return Ok(()) };
            let longest = if capacity.is_payer_past_share() { LONGEST_WAIT_FOR_OWN } else { LONGEST_WAIT };
            if began.elapsed() >= longest || self.buyer.is_gone() || seller.host.tasks.is_draining() {
                return Err(shortage.into());
            }
            sleep(POLL_INTERVAL).await;
        }
    }
}

impl From<Shortage> for Refusal {
    fn from(shortage: Shortage) -> Self {
        match shortage {
            Shortage::Full(_) => Code::Unavailable.because(shortage),
            Shortage::Share(_) => Code::RateLimited.because(shortage),
        }
    }
}

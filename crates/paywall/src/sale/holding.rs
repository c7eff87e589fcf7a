//! Holding a request while its settlement is in doubt. A stock buyer who is told "pending" never comes back.
//!
//! The request watches the store. The chain is watched by `recovery`, for all held requests at once.

use std::time::Duration;

use bursar_host::Clock;
use tokio::time::{Instant, sleep};

use super::Sale;
use crate::claim::{Lease, Order, State};

pub const POLL_INTERVAL: Duration = Duration::from_millis(200);
/// How long a transaction that the facilitator did not name gets to land, before `/settle` is sent again. It doubles.
pub const FIRST_RESEND_PAUSE: Duration = Duration::from_secs(4);
/// How long after a payment expires the last block that could hold it may take to show.
const LAST_BLOCK_DELAY: Duration = Duration::from_secs(4);

/// The moment after which a payment can no longer land.
pub struct Deadline<'a> {
    clock: &'a Clock,
    end_seconds: u64,
    /// In case the clock is set back.
    at_the_latest: Instant,
}

impl Deadline<'_> {
    pub fn has_passed(&self) -> bool {
        self.clock.seconds() >= self.end_seconds || Instant::now() >= self.at_the_latest
    }
}

impl<'a> Sale<'a> {
    /// Returns once the settlement is decided or the payment has expired. `/settle` is sent again after `pause`.
    pub(super) async fn hold(&self, lease: &mut Lease<'a>, mut pause: Duration) {
        let (deadline, mut resend_at) = (self.deadline(&lease.claim().order), Instant::now() + pause);
        while lease.claim().is_in_doubt() {
            self.renew_presence().await;
            let is_unknown = lease.claim().progress.state == State::Unknown;
            if deadline.has_passed() {
                if is_unknown && self.seller.resolve_now(lease.claim()).await.is_ok() {
                    lease.refresh().await;
                }
                return;
            }
            if self.buyer.is_gone() && self.seller.host.tasks.is_draining() {
                return;
            }
            if is_unknown && Instant::now() >= resend_at && self.is_worth_resending(lease) {
                self.settle_again(lease).await;
                pause = (pause * 2).max(FIRST_RESEND_PAUSE);
                resend_at = Instant::now() + pause;
            } else {
                self.judge_named_transaction(lease.claim(), self.validity_left(lease)).await;
                sleep(POLL_INTERVAL).await;
                lease.refresh().await;
                if lease.claim().progress.state.is_paid() {
                    self.note_settled(&lease.claim().order);
                }
            }
        }
    }

    pub(super) fn deadline(&self, order: &Order) -> Deadline<'a> {
        Deadline {
            clock: &self.seller.host.clock,
            end_seconds: order.obligation.valid_before.saturating_add(LAST_BLOCK_DELAY.as_secs()),
            at_the_latest: Instant::now()
                + order.lifetime()
                + self.seller.settings.validity.clock_skew
                + LAST_BLOCK_DELAY,
        }
    }

    /// A transaction that has been named may yet be mined, and a second one would only burn gas. A payment that was
    /// signed again is never sent: the first can still land, and the buyer would pay twice.
    fn is_worth_resending(&self, lease: &Lease) -> bool {
        let claim = lease.claim();
        claim.progress.transaction.is_none() && self.payment.made(claim) && !self.validity_left(lease).is_zero()
    }
}

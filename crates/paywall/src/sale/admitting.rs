//! Whether a payment may cost the seller anything: the rate of failed payments, the payer's share of the slots and
//! `rateLimits`.

use bursar_host::{Holder, NoSlot};
use bursar_mcp::CountedCall;
use bursar_screening::{Ending, Purpose, Screening};

use super::{Deliverable, Sale};
use crate::check::Checked;
use crate::claim::Claim;
use crate::refusal::{Code, Refusal};

impl Sale<'_> {
    /// For a new payment, before anything is claimed. Nothing counts against a payer who is not proven.
    pub(super) async fn admit_payment(&self, checked: &Checked<'_>) -> Result<CountedCall, Refusal> {
        let (obligation, seller) = (checked.obligation(), self.seller);
        let (holder, payer) = if checked.is_proven() {
            let chain = seller.chains.get(obligation.network);
            self.attempt.admit_payer(chain, &obligation, obligation.max_units, Purpose::Sale).await?;
            (seller.shared.screening.holder(obligation.payer), obligation.payer.to_string())
        } else {
            (Screening::unknown_payers(), format!("unproven {}", obligation.payer))
        };
        self.take_slot(holder)?;
        self.request.count_call(Some(payer)).map_err(|exceeded| {
            self.attempt.end(Ending::Excused);
            Code::RateLimited.because(exceeded).with_retry_after(exceeded.retry_after)
        })
    }

    /// For a proven payer who asks again for `sale`. No other payer's failures or calls count against them.
    pub(super) fn admit_retry(&self, sale: &Claim) -> Result<(), Refusal> {
        let payer = sale.order.obligation.payer;
        // Each such request has the chain or the facilitator asked again.
        if sale.is_in_doubt() {
            self.attempt.admit_repeat(payer)?;
        }
        self.take_slot(Screening::own_share(payer))
    }

    /// The slot is kept until the answer has been sent.
    pub(super) fn take_slot(&self, holder: Holder) -> Result<(), Refusal> {
        // This may be the retry of a payment that was made, so it cannot be told that nothing was charged.
        let refusal = match self.seller.shared.in_flight.admit([holder]) {
            Ok(slot) => {
                *self.slot.lock() = Some(slot);
                return Ok(());
            }
            Err(NoSlot::Full) => Code::PaymentInProgress.because("the paywall is at `limits.inFlight`"),
            Err(NoSlot::ShareUsed(holder)) if holder == Screening::unknown_payers() => {
                Code::RateLimited.because("unknown payers have their whole share of `limits.inFlight`")
            }
            Err(NoSlot::ShareUsed(_)) => {
                Code::RateLimited.because("this payer has their whole share of `limits.inFlight`")
            }
        };
        self.attempt.end(Ending::Excused);
        Err(refusal)
    }

    /// Counts a request that brought no money. One that did was counted when it was settled.
    pub(super) fn count_outcome(&self, outcome: &Result<Deliverable, Refusal>) {
        // What becomes of a call is no failure of its payment. A gateway's agents are one payer, and any of them can
        // make a tool fail or cancel a call.
        self.attempt.end(match outcome {
            Ok(_) | Err(Refusal { code: Code::Interrupted, .. }) if self.payment.is_signed_by_key => Ending::Served,
            // The chain may have been asked about its signature, which a retry can have done any number of times.
            Ok(_) | Err(Refusal { code: Code::Interrupted | Code::Unavailable, .. }) => Ending::Excused,
            Err(Refusal { code: Code::Replay, .. }) => Ending::Copied,
            Err(_) => Ending::Failed,
        });
    }
}

//! Whether a payment may cost the seller anything: the rate of failed payments, and the payer's share of the slots.

use bursar_host::{Holder, NoSlot};
use bursar_screening::{Ending, Screening};

use super::{Deliverable, Sale};
use crate::check::Checked;
use crate::claim::Claim;
use crate::refusal::{Code, Refusal};

impl Sale<'_> {
    /// For a new payment, before anything is claimed. Nothing counts against a payer who is not proven.
    pub(super) async fn admit_payment(&self, checked: &Checked<'_>) -> Result<(), Refusal> {
        let obligation = checked.obligation();
        if !checked.is_proven() {
            return self.take_slot(Screening::unknown_payers());
        }
        self.attempt.admit_payer(self.seller.chains.get(obligation.network), &obligation, obligation.max_units).await?;
        self.take_slot(self.seller.shared.screening.holder(obligation.payer))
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
        self.attempt.end(match outcome {
            Ok(Deliverable::Paid(..) | Deliverable::Postponed(..)) if self.payment.is_signed_by_key => Ending::Served,
            // The chain may have been asked about its signature, which a retry can have done any number of times.
            Ok(Deliverable::Paid(..) | Deliverable::Postponed(..)) => Ending::Excused,
            Err(Refusal { code: Code::Unavailable, .. }) => Ending::Excused,
            Ok(Deliverable::Unpaid(_)) | Err(_) => Ending::Failed,
        });
    }
}

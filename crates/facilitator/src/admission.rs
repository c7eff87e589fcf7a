//! Whether a payment may cost RPC calls: the rate of failed payments, and the payer's share of the slots.

use bursar_host::{Holder, NoSlot, Slot};
use bursar_screening::{Attempt, Purpose, Screening, SignatureCheck};

use crate::check::CheckedPayment;
use crate::facilitator::Facilitator;
use crate::journal::{self, NonceUse};
use crate::refusal::{Reason, Refusal};

impl Facilitator {
    /// What the journal has under the payment's nonce. The same read finds out whether its payer has paid before.
    pub(crate) async fn look_up(&self, payment: &CheckedPayment) -> Result<Option<NonceUse>, Refusal> {
        let (hold, screening) = (payment.hold(0), &self.payers.screening);
        let must_ask = !screening.has_paid(hold.payer);
        let read =
            self.store.read(move |tx| Ok((NonceUse::find(tx, &hold)?, must_ask && journal::has_paid(tx, hold.payer)?)));
        let (earlier, has_paid) = read.await?;
        if has_paid {
            screening.note_paid_before(hold.payer);
        }
        Ok(earlier)
    }

    /// Lets a payment go on to the chain.
    pub(crate) async fn admit_payment(
        &self,
        payment: &CheckedPayment,
        attempt: &Attempt<'_>,
        purpose: Purpose,
    ) -> Result<Slot, Refusal> {
        let (chain, obligation) = (Some(&self.batcher(payment)?.network.chain), payment.hold(0).obligation);
        if !payment.is_signed_by_key {
            let (hash, signature) = (payment.signed.signing_hash(&payment.asset), &payment.signature);
            let check = attempt.admit_signature(chain, obligation.payer, hash, signature, &self.in_flight).await?;
            if let SignatureCheck::AskAlone(slot) = check {
                return slot.map_or_else(|| self.take_slot(Screening::unknown_payers()), Ok);
            }
        }
        // A wallet's code can accept a signature in the shared read, and refuse it in every simulation.
        let purpose = if payment.is_signed_by_key { purpose } else { Purpose::Sale };
        attempt.admit_payer(chain, &obligation, payment.charge_units, purpose).await?;
        self.take_slot(self.payers.screening.holder(obligation.payer))
    }

    pub(crate) fn take_slot(&self, holder: Holder) -> Result<Slot, Refusal> {
        self.in_flight.admit([holder]).map_err(|cause| {
            let cause = match cause {
                NoSlot::Full => "every slot is taken",
                NoSlot::ShareUsed(_) => "payments like this one have their whole share",
            };
            Reason::Unavailable.at_limit("inFlight", format!("{cause}; send the same request again"))
        })
    }
}

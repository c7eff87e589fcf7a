//! Making sure, before any work, that the facilitator is settling and that it takes this payment.

use std::sync::atomic::Ordering::Relaxed;

use bursar_wire::x402::Cause;

use super::Sale;
use crate::check::Checked;
use crate::claim::{Event, Lease, Order};
use crate::facilitator::{Breaker, Fault, ListingStatus, Step, TrialSale, Verified, VerifyAnswer};
use crate::names::ROLE;
use crate::refusal::{Code, Refusal};
use crate::tool;

impl Sale<'_> {
    /// Ends the claim if sales are stopped. This comes after claiming, so that a payment can still collect a result.
    pub(super) async fn admit(&self, lease: &mut Lease<'_>) -> Result<TrialSale, Refusal> {
        match self.seller.admit_sale(lease.claim().order.obligation.network) {
            Ok(admitted) => Ok(admitted),
            Err(refusal) => lease.record(Event::Failed(refusal.reason())).await.and(Err(refusal)),
        }
    }

    /// Ends the claim if the facilitator refuses the payment, or if the buyer has cancelled by the time it answers.
    pub(super) async fn verify_claimed(
        &self,
        lease: &mut Lease<'_>,
        checked: &Checked<'_>,
        verified_early: Option<Verified>,
    ) -> Result<Verified, Refusal> {
        let verified = match verified_early {
            Some(verified) => verified,
            None => match lease.during(self.verify(&lease.claim().order, checked)).await {
                Ok(verified) => verified,
                Err(refusal) => return lease.record(Event::Failed(refusal.reason())).await.and(Err(refusal)),
            },
        };
        if self.request.is_cancelled() {
            lease.record(Event::CutOff(tool::CANCELLED.into())).await?;
            return Err(lease.claim().refusal());
        }
        Ok(verified)
    }

    pub(super) async fn verify(&self, order: &Order, checked: &Checked<'_>) -> Result<Verified, Refusal> {
        let verified = match self.send_verify(order, checked).await {
            Err(Fault { cause: Cause::Listing, .. }) => self.send_verify(order, checked).await,
            verified => verified,
        };
        let fault = match verified {
            Ok(verified) => {
                self.seller.with_breaker(order.obligation.network, Breaker::note_verified);
                return Ok(verified);
            }
            Err(fault) => fault,
        };
        if fault.cause == Cause::Payee {
            if order.obligation.pay_to != checked.offer().pay_to {
                return Err(Code::WrongPayee.because("the seller's payee has changed"));
            }
            self.seller.probe_payees_soon();
        }
        let refusal = fault.refusal();
        if refusal.code == Code::Unavailable {
            let facilitator = self.seller.settings.facilitator.name();
            tracing::warn!(role = ROLE, facilitator, cause = fault.detail, "cannot verify a payment");
            Box::pin(self.judge_verify_fault(order, checked.offer(), &fault)).await;
        }
        Err(refusal)
    }

    /// Passes on what the facilitator said of the tool's listing. A listing never costs the seller a sale.
    pub(super) fn note_listing(&self, step: Step, status: Option<ListingStatus>, fault: Option<&Fault>) {
        let Some(tool) = self.request.listed_name().filter(|_| !self.omits_listing.load(Relaxed)) else { return };
        let refused_for_it = fault.filter(|fault| fault.cause == Cause::Listing);
        self.omits_listing.store(refused_for_it.is_some(), Relaxed);
        match (status, refused_for_it) {
            (Some(ListingStatus::Rejected(reason)), _) => self.seller.note_listing_rejected(&tool, &reason),
            (_, Some(fault)) => self.seller.note_listing_rejected(&tool, &fault.detail),
            // A facilitator may pass a listing at `/verify`, and reject it each time at `/settle`.
            (Some(ListingStatus::Accepted), None) if step == Step::Settle => self.seller.note_listing_accepted(&tool),
            (_, None) => {}
        }
    }

    async fn send_verify(&self, order: &Order, checked: &Checked<'_>) -> Result<Verified, Fault> {
        let submission = self.submission(&checked.offer().asset, order, order.obligation.max_units);
        let VerifyAnswer { verified, listing } =
            self.seller.settings.facilitator.verify(submission, &self.seller.host).await;
        self.note_listing(Step::Verify, listing, verified.as_ref().err());
        self.seller.note_facilitator(!verified.as_ref().is_err_and(|fault| fault.cause == Cause::Passing));
        verified
    }
}

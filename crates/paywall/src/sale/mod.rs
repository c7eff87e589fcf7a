//! The steps of a sale and of a retry, after `door` has admitted and priced the request.

mod admitting;
mod blame;
mod buyer;
mod claiming;
mod collecting;
mod context;
mod delivering;
mod holding;
mod presence;
mod retry;
mod room;
mod settling;
mod verifying;
mod work;

use std::sync::Arc;

use bursar_mcp::Responder;
use bursar_screening::Ending;

use self::claiming::Claimed;
use self::context::{Deliverable, Sale};
use crate::check;
use crate::claim::{Claim, Flow, RequestKind};
use crate::payment::Payment;
use crate::price::Quote;
use crate::refusal::Refusal;
use crate::request::BuyerRequest;

/// Takes a payment that is not a retry from its checks to the delivery of what it bought.
pub async fn sell(
    request: BuyerRequest,
    payment: Payment,
    quote: Arc<Quote>,
    kind: RequestKind,
    mut responder: Responder,
) {
    let (sale, hang_up) = (Sale::new(&request, &payment), responder.abandoned());
    let outcome = sale.watching_buyer(hang_up, sale.new_sale(&quote, &kind, &mut responder)).await;
    sale.answer(outcome, responder).await;
}

/// Answers from the claim that an earlier request made, with no second run or charge.
pub async fn answer_retry(request: BuyerRequest, payment: Payment, claim: Claim, mut responder: Responder) {
    let (sale, hang_up) = (Sale::new(&request, &payment), responder.abandoned());
    let outcome = sale.watching_buyer(hang_up, sale.retry(claim, &mut responder)).await;
    sale.answer(outcome, responder).await;
}

impl<'a> Sale<'a> {
    async fn new_sale(
        &self,
        quote: &Quote,
        kind: &RequestKind,
        responder: &mut Responder,
    ) -> Result<Deliverable<'a>, Refusal> {
        let seller = self.seller;

        // 3. Check.
        let matched = check::against_terms(&self.payment.payload, quote, seller).await?;
        kind.refuse_conflict()?;
        let timely = matched.in_time(seller.host.clock.seconds())?;
        let checked = timely.signed(self.payment, seller, &self.attempt).await?;
        if matches!(kind, RequestKind::Blocked) {
            let collected = Box::pin(self.collect_only(&checked, |_| true, responder)).await?;
            return collected.ok_or_else(Refusal::payer_blocked);
        }
        let counted = match self.admit_payment(&checked).await {
            Ok(counted) => counted,
            // The first payment may have emptied the wallet.
            Err(refusal) => {
                return Box::pin(self.collect_only(&checked, Claim::may_have_result, responder)).await?.ok_or(refusal);
            }
        };

        // 4. Claim, or collect a result that the payer has paid for and never received.
        self.refuse_if_full(&checked).await?;
        let (mut lease, verified_early) = match self.claim(&checked, responder).await? {
            Claimed::Ours(lease, verified_early) => (lease, verified_early),
            Claimed::Collected(deliverable) => return Ok(deliverable),
            Claimed::ByCopy(claim) => {
                self.attempt.end(Ending::Excused);
                return self.resume(claim, responder).await;
            }
        };

        // 5. Verify. Then run, store and settle, or else settle, run and store.
        let _admitted = self.admit(&mut lease).await?;
        self.require_room(&mut lease).await?;
        let verified = self.verify_claimed(&mut lease, &checked, verified_early).await?;
        counted.keep();
        match checked.price().flow {
            Flow::Last => self.run_then_settle(lease, &checked, verified, responder).await,
            Flow::First => self.settle_then_run(lease, verified, responder).await,
        }
    }

    async fn retry(&self, claim: Claim, responder: &mut Responder) -> Result<Deliverable<'a>, Refusal> {
        let claim = self.authenticate(claim).await?;
        // Any other retry is answered at once, and may not come from the payer.
        if self.payment.fingerprint.has_proof() && claim.as_claim().may_have_result() {
            self.admit_retry(claim.as_claim())?;
        }
        self.resume(claim, responder).await
    }
}

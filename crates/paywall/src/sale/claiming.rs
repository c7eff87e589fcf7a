//! Claiming a checked payment for this request alone.

use std::sync::atomic::Ordering::Relaxed;

use bursar_mcp::Responder;
use bursar_money::Value;

use super::retry::PayersClaim;
use super::{Deliverable, Sale};
use crate::check::Checked;
use crate::claim::{Lease, NewClaim, Order, Outcome, RequestKind};
use crate::evidence::PayerFunds;
use crate::facilitator::Verified;
use crate::refusal::{Code, Refusal};

pub enum Claimed<'a> {
    /// The payment is this request's. It is already verified if only the facilitator could check its signature.
    Ours(Lease<'a>, Option<Verified>),
    /// The payment fetched the result of an earlier sale, and is not charged.
    Collected(Deliverable<'a>),
    /// A copy of this request made the claim first.
    ByCopy(PayersClaim),
}

impl<'a> Sale<'a> {
    pub(super) async fn claim(&self, checked: &Checked<'_>, responder: &mut Responder) -> Result<Claimed<'a>, Refusal> {
        let seller = self.seller;
        // With no id, a payment first collects whatever its payer is owed for this call.
        let mut may_collect = self.payment.fingerprint.payment_id.is_none();
        loop {
            if seller.host.tasks.is_draining() {
                return Err(Code::Unavailable.because("the paywall is shutting down"));
            }
            let order = self.order(checked);
            // Nothing is claimed on a signature that may be a stranger's, or anyone could burn a payer's nonce.
            let verified_early = if checked.is_proven() { None } else { Some(self.verify(&order, checked).await?) };
            match self.claim_within_funds(order, checked, may_collect).await? {
                Outcome::Claimed(claim) => {
                    self.has_claimed.store(true, Relaxed);
                    self.mark_present(&claim);
                    return Ok(Claimed::Ours(Lease::of_new(&seller.claims, claim), verified_early));
                }
                Outcome::AlreadyClaimed(RequestKind::Retry(claim)) => {
                    return self.authenticate_checked(claim, checked).await.map(Claimed::ByCopy);
                }
                Outcome::AlreadyClaimed(kind) => {
                    return Err(kind.refuse_conflict().expect_err("only a conflict is left"));
                }
                Outcome::Blocked => return Err(Refusal::payer_blocked()),
                Outcome::OverLimit { .. } => {
                    let cause = if checked.obligation().instrument.needs_allowance() {
                        "this payer has calls open, and their balance and allowance are not known to cover another"
                    } else {
                        "this payer has `maxUnsettled` calls open, and their balance does not cover another"
                    };
                    return Err(Code::PaymentInProgress.because(cause));
                }
                Outcome::Undelivered(earlier) => {
                    if let Some(deliverable) = Box::pin(self.collect(earlier, checked, responder)).await? {
                        return Ok(Claimed::Collected(deliverable));
                    }
                }
            }
            // There was nothing to collect after all, and the wait has used some of the payment's validity.
            checked.still_in_time(seller.host.clock.seconds())?;
            may_collect = false;
        }
    }

    pub(super) fn order(&self, checked: &Checked) -> Order {
        let obligation = checked.obligation();
        Order {
            obligation,
            max_value: checked.offer().asset.value_of(obligation.max_units),
            fingerprint: self.payment.fingerprint.clone(),
            tool: self.request.tool(),
            flow: checked.price().flow,
            claimed_at_ms: self.seller.host.clock.millis(),
        }
    }

    /// The chain is asked for the payer's funds only if the claim cannot be made without knowing them.
    async fn claim_within_funds(
        &self,
        order: Order,
        checked: &Checked<'_>,
        may_collect: bool,
    ) -> Result<Outcome, Refusal> {
        let (obligation, cache) = (order.obligation, &self.seller.shared.funds);
        let outcome = self.try_claim(order.clone(), cache.draw(&order), 0, may_collect).await?;
        let Outcome::OverLimit { owed_micros } = outcome else { return Ok(outcome) };
        let funds = self.seller.evidence(obligation.network).funds(&obligation).await;
        if let Some(PayerFunds { allowance_units, .. }) = funds.filter(|it| it.allowance_units < obligation.max_units) {
            return Err(Code::AllowanceNeeded.because(format!("the payer's allowance is {allowance_units} units")));
        }
        let funds = funds.map(|it| checked.offer().asset.value_of(it.balance_units.min(it.allowance_units)));
        funds.into_iter().for_each(|funds| cache.note(&order, funds, owed_micros));
        self.try_claim(order, funds, owed_micros, may_collect).await
    }

    async fn try_claim(
        &self,
        order: Order,
        funds: Option<Value>,
        owed_before_micros: u64,
        may_collect: bool,
    ) -> Result<Outcome, Refusal> {
        // The checks before this can be slow. A buyer who left meanwhile may have paid afresh, found no claim to wait
        // for, and been served.
        if self.buyer.is_gone() {
            return Err(Code::Unavailable.because("the buyer left before the payment was used"));
        }
        let owner = self.seller.claims.new_owner();
        // An allowance is often far below the balance, so it is checked from the second open call on.
        // `/verify` checks it for the first.
        let max_unsettled =
            if order.obligation.instrument.needs_allowance() { 1 } else { self.seller.settings.max_unsettled };
        let may_collect = may_collect.then(|| self.seller.shared.presence.clone());
        let new = NewClaim { order, owner, max_unsettled, funds, owed_before_micros, may_collect };
        Ok(self.seller.claims.write(move |tables| tables.claim(new)).await?)
    }
}

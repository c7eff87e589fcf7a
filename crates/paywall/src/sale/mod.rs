//! One payment, from its checks to the delivery of what it bought. It runs to its end even if the buyer hangs up.

mod attending;
mod claiming;
mod collecting;
mod holding;
mod retry;
mod settling;
mod work;

use bursar_host::Slot;
use bursar_mcp::Responder;
use bursar_scheme::PaymentPayload;
use bursar_wire::mcp::Reply;
use bursar_wire::x402::Settlement;
use http::Response;

use self::attending::Buyer;
use self::claiming::Claimed;
pub use self::claiming::is_retry;
use crate::call::Call;
use crate::check::{Checked, Signer};
use crate::claim::{Attempt, Delivery, Event, Flow, Lease, State};
use crate::facilitator::Verified;
use crate::refusal::Refusal;
use crate::{ROLE, Shop, check, tool};

struct Sale<'a> {
    shop: &'a Shop,
    call: &'a Call,
    payment: &'a PaymentPayload,
    attempt: Attempt,
    buyer: Buyer,
}

/// What the buyer gets, short of a refusal.
enum Goods<'a> {
    /// A result whose claim is settled.
    Paid(Box<Lease<'a>>, Response<Reply>),
    /// The upstream's error or request for input, which costs nothing.
    Unpaid(Response<Reply>),
    /// The upstream's refusal of the caller's session or version. The call is paid for, and waits for another retry.
    Postponed(Response<Reply>, Settlement),
}

pub async fn sell(call: Call, payment: PaymentPayload, mut responder: Responder, _slot: Slot) {
    let sale = Sale {
        shop: &call.shop,
        call: &call,
        payment: &payment,
        attempt: claiming::attempt(&call.admitted, call.message(), &payment),
        buyer: Buyer::default(),
    };
    let hang_up = responder.abandoned();
    let response = match sale.watching_buyer(hang_up, sale.transact(&mut responder)).await {
        Ok(Goods::Paid(lease, result)) => return sale.deliver(*lease, result, responder).await,
        Ok(Goods::Unpaid(answer)) => {
            tracing::info!(role = ROLE, tool = call.tool(), ending = ?answer.body().ending(), "not charged");
            call.deliver(answer, None)
        }
        Ok(Goods::Postponed(answer, settlement)) => {
            tracing::info!(role = ROLE, tool = call.tool(), "paid for, and not yet run");
            call.deliver(answer, Some(&settlement))
        }
        Err(refusal) => call.refuse(&refusal, responder.is_streaming()).await,
    };
    sale.stop_attending().await;
    responder.finish(response).await;
}

impl<'a> Sale<'a> {
    async fn transact(&self, responder: &mut Responder) -> Result<Goods<'a>, Refusal> {
        // 3. Check.
        let offers = self.shop.offers_for(self.payment).await?;
        let quote = self.call.quote.as_ref().map_err(Clone::clone);
        let matched = quote.and_then(|quote| check::against_terms(self.payment, quote, &offers));
        let (validity, clock) = (&self.shop.settings.validity, &self.shop.host.clock);
        let checked = async { matched.clone()?.in_time(validity, clock.seconds())?.signed(self.shop).await };
        let checked = checked.await;

        // A retry is answered whatever prices and validity now say. Claiming finds one too, so most sales need not look.
        let will_claim = checked.as_ref().is_ok_and(|checked| checked.signer() == Signer::Payer);
        if !will_claim || self.shop.host.tasks.is_draining() {
            let precedent = self.standing().await?.precedent();
            if let Ok(Some(claim)) = &precedent
                && self.is_from_payer_of(claim).await?
            {
                return self.resume(claim.clone(), responder).await;
            }
            matched.clone()?;
            precedent?;
        }
        let checked: Checked = checked?;

        // 4. Claim, and verify. With no id, a payment first collects whatever its payer is owed for this call.
        let mut may_collect = self.attempt.payment_id.is_none();
        loop {
            match self.claim(&checked, may_collect).await? {
                Claimed::Ours(lease, verified) => return self.serve(lease, verified, responder).await,
                Claimed::Earlier(claim) => return self.resume(claim, responder).await,
                Claimed::Undelivered(earlier) => {
                    if let Some(goods) = Box::pin(self.collect(earlier, &checked, responder)).await? {
                        return Ok(goods);
                    }
                }
            }
            // There was nothing to collect after all, and the wait has used some of the payment's validity.
            matched.clone()?.in_time(validity, clock.seconds())?;
            may_collect = false;
        }
    }

    async fn serve(
        &self,
        mut lease: Lease<'a>,
        verified: Verified,
        responder: &mut Responder,
    ) -> Result<Goods<'a>, Refusal> {
        if self.call.is_withdrawn() {
            lease.record(Event::CutOff(tool::CANCELLED.into())).await?;
            return Err(lease.claim().refusal());
        }

        // 5. Run, store and settle, or settle, run and store.
        match lease.claim().order.flow {
            Flow::Last => self.run_then_settle(lease, verified, responder).await,
            Flow::First => self.settle_then_run(lease, verified, responder).await,
        }
    }

    async fn deliver(&self, mut lease: Lease<'a>, result: Response<Reply>, responder: Responder) {
        let claim = lease.claim();
        assert_eq!(claim.progress.state, State::Settled, "a result leaves only once it is paid for");
        let result = result.map(|reply| self.mark_if_collected(reply, claim));
        let response = self.call.deliver(result, Some(&claim.settlement()));
        // Read first, since a client often ends its session as soon as it has its result.
        let has_session_ended = self.call.session_end.token().is_cancelled();
        let taken = lease.during(responder.finish(response)).await == bursar_mcp::Delivery::Completed;
        // A client ignores the answer to a request that it has cancelled, or whose session it has ended.
        let completed = taken && !has_session_ended && !self.call.cancellation.token().is_cancelled();
        if !completed {
            self.stop_attending().await;
        }
        let (sale, order) = (claim.id, &claim.order);
        let (payer, amount_units) = (order.key.payer, order.amount_units);
        let transaction = claim.progress.transaction.map(tracing::field::display);
        tracing::info!(role = ROLE, sale, tool = order.tool, %payer, %amount_units, transaction, completed, "delivered");
        let event = match (completed, claim.progress.delivery) {
            (true, Delivery::Underway) => Event::Delivered,
            (false, _) if lease.is_held() => Event::Abandoned,
            _ => return,
        };
        // If this is lost the lease lapses, and the result goes back to waiting.
        let _ = lease.record(event).await;
    }
}

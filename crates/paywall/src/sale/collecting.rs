//! A fresh payment that fetches a result which its payer has already paid for. It is never settled.
//!
//! Stock clients never send a payment twice: they sign a new one for each retry.

use bursar_mcp::Responder;
use bursar_screening::Screening;
use http::{HeaderName, HeaderValue};
use jiff::Timestamp;
use serde_json::{Value, json};
use tokio::time::sleep;

use super::holding::POLL_INTERVAL;
use super::{Deliverable, Sale};
use crate::call::Call;
use crate::check::Checked;
use crate::claim::{Claim, Lease, Order, RequestKind, State, Undelivered};
use crate::names::ROLE;
use crate::refusal::{Code, Refusal};

impl<'a> Sale<'a> {
    /// Waits for the earlier sales to finish, and takes a result that is left. `None` if there is none to take.
    pub(super) async fn collect(
        &self,
        Undelivered { mut sale, newest }: Undelivered,
        checked: &Checked<'_>,
        responder: &mut Responder,
    ) -> Result<Option<Deliverable<'a>>, Refusal> {
        let order = self.order(checked);
        let (deadline, mut has_asked_chain) = (self.deadline(&order), false);
        loop {
            if self.buyer.is_gone() {
                return Err(still_open(&sale));
            } else if sale.is_collectable(self.seller.host.clock.millis()) {
                if let Some(deliverable) = self.take(sale.clone(), checked, &order, responder).await? {
                    return Ok(Some(deliverable));
                }
                // A copy of this request may have been quicker.
                match self.payment.request_kind(&self.seller.claims).await? {
                    RequestKind::New => {}
                    RequestKind::TryAgain(_) if self.payment.fingerprint.has_proof() => {}
                    _ => return Ok(None),
                }
            } else if sale.progress.state == State::Unknown && self.deadline(&sale.order).has_passed() {
                // It can no longer land, and finality may be further off than any client waits.
                if std::mem::replace(&mut has_asked_chain, true) {
                    return Err(still_open(&sale));
                }
                self.seller.resolve_now(&sale).await?;
            } else if deadline.has_passed() {
                return Err(still_open(&sale));
            } else {
                sleep(POLL_INTERVAL).await;
            }

            let (order, presence) = (order.clone(), self.seller.shared.presence.clone());
            match self.seller.claims.read(move |tables| tables.undelivered(&order, newest, &presence)).await? {
                Some(undelivered) => sale = undelivered.sale,
                None => return Ok(None),
            }
        }
    }

    /// A payment that may not buy may still collect, from an earlier sale that `is_worth_waiting_for`. The facilitator
    /// never hears of the payment, and nothing is written unless it collects.
    pub(super) async fn collect_only(
        &self,
        checked: &Checked<'_>,
        is_worth_waiting_for: fn(&Claim) -> bool,
        responder: &mut Responder,
    ) -> Result<Option<Deliverable<'a>>, Refusal> {
        // A payment with an id never collects, and one that is not proven may be anyone's.
        if self.payment.fingerprint.payment_id.is_some() || !checked.is_proven() {
            return Ok(None);
        }
        let (order, presence) = (self.order(checked), self.seller.shared.presence.clone());
        let earlier = {
            let _turn = self.seller.strangers_turn().await;
            self.seller.claims.read(move |tables| tables.undelivered(&order, i64::MAX, &presence)).await?
        };
        let Some(earlier) = earlier.filter(|earlier| is_worth_waiting_for(&earlier.sale)) else { return Ok(None) };
        let payer = checked.obligation().payer;
        self.attempt.admit_repeat(payer)?;
        self.take_slot(Screening::own_share(payer))?;
        self.collect(earlier, checked, responder).await
    }

    /// What a result says if another payment than this request's bought it.
    pub(super) fn collected_note(&self, Claim { order, .. }: &Claim) -> Option<Value> {
        let own = &self.payment.fingerprint;
        let is_collected = own.payment_id.is_none() && order.fingerprint.payment_hash != own.payment_hash;
        let sold_at = || Timestamp::from_millisecond(order.claimed_at_ms).ok().map(|moment| moment.to_string());
        is_collected.then(|| json!({ "soldAt": sold_at(), "charged": false }))
    }

    /// The same for an API's answer, whose body is not the paywall's to change.
    pub(super) fn collected_header(&self, claim: &Claim) -> Option<(HeaderName, HeaderValue)> {
        let note = self.collected_note(claim).filter(|_| matches!(self.request.call, Call::Api(_)))?;
        Some((HeaderName::from_static("bursar-collected"), note.to_string().try_into().ok()?))
    }

    /// `None` if the sale or this payment has changed since it was read.
    async fn take(
        &self,
        sale: Claim,
        checked: &Checked<'_>,
        order: &Order,
        responder: &mut Responder,
    ) -> Result<Option<Deliverable<'a>>, Refusal> {
        let evidence = self.seller.evidence(order.obligation.network);
        // This payment is never settled, so nothing later would expose a forgery. A wallet that has paid is deployed.
        if !checked.is_proven()
            && evidence.wallet_accepts(&self.payment.payload, &checked.offer().asset).await != Some(true)
        {
            let cause = "the chain does not show that the payer's wallet accepts this signature, so it was not used";
            return Err(Code::PaymentInProgress.because(cause));
        }
        // The chain is asked and not the facilitator, which would then hold a payment that it could settle.
        // The payer's balance does not matter: the first payment may have emptied the wallet.
        match evidence.is_spent(&order.obligation).await {
            Some(false) => {}
            Some(true) => return Err(Code::Replay.because("this authorization has been used")),
            None => {
                return Err(Code::PaymentInProgress.because("the chain cannot be asked whether this payment is unused"));
            }
        }
        self.require_evidence(&sale).await?;
        let must_run = sale.progress.state == State::Paid;
        if must_run && let Some(postponed) = self.ping_before_run(&sale).await? {
            return Ok(Some(postponed));
        }

        let mut lease = Lease::unheld(&self.seller.claims, sale);
        if !self.take_waiting(&mut lease, Some(order.clone())).await? {
            return Ok(None);
        }
        self.mark_present(lease.claim());
        tracing::info!(role = ROLE, sale = lease.claim().id, "collected by a later payment, which is not charged");
        self.seller.host.metrics.event(ROLE, "collected");
        if must_run { self.run_as_paid(lease, responder).await } else { self.stored_deliverable(lease).await }.map(Some)
    }
}

/// The earlier payment may be made, so this is never an answer with terms.
fn still_open(sale: &Claim) -> Refusal {
    let code = if sale.is_in_doubt() { Code::SettlementPending } else { Code::PaymentInProgress };
    let refusal = sale.refusal_as(code, "an earlier payment for this call is still open, and this one was not used");
    Refusal { is_collectable: true, ..refusal }
}

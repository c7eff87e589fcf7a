//! A fresh payment that fetches a result which its payer has already paid for. It is never settled.
//!
//! Stock clients never send a payment twice: they sign a new one for each retry.

use bursar_mcp::Responder;
use bursar_wire::mcp::{Reply, meta};
use jiff::Timestamp;
use serde_json::json;
use tokio::time::sleep;

use super::holding::POLL_INTERVAL;
use super::{Goods, Sale};
use crate::ROLE;
use crate::check::{Checked, Signer};
use crate::claim::{Claim, Lease, Order, Standing, State, Undelivered};
use crate::refusal::{Code, Refusal};

impl<'a> Sale<'a> {
    /// Waits for the earlier sales to finish, and takes a result that is left. `None` if there is none to take.
    pub(super) async fn collect(
        &self,
        Undelivered { mut sale, newest }: Undelivered,
        checked: &Checked<'_>,
        responder: &mut Responder,
    ) -> Result<Option<Goods<'a>>, Refusal> {
        let order = self.order(checked.sum());
        let (deadline, mut has_asked_chain) = (self.deadline(&order), false);
        loop {
            if self.buyer.is_gone() {
                return Err(still_open(&sale));
            } else if sale.is_collectable(self.shop.host.clock.millis()) {
                if let Some(goods) = self.take(sale.clone(), checked, &order, responder).await? {
                    return Ok(Some(goods));
                }
                // A copy of this request may have been quicker.
                match self.standing().await? {
                    Standing::New => {}
                    Standing::TryAgain(_) if self.attempt.has_proof() => {}
                    _ => return Ok(None),
                }
            } else if sale.progress.state == State::Unknown && self.deadline(&sale.order).has_passed() {
                // It can no longer land, and finality may be further off than any client waits.
                if std::mem::replace(&mut has_asked_chain, true) {
                    return Err(still_open(&sale));
                }
                self.shop.resolve_now(&sale).await?;
            } else if deadline.has_passed() {
                return Err(still_open(&sale));
            } else {
                sleep(POLL_INTERVAL).await;
            }

            let (order, presence) = (order.clone(), self.shop.lasting.presence.clone());
            match self.shop.claims.read(move |table| table.undelivered(&order, newest, &presence)).await? {
                Some(undelivered) => sale = undelivered.sale,
                None => return Ok(None),
            }
        }
    }

    /// Says in the result that another payment than this request's bought it.
    pub(super) fn mark_if_collected(&self, reply: Reply, Claim { order, .. }: &Claim) -> Reply {
        if self.attempt.payment_id.is_some() || order.attempt.seal == self.attempt.seal {
            return reply;
        }
        let sold_at = Timestamp::from_millisecond(order.claimed_at_ms).ok().map(|moment| moment.to_string());
        reply.with_meta(meta::COLLECTED, &json!({ "soldAt": sold_at, "charged": false }))
    }

    /// `None` if the sale or this payment has changed since it was read.
    async fn take(
        &self,
        sale: Claim,
        checked: &Checked<'_>,
        order: &Order,
        responder: &mut Responder,
    ) -> Result<Option<Goods<'a>>, Refusal> {
        let evidence = self.shop.evidence(order.key.network);
        // This payment is never settled, so nothing later would expose a forgery. A wallet that has paid is deployed.
        if checked.signer() == Signer::Unproven
            && evidence.wallet_accepts(self.payment, &checked.sum().offer.asset).await != Some(true)
        {
            let cause = "the chain does not show that the payer's wallet accepts this signature, so it was not used";
            return Err(Code::PaymentInProgress.because(cause));
        }
        // The chain is asked and not the facilitator, which would then hold a payment that it could settle.
        // The payer's balance does not matter: the first payment may have emptied the wallet.
        match evidence.is_spent(order.authorization()).await {
            Some(false) => {}
            Some(true) => return Err(Code::Replay.because("this authorization has been used")),
            None => {
                return Err(Code::PaymentInProgress.because("the chain cannot be asked whether this payment is unused"));
            }
        }
        self.require_evidence(&sale).await?;
        let must_run = sale.progress.state == State::Paid;
        if must_run && let Some(postponed) = self.postponement(&sale).await? {
            return Ok(Some(postponed));
        }

        let mut lease = Lease::bid(&self.shop.claims, sale);
        if !lease.collect(order.clone()).await? {
            return Ok(None);
        }
        self.attend(lease.claim());
        tracing::info!(role = ROLE, sale = lease.claim().id, "collected by a later payment, which is not charged");
        self.shop.host.metrics.event(ROLE, "collected");
        if must_run { self.run_as_paid(lease, responder).await } else { self.stored_goods(lease).await }.map(Some)
    }
}

/// The earlier payment may be made, so this is never an answer with terms.
fn still_open(sale: &Claim) -> Refusal {
    let code = if sale.is_in_doubt() { Code::SettlementPending } else { Code::PaymentInProgress };
    let refusal = sale.refusal_as(code, "an earlier payment for this call is still open, and this one was not used");
    Refusal { is_collectable: true, ..refusal }
}

//! Answering a request from the claim that an earlier one made, with no second run or charge.

use std::time::Duration;

use bursar_edge::Responder;
use bursar_store::StoreError;
use bursar_wire::mcp::{Reply, meta};
use http::Response;

use super::{Goods, Sale, claiming};
use crate::check::{self, Signer};
use crate::claim::{Claim, Delivery, Event, Flow, Lease, State};
use crate::knock::{self, Obstacle};
use crate::refusal::{Code, Refusal};

/// A buyer can have its last byte a moment before the delivery is recorded. These pauses let that write land.
const DELIVERY_PAUSES_MS: [u64; 5] = [10, 40, 150, 400, 1400];

impl<'a> Sale<'a> {
    /// Whether the claim's payer signed this payment, for this seller. One for another is left to the usual checks.
    pub(super) async fn is_from_payer_of(&self, Claim { order, .. }: &Claim) -> Result<bool, Refusal> {
        if order.attempt.seal == self.attempt.seal {
            return Ok(true);
        }
        let (settings, signed) = (&self.shop.settings, &self.payment.authorization);
        let pays_us = signed.to == order.pay_to || settings.offers.iter().any(|offer| offer.pay_to == signed.to);
        let asset = claiming::key(self.payment).and_then(|key| settings.assets.find(key.network, key.asset));
        let Some(asset) = asset.filter(|_| pays_us) else { return Ok(false) };
        // Doubt gets no fresh terms, since the first payment may have been made.
        if check::signer(self.payment, asset, self.shop, Code::PaymentInProgress).await? == Signer::Contract {
            let submission = self.submission(asset, signed.to, signed.value.saturating_to(), order.flow);
            let unproven =
                |_| Code::PaymentIdConflict.because("the facilitator does not vouch for this second signature");
            settings.facilitator.verify(submission, &self.shop.host).await.map_err(unproven)?;
        }
        Ok(true)
    }

    pub(super) async fn resume(&self, claim: Claim, responder: &mut Responder) -> Result<Goods<'a>, Refusal> {
        let mut lease = Lease::bid(&self.shop.claims, self.once_at_rest(claim).await?);
        let Claim { order, progress, .. } = lease.claim();
        match (progress.state, progress.delivery, order.flow) {
            (State::Unknown, _, Flow::Last) => self.settle_again(&mut lease).await?,
            (State::Unknown | State::Paid, ..) => return self.run_late(lease, responder).await,
            (State::Settled, Delivery::Done, _) if self.payment.id.is_none() => {
                return Err(Code::Replay.because("this authorization has been used, and its result delivered"));
            }
            (State::Settled, Delivery::Done | Delivery::Waiting, _) => {}
            _ => return Err(lease.claim().refusal()),
        }

        let result = self.stored_result(lease.claim().id).await?;
        if lease.claim().progress.delivery == Delivery::Waiting {
            // With no id this write decides who gets the one delivery. With an id it only informs the report.
            lease.record(Event::Returned).await.or_else(|refusal| self.payment.id.as_ref().map(drop).ok_or(refusal))?;
        }
        Ok(Goods::Paid(Box::new(lease), Response::new(result)))
    }

    /// A call that is settled first has one run, which is not spent on an upstream that would turn it away.
    async fn run_late(&self, mut lease: Lease<'a>, responder: &mut Responder) -> Result<Goods<'a>, Refusal> {
        match (knock::obstacle(self.call).await, lease.claim().progress.state) {
            (None, State::Paid) => lease.record(Event::Returned).await?,
            (None, _) => self.settle_again(&mut lease).await?,
            (Some(Obstacle::Refused(answer)), State::Paid) => {
                return Ok(Goods::Postponed(*answer, lease.claim().settlement()));
            }
            (Some(Obstacle::Down(cause)), State::Paid) => return Err(Code::PaymentInProgress.because(cause)),
            (Some(_), _) => return Err(lease.claim().refusal()),
        }
        self.run_as_paid(lease, responder).await
    }

    async fn once_at_rest(&self, mut claim: Claim) -> Result<Claim, Refusal> {
        for pause in DELIVERY_PAUSES_MS {
            if claim.progress.delivery != Delivery::Underway {
                break;
            }
            tokio::time::sleep(Duration::from_millis(pause)).await;
            claim = self.standing().await?.precedent()?.unwrap_or(claim);
        }
        Ok(claim)
    }

    async fn stored_result(&self, claim: i64) -> Result<Reply, Refusal> {
        let stored = self.shop.claims.read(move |table| table.result(claim)).await?;
        let stored = stored.ok_or_else(|| {
            Code::Replay.because("this authorization has been used, and its result is no longer kept")
        })?;
        let mut reply = Reply::parse(&stored).map_err(StoreError::corrupt)?;
        // The call may have been made in a version of MCP without this member, and retried in one that needs it.
        let stateless = self.call.message().meta(meta::PROTOCOL_VERSION).is_some();
        if let Some(result) = reply.result_mut().filter(|result| stateless && !result.contains("resultType")) {
            result.set("resultType", "complete");
        }
        Ok(reply)
    }
}

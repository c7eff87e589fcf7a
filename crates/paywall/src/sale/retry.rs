//! Answering a request from the claim that an earlier one made, with no second run or charge.

use std::time::Duration;

use bursar_mcp::Responder;
use bursar_store::StoreError;
use bursar_wire::mcp::{Reply, meta};
use http::Response;

use super::{Goods, Sale, claiming};
use crate::check::{self, Signer};
use crate::claim::{Claim, Delivery, Event, Lease, State};
use crate::ping::{PingFailure, ping_upstream};
use crate::refusal::{Code, Refusal};

impl<'a> Sale<'a> {
    /// Whether the claim's payer signed this payment, for this seller. One for another is left to the usual checks.
    pub(super) async fn is_from_payer_of(&self, claim: &Claim) -> Result<bool, Refusal> {
        let order = &claim.order;
        if order.attempt.seal == self.attempt.seal {
            return Ok(true);
        }
        let (settings, signed) = (&self.shop.settings, &self.payment.authorization);
        let pays_us =
            signed.pay_to() == order.pay_to || settings.offers.iter().any(|offer| offer.pay_to == signed.pay_to());
        let asset = claiming::key(self.payment).and_then(|key| settings.assets.find(key.network, key.asset));
        let Some(asset) = asset.filter(|_| pays_us) else { return Ok(false) };
        // Doubt gets no fresh terms, since the first payment may have been made.
        if check::signer(self.payment, asset, self.shop, Code::PaymentInProgress).await? == Signer::Payer {
            return Ok(true);
        }
        // A wallet that has paid is deployed, and answers for itself. Until then a second signature proves nothing.
        match self.shop.evidence(asset.network).wallet_accepts(self.payment, asset).await {
            Some(true) => Ok(true),
            Some(false) if claim.progress.state.is_paid() => {
                Err(Code::PaymentIdConflict.because("the payer's wallet does not accept this second signature"))
            }
            Some(false) => Err(claim.refusal()),
            None => {
                Err(Code::PaymentInProgress.because("the payer's wallet cannot be asked about this second signature"))
            }
        }
    }

    pub(super) async fn resume(&self, claim: Claim, responder: &mut Responder) -> Result<Goods<'a>, Refusal> {
        if !self.attempt.has_proof() {
            return Err(without_proof(&claim));
        }
        let claim = match claim.collected_sale {
            Some(sale) => self.shop.claims.read(move |table| table.by_id(sale)).await?.unwrap_or(claim),
            None => claim,
        };
        // A copy that is only told to wait does not make the sale's buyer present.
        if !matches!(claim.progress.state, State::Claimed | State::Serving) {
            self.attend_again(&claim).await;
        }
        Box::pin(self.finish(Lease::bid(&self.shop.claims, claim), Duration::ZERO, responder)).await
    }

    /// Takes a sale from wherever it stands to its result. If it is in doubt, `/settle` is sent again after `pause`.
    pub(super) async fn finish(
        &self,
        mut lease: Lease<'a>,
        pause: Duration,
        responder: &mut Responder,
    ) -> Result<Goods<'a>, Refusal> {
        self.hold(&mut lease, pause).await;
        let claim = lease.claim();
        match claim.progress.state {
            // This request's first `/settle` succeeded, right after it had pinged the upstream.
            State::Serving if lease.is_held() => self.run_as_paid(lease, responder).await,
            // It is left for the buyer's next request.
            State::Paid | State::Settled if self.buyer.is_gone() => Err(claim.refusal()),
            State::Paid => {
                self.require_evidence(claim).await?;
                if let Some(postponed) = self.postponement(claim).await? {
                    return Ok(postponed);
                }
                lease.record(Event::Returned).await?;
                self.run_as_paid(lease, responder).await
            }
            State::Settled => {
                self.require_evidence(claim).await?;
                let result = self.stored_result(claim.id).await?;
                if claim.progress.delivery != Delivery::Done {
                    // The buyer is owed the result even if this cannot be recorded.
                    let _ = lease.record(Event::Returned).await;
                }
                Ok(Goods::Paid(Box::new(lease), Response::new(result)))
            }
            _ => Err(claim.refusal()),
        }
    }

    /// A call that is settled first has one run, which is not spent on an upstream that would turn it away.
    pub(super) async fn postponement(&self, paid: &Claim) -> Result<Option<Goods<'a>>, Refusal> {
        match ping_upstream(self.call).await {
            None => Ok(None),
            Some(PingFailure::Refused(answer)) => Ok(Some(Goods::Postponed(*answer, paid.settlement()))),
            Some(PingFailure::Down(cause)) => Err(Code::PaymentInProgress.because(cause)),
        }
    }

    /// For a settled sale that this request holds. If the result cannot be read, it goes back to waiting.
    pub(super) async fn stored_goods(&self, mut lease: Lease<'a>) -> Result<Goods<'a>, Refusal> {
        match self.stored_result(lease.claim().id).await {
            Ok(result) => Ok(Goods::Paid(Box::new(lease), Response::new(result))),
            Err(refusal) => lease.record(Event::Abandoned).await.and(Err(refusal)),
        }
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

/// Anyone who has seen the payment on chain could send this request, so it learns where the sale stands and no more.
fn without_proof(claim: &Claim) -> Refusal {
    match claim.progress.state {
        State::Paid | State::Settled | State::Collected => {
            let is_collectable = claim.is_waiting() && claim.progress.due_ms.is_some();
            let cause = "this authorization has been used, and it came with neither an id nor the secret of its terms";
            Refusal { is_collectable, ..Code::Replay.because(cause) }
        }
        _ => claim.refusal(),
    }
}

//! Answering a request from the claim that an earlier one made, with no second run or charge.

use std::time::Duration;

use bursar_host::memory::{self, AnswerBuffer};
use bursar_mcp::Responder;
use bursar_store::StoreError;
use bursar_wire::mcp::{Reply, meta};
use http::Response;

use super::{Deliverable, Sale};
use crate::api::ApiAnswer;
use crate::call::{Call, message_of};
use crate::check::{self, Checked, Signer};
use crate::claim::{Claim, Delivery, Event, Lease, State};
use crate::ping::{PingFailure, ping_upstream};
use crate::refusal::{Code, Refusal};
use crate::run::Answer;

/// A claim whose payer is known to have signed this request's payment.
pub struct PayersClaim(Claim);

impl PayersClaim {
    pub fn as_claim(&self) -> &Claim {
        &self.0
    }
}

impl<'a> Sale<'a> {
    /// A payment that was signed again under the same id must prove its signature before it is told anything.
    pub(super) async fn authenticate(&self, claim: Claim) -> Result<PayersClaim, Refusal> {
        if self.payment.made(&claim) {
            return Ok(PayersClaim(claim));
        }
        let asset = self.payment.asset(&self.seller.settings);
        let asset = asset.ok_or_else(|| Code::WrongAsset.because("that asset is not accepted"))?;
        // If the chain does not answer, the buyer gets no fresh terms, since the first payment may have been made.
        // A wallet that has paid is deployed, and answers for itself. Until then a second signature proves nothing.
        match check::signer(self.payment, asset, self.seller, &self.attempt, Code::PaymentInProgress).await? {
            Signer::Payer => Ok(PayersClaim(claim)),
            Signer::Unproven { was_rejected: true } if claim.progress.state.is_paid() => {
                Err(Code::PaymentIdConflict.because("the payer's wallet does not accept this second signature"))
            }
            Signer::Unproven { was_rejected: true } => Err(claim.refusal()),
            Signer::Unproven { was_rejected: false } => {
                Err(Code::PaymentInProgress.because("the payer's wallet cannot be asked about this second signature"))
            }
        }
    }

    /// The same, for a payment whose signature has just been checked.
    pub(super) async fn authenticate_checked(
        &self,
        claim: Claim,
        checked: &Checked<'_>,
    ) -> Result<PayersClaim, Refusal> {
        if checked.is_proven() { Ok(PayersClaim(claim)) } else { self.authenticate(claim).await }
    }

    pub(super) async fn resume(
        &self,
        PayersClaim(claim): PayersClaim,
        responder: &mut Responder,
    ) -> Result<Deliverable<'a>, Refusal> {
        if !self.payment.fingerprint.has_proof() {
            return Err(without_proof(&claim));
        }
        let claim = match claim.collected_sale {
            Some(sale) => self.seller.claims.read(move |tables| tables.by_id(sale)).await?.unwrap_or(claim),
            None => claim,
        };
        // A copy that is only told to wait does not make the sale's buyer present.
        if claim.may_have_result() && claim.progress.state != State::Serving {
            self.mark_present_again(&claim).await;
        }
        Box::pin(self.finish(Lease::unheld(&self.seller.claims, claim), Duration::ZERO, responder)).await
    }

    /// Takes a sale from wherever it stands to its result. If it is in doubt, `/settle` is sent again after `pause`.
    pub(super) async fn finish(
        &self,
        mut lease: Lease<'a>,
        pause: Duration,
        responder: &mut Responder,
    ) -> Result<Deliverable<'a>, Refusal> {
        self.hold(&mut lease, pause).await;
        let claim = lease.claim();
        match claim.progress.state {
            // This request's first `/settle` succeeded, right after it had pinged the upstream.
            State::Serving if lease.is_held() => self.run_as_paid(lease, responder).await,
            // It is left for the buyer's next request.
            State::Paid | State::Settled if self.buyer.is_gone() => Err(claim.refusal()),
            State::Paid => {
                self.require_evidence(claim).await?;
                if let Some(postponed) = self.ping_before_run(claim).await? {
                    return Ok(postponed);
                }
                if !self.take_waiting(&mut lease, None).await? {
                    return Err(lease.claim().refusal());
                }
                self.run_as_paid(lease, responder).await
            }
            State::Settled => {
                self.require_evidence(claim).await?;
                let result = self.stored_result(claim.id).await?;
                if claim.progress.delivery != Delivery::Done {
                    // The buyer is owed the result even if this cannot be recorded.
                    let _ = lease.record(Event::Returned).await;
                }
                Ok(Deliverable::Paid(Box::new(lease), result))
            }
            _ => Err(claim.refusal()),
        }
    }

    /// A call that is settled first runs only once, so it is put off if a ping shows that the upstream would refuse it.
    pub(super) async fn ping_before_run(&self, paid: &Claim) -> Result<Option<Deliverable<'a>>, Refusal> {
        match ping_upstream(self.request).await {
            None => Ok(None),
            Some(PingFailure::Refused(answer)) => Ok(Some(Deliverable::Postponed(answer, paid.settlement()))),
            Some(PingFailure::Down(cause)) => Err(Code::PaymentInProgress.because(cause)),
        }
    }

    /// For a settled sale that this request holds. If the result cannot be read, it goes back to waiting.
    pub(super) async fn stored_deliverable(&self, mut lease: Lease<'a>) -> Result<Deliverable<'a>, Refusal> {
        match self.stored_result(lease.claim().id).await {
            Ok(result) => Ok(Deliverable::Paid(Box::new(lease), result)),
            Err(refusal) => lease.record(Event::Abandoned).await.and(Err(refusal)),
        }
    }

    async fn stored_result(&self, claim: i64) -> Result<Answer, Refusal> {
        memory::expect_paid_answer();
        let mut buffer = AnswerBuffer::until_request_ends();
        let stored = loop {
            let stored = self.seller.claims.read(move |tables| tables.result(claim)).await?;
            let length = stored.as_ref().map_or(0, |stored| stored.len());
            if buffer.try_grow_to(length) {
                break stored;
            }
            // It waits for room in the store, and not in memory.
            drop(stored);
            buffer.grow_to(length).await;
        };
        memory::take_turns_if_large(stored.as_ref().map_or(0, |stored| stored.len())).await;
        let stored = stored.ok_or_else(|| {
            Code::Replay.because("this authorization has been used, and its result is no longer kept")
        })?;
        if let Call::Api(_) = self.request.call {
            let answer =
                ApiAnswer::from_bytes(&stored).ok_or_else(|| StoreError::corrupt("a stored answer cannot be read"));
            return Ok(Answer::Api(answer?.into()));
        }
        let mut reply = Reply::parse(&stored).map_err(StoreError::corrupt)?;
        // The call may have been made in a version of MCP without this member, and retried in one that needs it.
        let stateless = message_of(&self.request.admitted).meta(meta::PROTOCOL_VERSION).is_some();
        if let Some(result) = reply.result_mut().filter(|result| stateless && !result.contains("resultType")) {
            result.set("resultType", "complete");
        }
        Ok(Answer::Mcp(Response::new(reply).into()))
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

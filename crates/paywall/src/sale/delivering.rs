//! Sending the answer, and recording whether a paid result reached its buyer.

use bursar_host::memory::AnswerBuffer;
use bursar_mcp::Responder;
use bursar_wire::mcp::meta;
use bytes::Bytes;
use http::Response;

use super::{Deliverable, Sale};
use crate::api::{PART_BYTES, Parts};
use crate::claim::{Claim, Delivery, Event, Lease, State};
use crate::names::ROLE;
use crate::refusal::Refusal;
use crate::run::Answer;

impl<'a> Sale<'a> {
    pub(super) async fn answer(&self, outcome: Result<Deliverable<'a>, Refusal>, responder: Responder) {
        let request = self.request;
        self.count_outcome(&outcome);
        let response = match outcome {
            Ok(Deliverable::Paid(lease, result)) => return self.deliver(*lease, result, responder).await,
            Ok(Deliverable::Unpaid(answer)) => {
                tracing::info!(role = ROLE, tool = request.tool(), outcome = answer.outcome(), "not charged");
                request.deliver(answer, None)
            }
            Ok(Deliverable::Postponed(answer, settlement)) => {
                tracing::info!(role = ROLE, tool = request.tool(), "paid for, and not yet run");
                request.deliver(answer, Some(&settlement))
            }
            Err(refusal) => request.refuse(&refusal, responder.is_streaming()).await,
        };
        self.mark_absent().await;
        // Only a broken connection can tell a buyer that the body which has begun is not whole.
        if !responder.has_begun_body() {
            responder.finish(response).await;
        }
    }

    /// Says whether the connection took all of it.
    async fn send(&self, mut result: Answer, claim: &Claim, mut responder: Responder) -> bool {
        let mut parts = Parts::default();
        match &mut result {
            Answer::Mcp(reply) => {
                if let Some((note, result)) = self.collected_note(claim).zip(reply.body_mut().result_mut()) {
                    result.edit_meta(|meta| meta.set(meta::COLLECTED, &note));
                }
            }
            Answer::Api(answer) => {
                answer.head.headers_mut().extend(self.collected_header(claim));
                parts = answer.parts;
            }
        }
        let mut response = self.request.deliver(result, Some(&claim.settlement()));
        if responder.has_begun_body() {
            // The buyer has had it as it arrived.
            response = Response::default();
        } else if parts.count > 0 {
            let Some(last) = Box::pin(self.send_parts(response.map(drop), parts, claim.id, &mut responder)).await
            else {
                return false;
            };
            response = Response::new(last);
        }
        responder.finish(response).await == bursar_mcp::Delivery::Completed
    }

    /// Sends the head and all but the last part, which it returns. `None` if the buyer has gone, or the store fails.
    async fn send_parts(
        &self,
        head: Response<()>,
        parts: Parts,
        sale: i64,
        responder: &mut Responder,
    ) -> Option<Bytes> {
        let mut buffer = AnswerBuffer::until_request_ends();
        buffer.grow_to(PART_BYTES).await;
        let read = async |position| {
            let part = self.seller.claims.read(move |tables| tables.part(sale, position)).await;
            part.inspect_err(|error| tracing::error!(role = ROLE, sale, %error, "cannot read a part of an answer"))
                .ok()?
        };
        responder.begin_body(head, Some(parts.total_bytes));
        for position in 0..parts.count - 1 {
            responder.send_piece(read(position).await?).await.then_some(())?;
        }
        responder.wait_for_room().await;
        read(parts.count - 1).await
    }

    async fn deliver(&self, mut lease: Lease<'a>, result: Answer, responder: Responder) {
        let claim = lease.claim();
        let state = claim.progress.state;
        assert!(matches!(state, State::Settled | State::Serving), "a result leaves only once it is paid for");
        let unstored = (state == State::Serving).then(|| result.to_bytes());
        // Read first, since a client often ends its session as soon as it has its result.
        let has_session_ended = self.request.session_end.token().is_cancelled();
        let taken = lease.during(self.send(result, claim, responder)).await;
        // A client ignores the answer to a request that it has cancelled, or whose session it has ended.
        let completed = taken && !has_session_ended && !self.request.cancellation.token().is_cancelled();
        if !completed {
            self.mark_absent().await;
        }
        let (sale, order) = (claim.id, &claim.order);
        let (payer, amount_units) = (order.obligation.payer, claim.progress.charge_units);
        let transaction = claim.progress.transaction.map(tracing::field::display);
        tracing::info!(role = ROLE, sale, tool = order.tool, %payer, %amount_units, transaction, completed, "delivered");
        if let Some(result) = unstored {
            let ended = Box::pin(lease.end_unstored(result, completed)).await;
            let cause = ended.as_ref().err().map(|refusal| refusal.cause.as_str());
            tracing::warn!(role = ROLE, sale, completed, cause, "a paid result was sent before it could be stored");
        }
        let event = match (completed, lease.claim().progress.delivery) {
            (true, Delivery::Underway) => Event::Delivered,
            (false, _) if lease.is_held() && lease.claim().progress.state == State::Settled => Event::Abandoned,
            _ => return,
        };
        // If this is lost the lease lapses, and the result goes back to waiting.
        let _ = lease.record(event).await;
    }
}

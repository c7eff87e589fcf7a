//! Sending a cleared payment, and sending the very same bytes again where that cannot run the tool twice.

use std::time::Duration;

use axum::body::Body;
use bursar_host::body::ReadError;
use bursar_host::{Backoff, SendError, decode_paid, memory};
use bursar_mcp::{AnswerError, Quoter, Unusable};
use bursar_receipt::{Code, Outcome, Refusal};
use bursar_wire::x402::Binding;
use http::Response;
use tokio::time::{Instant, sleep};

use super::authorize::Permitted;
use super::classify::{FailureKind, SendFailure, classify_http_error, classify_reply, reported_settlement};
use super::deliver::PaidAnswer;
use super::failure::AttemptFailure;
use super::witness::read_tool_answer;
use crate::ROLE;
use crate::agent_connection::AgentConnection;
use crate::buyer::Buyer;
use crate::call::AgentCall;
use crate::enforcement::Cleared;
use crate::http_api::{Download, rewrite_links};
use crate::memory::PaidResult;
use crate::refusal::unavailable;
use crate::vendor_error::{no_answer, no_response, not_reached};

const BACKOFF: Backoff = Backoff::new(Duration::from_millis(100), Duration::from_secs(5));
/// How many tries a vendor that seems to be down gets. One that says "pending" is asked until the deadline.
const MAX_UNANSWERED: u32 = 4;
/// An answer that declares at most this length is buffered before it is passed on, so that the request can be sent
/// again if the answer breaks off.
const SMALL_BYTES: usize = 256 << 10;
const PAST_THE_DEADLINE: &str =
    "The vendor had not answered by the call's deadline, which the payment's validity and `payments.grace` set";

impl Buyer {
    pub(super) async fn send(
        &self,
        cleared: &Cleared,
        call: &AgentCall,
        permitted: &Permitted,
        connection: &mut AgentConnection,
    ) -> Result<PaidAnswer, AttemptFailure> {
        let (mut outcome, mut transaction, mut unanswered, mut backoff) = (Outcome::NeverSent, None, 0, BACKOFF);
        loop {
            if let Ok(Some(freeze)) = self.freeze_of_vendor(&call.target).await {
                return Err(AttemptFailure { outcome, refusal: freeze.refusal(), transaction, is_refused: false });
            }
            let answer =
                memory::timeout_at(permitted.deadline, self.send_once(cleared, call, permitted, connection)).await;
            let failure = match answer {
                Some(Ok(paid_answer)) => return Ok(self.count_payment(paid_answer, permitted)),
                Some(Err(failure)) => failure,
                None => FailureKind::Lost.because(PAST_THE_DEADLINE),
            };
            transaction = failure.transaction.or(transaction);
            (outcome, unanswered) = match failure.kind {
                FailureKind::NotSent => (outcome, unanswered + 1),
                FailureKind::Pending => (Outcome::Pending, 0),
                FailureKind::Lost => (Outcome::Unknown, unanswered + 1),
                FailureKind::Final => (Outcome::Unknown, MAX_UNANSWERED),
            };
            let is_safe = outcome.is_safe_to_send() || permitted.vendor_recognises_retries();
            let wait = self.jittered(backoff.pause()).max(failure.retry_after);
            if !is_safe || unanswered >= MAX_UNANSWERED || Instant::now() + wait >= permitted.deadline {
                let refusal = match outcome {
                    Outcome::NeverSent => unavailable(&failure.reason),
                    _ => Refusal::new(Code::OutcomeUnknown, failure.reason),
                };
                return Err(AttemptFailure {
                    outcome,
                    refusal,
                    transaction,
                    is_refused: failure.kind == FailureKind::Final,
                });
            }
            self.host.metrics.event(ROLE, "payment_resent");
            sleep(wait).await;
        }
    }

    /// The only place where a payment leaves.
    async fn send_once(
        &self,
        cleared: &Cleared,
        call: &AgentCall,
        permitted: &Permitted,
        connection: &mut AgentConnection,
    ) -> Result<PaidAnswer, SendFailure> {
        let (upstream, host) = (&call.target.upstream, &self.host);
        let (started, idle) = (Instant::now(), self.limits.upstream_idle());
        memory::expect_paid_answer_from(&call.target.name);
        let sent = upstream.send(cleared.request().clone(), idle, host).await;
        let mut response = sent.map(decode_paid).map_err(|error| {
            tracing::warn!(role = ROLE, target = call.target.name, %error, "a paid request got no answer");
            match error {
                SendError::NotSent(_) => FailureKind::NotSent.because(not_reached(upstream, host)),
                SendError::MaybeSent(_) => FailureKind::Lost.because(no_answer(started, idle)),
            }
        })?;
        let quoter = Quoter::of(&response).hiding(permitted.permit.payment_id.expose());
        if call.api_request().is_some() {
            return self.receive_http(rewrite_links(response, &call.target, host), call, &quoter).await;
        }
        response.extensions_mut().insert(quoter);
        // A server's error is classified by its status, whatever its body.
        if let Some(unusable) = Unusable::of(&response).filter(|_| !response.status().is_server_error()) {
            let transaction = reported_settlement(response.headers(), None).transaction;
            return Err(SendFailure { transaction, ..FailureKind::Final.because(format!("The vendor {unusable}")) });
        }
        let answer =
            read_tool_answer(response, call, &self.limits, host, Some(connection)).await.map_err(read_failure)?;
        let advice = call.note_paid_answer(&answer, &self.memory);
        classify_reply(&answer).map(PaidAnswer::Buffered).map_err(|mut failure| {
            failure.reason.extend(advice.map(|advice| format!(". {advice}")));
            failure
        })
    }

    async fn receive_http(
        &self,
        response: Response<Body>,
        call: &AgentCall,
        quoter: &Quoter,
    ) -> Result<PaidAnswer, SendFailure> {
        let (status, headers, limit) = (response.status(), response.headers().clone(), self.limits.held_result());
        let (is_error, reported) = (status.as_u16() >= 400, reported_settlement(&headers, None));
        let mut download = Download::new(response, call.target.header_filter, self.limits.upstream_idle());
        if !is_error && !download.is_within(SMALL_BYTES.min(limit)) {
            download.copy_up_to(limit.min(self.payments.kept_results_bytes));
            download.set_copy_spare(true);
            return Ok(PaidAnswer::Streaming(Box::new(download), reported));
        }
        download.copy_up_to(limit);
        download.read_rest().await;
        let response = download.take_copy().await;
        let response = response
            .ok_or_else(|| read_failure(download.read_error().cloned().unwrap_or(ReadError::TooLarge(limit)).into()))?;
        if is_error {
            classify_http_error(status, &headers, response.body(), quoter)?;
        }
        Ok(PaidAnswer::Buffered(PaidResult::of_http(response, reported)))
    }

    fn count_payment(&self, paid_answer: PaidAnswer, permitted: &Permitted) -> PaidAnswer {
        if paid_answer.is_complete() && permitted.earlier_outcome() < Outcome::Unread {
            self.host.metrics.paid(ROLE, if permitted.binding == Binding::Http { "http" } else { "mcp" });
        }
        paid_answer
    }

    /// Between half of `pause` and all of it, so that purchases that failed together do not retry together.
    fn jittered(&self, pause: Duration) -> Duration {
        let [share] = self.host.entropy.bytes();
        pause / 2 + pause * u32::from(share) / 512
    }
}

fn read_failure(error: AnswerError) -> SendFailure {
    let would_recur = matches!(error, AnswerError::Read(ReadError::TooLarge(_)) | AnswerError::Malformed);
    if would_recur { FailureKind::Final } else { FailureKind::Lost }.because(no_response(&error))
}

//! Sending a cleared payment, and sending the very same bytes again where that cannot run the tool twice.

use std::time::Duration;

use axum::body::Body;
use bursar_host::body::ReadError;
use bursar_host::{Backoff, SendError};
use bursar_mcp::AnswerError;
use bursar_receipt::{Code, Outcome, Refusal};
use http::Response;
use tokio::time::{Instant, sleep, timeout_at};

use super::Buyer;
use super::authorize::Permitted;
use super::conclude::Failure;
use super::deliver::Obtained;
use super::hearing::{Kind, Setback, claimed_in, hear_error, hear_reply};
use super::witness::{listen, no_answer, no_response, not_reached};
use crate::ROLE;
use crate::call::Call;
use crate::enforcement::Cleared;
use crate::line::Line;
use crate::memory::Bought;
use crate::plain::Download;
use crate::refusal::unavailable;

const BACKOFF: Backoff = Backoff::new(Duration::from_millis(100), Duration::from_secs(5));
/// A vendor that says "pending" is asked until the deadline. One that seems to be down is not worth that wait.
const MAX_UNANSWERED: u32 = 4;
/// An answer known to be this small is read whole before any of it is passed on, so that a break can still be mended.
const SMALL_BYTES: usize = 256 << 10;
const PAST_THE_DEADLINE: &str =
    "The vendor had not answered by the call's deadline, which the payment's validity and `payments.grace` set";

impl Buyer {
    pub(super) async fn send(
        &self,
        cleared: &Cleared,
        call: &Call,
        permitted: &Permitted,
        line: &mut Line,
    ) -> Result<Obtained, Failure> {
        let (mut outcome, mut transaction, mut unanswered, mut backoff) = (Outcome::NeverSent, None, 0, BACKOFF);
        loop {
            if let Ok(Some(freeze)) = self.freeze_of_vendor(&call.target).await {
                return Err(Failure { outcome, refusal: freeze.refusal(), transaction, is_refused: false });
            }
            let answer = timeout_at(permitted.deadline, self.send_once(cleared, call, line)).await;
            let setback = match answer {
                Ok(Ok(obtained)) => return Ok(self.counted(obtained, permitted)),
                Ok(Err(setback)) => setback,
                Err(_) => Kind::Lost.because(PAST_THE_DEADLINE),
            };
            transaction = setback.transaction.or(transaction);
            (outcome, unanswered) = match setback.kind {
                Kind::NotSent => (outcome, unanswered + 1),
                Kind::Pending => (Outcome::Pending, 0),
                Kind::Lost => (Outcome::Unknown, unanswered + 1),
                Kind::Final => (Outcome::Unknown, MAX_UNANSWERED),
            };
            let is_safe = outcome.is_safe_to_send() || permitted.vendor_recognises_retries();
            let wait = self.jittered(backoff.pause()).max(setback.retry_after);
            if !is_safe || unanswered >= MAX_UNANSWERED || Instant::now() + wait >= permitted.deadline {
                let refusal = match outcome {
                    Outcome::NeverSent => unavailable(&setback.reason),
                    _ => Refusal::new(Code::OutcomeUnknown, setback.reason),
                };
                return Err(Failure { outcome, refusal, transaction, is_refused: setback.kind == Kind::Final });
            }
            self.host.metrics.event(ROLE, "payment_resent");
            sleep(wait).await;
        }
    }

    /// The only place where a payment leaves.
    async fn send_once(&self, cleared: &Cleared, call: &Call, line: &mut Line) -> Result<Obtained, Setback> {
        let (upstream, host) = (&call.target.upstream, &self.host);
        let (started, idle) = (Instant::now(), self.limits.upstream_idle());
        let sent = upstream.send(cleared.request().clone(), idle, host).await;
        let response = sent.map_err(|error| {
            tracing::warn!(role = ROLE, target = call.target.name, %error, "a paid request got no answer");
            match error {
                SendError::NotSent(_) => Kind::NotSent.because(not_reached(upstream, host)),
                SendError::MaybeSent(_) => Kind::Lost.because(no_answer(started, idle)),
            }
        })?;
        if call.errand().is_some() {
            return self.receive_page(response, call).await;
        }
        hear_reply(&listen(response, call, &self.limits, host, Some(line)).await.map_err(unread)?).map(Obtained::Held)
    }

    async fn receive_page(&self, response: Response<Body>, call: &Call) -> Result<Obtained, Setback> {
        let (status, headers, limit) = (response.status(), response.headers().clone(), self.limits.held_result());
        let (is_error, claimed) = (status.as_u16() >= 400, claimed_in(&headers, None));
        let mut download = Download::new(response, call.target.header_filter, self.limits.upstream_idle());
        if !is_error && !download.is_within(SMALL_BYTES.min(limit)) {
            download.copy_up_to(limit.min(self.payments.kept_bytes));
            return Ok(Obtained::Flowing(Box::new(download), claimed));
        }
        download.copy_up_to(limit);
        let page = download.whole().await;
        let page =
            page.ok_or_else(|| unread(download.fault().cloned().unwrap_or(ReadError::TooLarge(limit)).into()))?;
        if is_error {
            hear_error(status, &headers, page.body())?;
        }
        Ok(Obtained::Held(Bought::of_page(page, claimed)))
    }

    fn counted(&self, obtained: Obtained, permitted: &Permitted) -> Obtained {
        if obtained.is_complete() && permitted.history() < Outcome::Unread {
            self.host.metrics.paid(ROLE, if permitted.binding == crate::Binding::Http { "http" } else { "mcp" });
        }
        obtained
    }

    /// Between half of `pause` and all of it, so that purchases that failed together do not return together.
    fn jittered(&self, pause: Duration) -> Duration {
        let [share] = self.host.entropy.bytes();
        pause / 2 + pause * u32::from(share) / 512
    }
}

fn unread(error: AnswerError) -> Setback {
    let would_recur = matches!(error, AnswerError::Read(ReadError::TooLarge(_)) | AnswerError::Malformed);
    if would_recur { Kind::Final } else { Kind::Lost }.because(no_response(&error))
}

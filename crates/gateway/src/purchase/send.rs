//! Sending a cleared payment, and sending the very same bytes again where that cannot run the tool twice.

use std::time::Duration;

use bursar_edge::{Answer, AnswerError, SendError, body::ReadError};
use bursar_receipt::{Code, Outcome, Refusal};
use bursar_wire::mcp::Ending;
use tokio::time::{Instant, sleep, timeout_at};

use super::authorize::Permitted;
use super::conclude::Failure;
use super::hearing::{Kind, Setback, hear};
use super::witness::no_response;
use super::{Binding, Buyer};
use crate::ROLE;
use crate::call::Call;
use crate::enforcement::Cleared;
use crate::line::Line;
use crate::memory::Bought;
use crate::refusal::unavailable;

const FIRST_PAUSE: Duration = Duration::from_millis(100);
const LONGEST_PAUSE: Duration = Duration::from_secs(5);
/// A vendor that says "pending" is asked until the deadline. One that seems to be down is not worth that wait.
const MAX_UNANSWERED: u32 = 4;

impl Buyer {
    pub(super) async fn send(
        &self,
        cleared: &Cleared,
        call: &Call,
        permitted: &Permitted,
        line: &mut Line,
    ) -> Result<Bought, Failure> {
        let (mut outcome, mut transaction, mut unanswered, mut pause) = (Outcome::NeverSent, None, 0, FIRST_PAUSE);
        loop {
            let answer = timeout_at(permitted.deadline, self.send_once(cleared, call, line)).await;
            let setback = match answer {
                Ok(Ok(bought)) => return Ok(self.counted(bought, permitted)),
                Ok(Err(setback)) => setback,
                Err(_) => Kind::Final.because("The vendor had not answered by the call's deadline"),
            };
            transaction = setback.transaction.or(transaction);
            (outcome, unanswered) = match setback.kind {
                Kind::NotSent => (outcome, unanswered + 1),
                Kind::Pending => (Outcome::Pending, 0),
                Kind::Lost => (Outcome::Unknown, unanswered + 1),
                Kind::Final => (Outcome::Unknown, MAX_UNANSWERED),
            };
            let is_safe = outcome.is_safe_to_send() || permitted.vendor_recognises_retries();
            let wait = self.jittered(pause).max(setback.retry_after);
            if !is_safe || unanswered >= MAX_UNANSWERED || Instant::now() + wait >= permitted.deadline {
                let refusal = match outcome {
                    Outcome::NeverSent => unavailable(&setback.reason),
                    _ => Refusal::new(Code::OutcomeUnknown, setback.reason),
                };
                return Err(Failure { outcome, refusal, transaction });
            }
            self.host.metrics.event(ROLE, "payment_resent");
            sleep(wait).await;
            pause = LONGEST_PAUSE.min(pause * 2);
        }
    }

    /// The only place where a payment leaves.
    async fn send_once(&self, cleared: &Cleared, call: &Call, line: &mut Line) -> Result<Bought, Setback> {
        let limits = self.entry.limits();
        let sent = call.target.upstream.send(cleared.request().clone(), limits.upstream_idle(), &self.host).await;
        let response = sent.map_err(|error| {
            tracing::warn!(role = ROLE, target = call.target.name, %error, "a paid request got no answer");
            match error {
                SendError::NotSent(_) => Kind::NotSent.because("The vendor cannot be reached"),
                SendError::MaybeSent(_) => Kind::Lost.because("The connection to the vendor failed before it answered"),
            }
        })?;
        let mut answer = Answer::new(response, limits);
        let headers = std::mem::take(&mut answer.headers);
        match answer.response(|message| line.interim(message, &headers)).await {
            Ok(body) => hear(answer.status, &headers, &body),
            Err(error @ (AnswerError::Read(ReadError::TooLarge(_)) | AnswerError::Malformed)) => {
                Err(Kind::Final.because(no_response(&error)))
            }
            Err(error) => Err(Kind::Lost.because(no_response(&error))),
        }
    }

    fn counted(&self, bought: Bought, permitted: &Permitted) -> Bought {
        if bought.reply.ending() == Ending::Complete && permitted.history() != Outcome::Delivered {
            self.host.metrics.paid(ROLE, if permitted.binding == Binding::Http { "http" } else { "mcp" });
        }
        bought
    }

    /// Between half of `pause` and all of it, so that purchases that failed together do not return together.
    fn jittered(&self, pause: Duration) -> Duration {
        let [share] = self.host.entropy.bytes();
        pause / 2 + pause * u32::from(share) / 512
    }
}

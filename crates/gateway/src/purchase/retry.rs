//! Finding the purchase that a retry belongs to, when no fresh terms lead to it.
//!
//! A vendor may be down by then, or decline what it has just sold. Neither may hide a result that was paid for, nor
//! tell the agent that its call failed.

use std::time::Duration;

use bursar_identity::Identity;
use bursar_receipt::{Code, Outcome, Refusal};
use tokio::time::timeout;

use super::authorize::{AttemptGuard, Permitted};
use crate::agent_connection::AgentConnection;
use crate::buyer::Buyer;
use crate::call::AgentCall;
use crate::enforcement::Agent;
use crate::refusal::unavailable;

/// Longer than the authority waits for another gateway's heartbeat, and shorter than stock clients wait for an answer.
const LOOKUP_TIMEOUT: Duration = Duration::from_secs(3);

impl Buyer {
    /// Step 3 with the remembered offer in place of fresh terms. `None` if the call is not known to be a retry.
    pub(super) async fn authorize_retry(
        &self,
        call: &AgentCall,
        agent: Agent<'_>,
        failure: Option<&Refusal>,
        connection: &mut AgentConnection,
    ) -> Option<Result<(AttemptGuard<'_>, Permitted), Refusal>> {
        let Some(joinable) = self.joinable_offer(call, agent.identity) else {
            // With no offer there is no result to be had, and `RATE_LIMITED` does not say that nothing was paid.
            let is_limited = failure.is_some_and(|it| it.code == Code::RateLimited);
            return (!is_limited && self.may_have_paid_elsewhere(call, agent.identity).await)
                .then(|| Err(paid_elsewhere(call)));
        };
        let recalled = self.recall(&[call], agent.identity, true).await.transpose()?;
        let joined = async {
            let chosen = recalled.and_then(|_| self.choose_again(call, agent, &joinable))?;
            let (guard, mut permitted) = self.authorize(call, agent, &chosen, None, None, connection).await?;
            // The purchase may have ended since it was recalled, and old terms must not be paid as a new one.
            if failure.is_some() || permitted.earlier_outcome() == Outcome::NeverSent {
                let outage = failure.filter(|it| it.code != Code::UnsupportedTerms).cloned();
                permitted
                    .forbid_sending(outage.unwrap_or_else(|| unavailable("The vendor states no usable terms now")));
            }
            Ok((guard, permitted))
        };
        Some(joined.await)
    }

    /// Most calls that get here are free, so they keep their own error if the authority is down or slow.
    async fn may_have_paid_elsewhere(&self, call: &AgentCall, identity: &Identity) -> bool {
        call.target.is_paid_for()
            && matches!(timeout(LOOKUP_TIMEOUT, self.recall(&[call], identity, true)).await, Ok(Ok(Some(_))))
    }
}

/// For a retry at an instance that did not send the payment, and so has no offer to join it with.
fn paid_elsewhere(call: &AgentCall) -> Refusal {
    let advice = match call.idempotency_key() {
        Some(_) => "Repeating the call with the same idempotency key cannot pay twice.",
        None => "Repeating the call unchanged soon returns the result if it can be had. Later it may pay again.",
    };
    let name = &call.target.name;
    let history = format!("An earlier try at this call may have paid `{name}`, which gives no result or terms now.");
    Refusal::new(Code::OutcomeUnknown, format!("{history} Money may have moved. {advice}"))
}

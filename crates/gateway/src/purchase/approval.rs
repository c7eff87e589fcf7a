//! Between two rounds of steps 1 to 3: a call that the authority has put to a person waits for the answer.
//!
//! Nothing is carried over the wait. An approved call is screened, witnessed and authorized again, so stale terms are
//! never paid, and a price that has changed needs an approval of its own.

use std::sync::atomic::Ordering;
use std::time::Duration;

use bursar_mcp::client::random_id;
use bursar_receipt::{ApprovalId, ApprovalState, Code, Refusal};

use crate::agent_connection::AgentConnection;
use crate::approval_tool;
use crate::approval_wait::Wait;
use crate::buyer::Buyer;
use crate::call::AgentCall;
use crate::state::GatewayState;
use crate::wait::{preferred_wait, progress_token, within_timeout};

/// A call for which nothing was reserved, and whose agent has yet to be told.
pub struct Refused<'a> {
    pub call: &'a AgentCall,
    pub refusal: Refusal,
    pub connection: AgentConnection,
}

impl GatewayState {
    /// Tells the agent of the refusal, unless it asks for an approval that a person then gives in time. In that case it
    /// gives the connection back, and the call is to start again. So it does if the terms grew stale while the call
    /// waited its turn. `calls` are all that were made from the request.
    pub async fn refuse_or_wait(&self, refused: Refused<'_>, calls: &[&AgentCall]) -> Option<AgentConnection> {
        let Refused { call, mut refusal, mut connection } = refused;
        if refusal.is_not_its_turn() && self.is_replaced.load(Ordering::Relaxed) {
            // The access rules and the target that admitted it may be gone.
            let message = "The gateway was reconfigured while this call waited for its vendor. This try paid nothing; repeat it now.";
            refusal = Refusal::new(Code::Unavailable, message);
        } else if refusal.is_not_its_turn() {
            calls.iter().for_each(|call| call.start_again(random_id(&self.host).into()));
            connection.note_waiting();
            return Some(connection);
        }
        let approval = refusal.approval_id.as_deref().and_then(|id| id.parse::<ApprovalId>().ok());
        let approval = approval.filter(|_| refusal.code == Code::ApprovalRequired && connection.is_agents());
        if let (Some(approval), Some(buyer), Some(identity)) = (approval, &self.buyer, &call.admitted.caller) {
            calls.iter().for_each(|call| call.begin_waiting(approval, random_id(&self.host).into()));
            let length = buyer.time_to_wait(call, approval);
            let wait = Wait { request: &call.admitted, identity, target: Some(&call.target), approval, length };
            let about = |refusal| Refusal { approval_id: Some(approval.to_string()), ..refusal };
            refusal = match Box::pin(buyer.wait_for_person(wait, &mut connection)).await {
                // The access rules and the target that admitted it may be gone.
                Ok(ApprovalState::Approved | ApprovalState::Used) if self.is_replaced.load(Ordering::Relaxed) => {
                    about(Refusal::new(
                        Code::ApprovalRequired,
                        format!(
                            "{approval} is approved, but the gateway was reconfigured while this call waited. Repeat it now."
                        ),
                    ))
                }
                Ok(ApprovalState::Approved | ApprovalState::Used) => return Some(connection),
                Ok(ApprovalState::Pending) => {
                    Refusal { message: refusal.message + &self.advice(call, approval), ..refusal }
                }
                Ok(ApprovalState::Denied) => Refusal::denied_by_person(approval.to_string()),
                Ok(ApprovalState::Expired) => about(Refusal::new(
                    Code::ApprovalRequired,
                    format!("This call needs a person's approval, and {approval} has expired. Repeat it to ask again."),
                )),
                Err(refusal) => about(refusal),
            };
        }
        connection.refuse(refusal.into(), call.summary(), &self.host).await;
        None
    }

    /// How to go on waiting.
    fn advice(&self, call: &AgentCall, approval: ApprovalId) -> String {
        if call.api_request().is_some() || !approval_tool::is_listed(self, &call.admitted) {
            return String::new();
        }
        format!(
            " Nothing is wrong with the call, and repeating it now would only fail again. To wait for the answer, call \
             the tool {} with {{\"id\": \"{approval}\"}}.",
            approval_tool::NAME
        )
    }
}

impl Buyer {
    /// What is left of the wait, which counts from the request's arrival as its client's timeout does.
    fn time_to_wait(&self, call: &AgentCall, approval: ApprovalId) -> Duration {
        let (usual, longest) = (self.payments.approval_wait, self.payments.max_approval_wait);
        let elapsed = Duration::from_millis(call.wait.elapsed_ms(&self.host));
        // An agent that repeats the call has been told why it waits, so a timeout of its own hides nothing. Another
        // refusal may end its run.
        let is_repeat =
            !usual.is_zero() && approval.opened_at() + (elapsed + usual / 2).as_secs() + 1 < self.host.clock.seconds();
        let whole = match preferred_wait(&call.admitted) {
            Some(preferred) => preferred.min(longest),
            None if is_repeat && progress_token(&call.admitted).is_some() => longest,
            None => within_timeout(&call.admitted, usual),
        };
        whole.saturating_sub(elapsed)
    }
}

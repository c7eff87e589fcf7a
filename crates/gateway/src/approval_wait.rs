//! Holding a request open until a person answers, for a call and for `bursar_approval` alike.
//!
//! A wait only reads. It reserves nothing and permits nothing, so whatever follows it is decided afresh.

use std::time::Duration;

use bursar_config::ExposeSecret;
use bursar_identity::{Identity, Register};
use bursar_mcp::Arrival;
use bursar_receipt::{ApprovalId, ApprovalState, CardStatus, CardToken, Code, Refusal};
use tokio::time::sleep;

use crate::agent_connection::AgentConnection;
use crate::buyer::Buyer;
use crate::config::Target;
use crate::refusal::cancelled;
use crate::wait::progress_token;

/// How often a waiting request is told so, and its agent is checked.
const TICK: Duration = Duration::from_secs(2);

/// One request's wait for one approval.
pub struct Wait<'a> {
    pub request: &'a Arrival,
    pub identity: &'a Identity,
    /// The vendor that would be paid, if a freeze of it is to end the wait.
    pub target: Option<&'a Target>,
    pub approval: ApprovalId,
    pub length: Duration,
}

impl Buyer {
    /// The approval's state when the wait ends. That is `pending` if the time ran out or the credential expired, if
    /// there is no slot to wait in, or if the gateway is shutting down. It fails if the agent has gone, or may no longer spend.
    pub async fn wait_for_person(
        &self,
        wait: Wait<'_>,
        connection: &mut AgentConnection,
    ) -> Result<ApprovalState, Refusal> {
        let slot = self.memory.slots.admit_waiting(wait.request);
        let Some(_slot) = slot.filter(|_| !wait.length.is_zero()) else { return Ok(ApprovalState::Pending) };
        let (abandoned, session) = (connection.abandoned(), self.memory.cancellations.register_session(wait.request));
        let maybe_cancelled = self.memory.cancellations.register_wait(wait.request);
        let message = format!("Waiting for a person to approve this call ({}).", wait.approval);
        let has_expired = || self.host.clock.seconds() >= wait.identity.expires_at;
        let ticking = async {
            while !has_expired() {
                connection.report_waiting(progress_token(wait.request), &message);
                sleep(TICK).await;
                self.check_agent(&wait).await?;
            }
            Ok(ApprovalState::Pending)
        };
        let state = tokio::select! {
            biased;
            () = abandoned => return Err(cancelled()),
            () = session.token().cancelled() => return Err(cancelled()),
            () = maybe_cancelled.token().cancelled() => return Ok(ApprovalState::Pending),
            ended = ticking => return ended,
            () = self.host.tasks.draining() => return Ok(ApprovalState::Pending),
            state = self.memory.approvals.closed(wait.approval) => state,
            () = sleep(wait.length) => ApprovalState::Pending,
        };
        self.check_agent(&wait).await.map(|()| if has_expired() { ApprovalState::Pending } else { state })
    }

    /// What entry checked, and could have changed since. The authority checks it all again before any payment, and this
    /// keeps the call from its vendor too.
    async fn check_agent(&self, Wait { identity, target, .. }: &Wait<'_>) -> Result<(), Refusal> {
        let card = CardToken::read(identity.token().expose_secret());
        let card_status = if let Some(card) = &card { self.find_card(card).await.ok() } else { None };
        if matches!(card_status, Some(CardStatus::Revoked | CardStatus::Unknown)) || self.is_revoked(identity).await {
            let what = if card.is_some() { "card" } else { "token" };
            return Err(Refusal::new(
                Code::PolicyDenied,
                format!("This {what} was revoked during the wait for approval."),
            ));
        }
        let (known, agent) = (self.memory.restrictions.get(&self.peers).await?, Some(identity.spender()));
        let freeze = match target {
            Some(Target { name, .. }) => {
                known.freezes.stopping(agent, name, &self.payments.enforcement.policy().payees_of(name))
            }
            None => known.freezes.of_agent(agent),
        };
        freeze.map_or(Ok(()), |scope| Err(scope.refusal()))
    }
}

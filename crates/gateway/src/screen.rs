//! The last part of step 1: a call that a freeze or a deny rule stops at any price never reaches its vendor.
//!
//! The gateway checks its own copies of the freezes and the policy, so an allowed call costs no round trip. A refused
//! call is sent to the authority to be recorded.

use bursar_mcp::Arrival;
use bursar_receipt::{Code, Refusal, Scope, Terms};
use serde_json::Map;

use crate::buyer::Buyer;
use crate::call::AgentCall;
use crate::config::Target;
use crate::enforcement::Agent;
use crate::state::GatewayState;

/// Shows that a call may be sent to its vendor. Only this module makes one.
#[derive(Clone, Copy)]
pub struct Screened(());

impl GatewayState {
    /// Refuses a call that must not leave, and has the authority record that.
    pub async fn screen(&self, call: &AgentCall) -> Result<Screened, Refusal> {
        call.check()?;
        match &self.buyer {
            Some(buyer) => buyer.screen(call).await,
            None => Ok(Screened(())),
        }
    }

    /// Notes whether the sender is frozen, before any rule is evaluated for it. This refuses nothing.
    pub fn note_freeze(&self, mut request: Arrival) -> Arrival {
        let freezes = self.buyer.as_ref().and_then(|buyer| buyer.memory.freezes.last_read());
        let agent = request.caller.as_ref().map(|caller| &caller.principal);
        request.is_frozen = freezes.is_some_and(|freezes| freezes.of_agent(agent).is_some());
        request
    }

    /// The freeze, if any, that stops every request to this vendor.
    pub async fn freeze_of_vendor(&self, target: &Target) -> Result<Option<Scope>, Refusal> {
        match &self.buyer {
            Some(buyer) => buyer.freeze_of_vendor(target).await,
            None => Ok(None),
        }
    }

    /// The freeze, if any, that stops this caller's requests to this vendor.
    pub async fn freeze_of(&self, request: &Arrival, target: &Target) -> Result<Option<Scope>, Refusal> {
        match &self.buyer {
            Some(buyer) => buyer.freeze_of(request, target).await,
            None => Ok(None),
        }
    }
}

impl Buyer {
    /// What the gateway's own copies of the freezes and the policy say. Nothing is recorded.
    pub async fn screen_locally(&self, call: &AgentCall) -> Result<Screened, Refusal> {
        if let Some(scope) = self.freeze_of(&call.admitted, &call.target).await? {
            return Err(scope.refusal());
        }
        let no_claims = Map::new();
        let call = bursar_gate::Call {
            claims: call.admitted.caller.as_ref().map_or(&no_claims, |caller| &caller.claims),
            target: &call.target.name,
            tool: call.name(),
            arguments: call.arguments(),
            task: call.labels.task.as_deref(),
        };
        let denied = |denial: bursar_gate::Denial| Refusal::new(Code::PolicyDenied, denial.message);
        self.payments.enforcement.policy().screen(call).map(Screened).map_err(denied)
    }

    pub async fn freeze_of_vendor(&self, Target { name, .. }: &Target) -> Result<Option<Scope>, Refusal> {
        let payees = self.payments.enforcement.policy().payees_of(name);
        Ok(self.memory.freezes.get(&self.peers).await?.of_vendor(name, &payees).cloned())
    }

    async fn freeze_of(&self, request: &Arrival, Target { name, .. }: &Target) -> Result<Option<Scope>, Refusal> {
        let agent = request.caller.as_ref().map(|caller| &caller.principal);
        let payees = self.payments.enforcement.policy().payees_of(name);
        Ok(self.memory.freezes.get(&self.peers).await?.stopping(agent, name, &payees).cloned())
    }

    async fn screen(&self, call: &AgentCall) -> Result<Screened, Refusal> {
        let own = match self.screen_locally(call).await {
            Err(refusal) if refusal.code != Code::Unavailable => refusal,
            passed_or_unknown => return passed_or_unknown,
        };
        // The ledger records refusals by agent, so it cannot record one for an anonymous caller.
        let Some(identity) = &call.admitted.caller else { return Err(own) };
        let agent = Agent { identity, task: call.labels.task.as_deref() };
        let terms = Terms::unquoted(self.payments.enforcement.policy().assets()[0].network);
        match Box::pin(self.peers.screen(self.proposal(call, agent, terms))).await {
            Err(recorded) if recorded.receipt.is_some() => return Err(recorded),
            Err(_) => return Err(own),
            // A freeze has just been lifted, or the two policies differ.
            Ok(()) => self.memory.freezes.read(&self.peers).await?,
        };
        self.screen_locally(call).await.map_err(|refusal| match refusal.code {
            Code::PolicyDenied => crate::enforcement::diverged(),
            _ => refusal,
        })
    }
}

//! The last part of step 1: a call that a freeze or a deny rule stops at any price never reaches its vendor.
//!
//! The gateway checks its own copies of the freezes and the policy, so an allowed call costs no round trip. A refused
//! call is sent to the authority to be recorded, unless its agent is past `limits.refusals`.

use bursar_mcp::{Arrival, CountedCall, Item, RatedCall};
use bursar_receipt::{Code, Refusal, Scope, Terms};
use bursar_wire::json::Raw;
use serde_json::Map;

use crate::buyer::Buyer;
use crate::call::AgentCall;
use crate::config::Target;
use crate::enforcement::Agent;
use crate::refusal::rate_limited;
use crate::refusal_limit::AskedAs;
use crate::state::GatewayState;

/// Shows that a call may be sent to its vendor. Only this module makes one.
#[derive(Clone, Copy)]
pub struct Screened(());

impl GatewayState {
    /// Refuses a call that must not leave, and has the authority record that.
    pub async fn screen(&self, call: &AgentCall) -> Result<Screened, Refusal> {
        let screened = match &self.buyer {
            Some(buyer) => buyer.screen(call).await,
            None => call.check().and_then(|()| call.take_slot(&self.memory)).map(Screened),
        }?;
        self.count_call(call, [call]).map(|()| screened)
    }

    /// Counts `call` against `rateLimits`, as one call that goes to each vendor in `sent_as`. One that starts again
    /// after a wait has been counted.
    pub fn count_call<'a>(
        &self,
        call: &'a AgentCall,
        sent_as: impl IntoIterator<Item = &'a AgentCall>,
    ) -> Result<(), Refusal> {
        if call.has_started_again() {
            return Ok(());
        }
        let items = sent_as.into_iter().map(|call| (call.target.name.as_str(), Item::Tool(call.name()))).collect();
        let rated =
            RatedCall { caller: call.admitted.caller.as_deref(), payer: None, items, arguments: call.arguments() };
        let counted = self.settings.entry.rate_limits().count(&rated, &self.host);
        counted
            .map(CountedCall::keep)
            .map_err(|excess| rate_limited(&format!("Slow down: {excess}."), excess.retry_after))
    }

    /// Notes whether the sender is frozen, before any rule is evaluated for it. This refuses nothing.
    pub fn note_freeze(&self, mut request: Arrival) -> Arrival {
        let known = self.buyer.as_ref().and_then(|buyer| buyer.memory.restrictions.last_read());
        let agent = request.caller.as_ref().map(|caller| caller.spender());
        request.is_frozen = known.is_some_and(|known| known.freezes.of_agent(agent).is_some());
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
    /// The checks that need neither the freezes nor the policy.
    pub fn check(&self, call: &AgentCall, asked_as: AskedAs) -> Result<(), Refusal> {
        call.check().or_else(|refusal| self.admit_refusal(call, &refusal).and(Err(refusal)))?;
        self.refuse_repeat(call, asked_as)
    }

    /// What the gateway's own copies of the freezes and the policy say. Nothing is recorded. A call that passes takes a
    /// slot.
    pub async fn screen_locally(&self, call: &AgentCall) -> Result<Screened, Refusal> {
        if let Some(scope) = self.freeze_of(&call.admitted, &call.target).await? {
            return Err(scope.refusal());
        }
        let no_claims = Map::new();
        let to_screen = bursar_gate::Call {
            claims: call.admitted.caller.as_ref().map_or(&no_claims, |caller| &caller.claims),
            target: &call.target.name,
            tool: call.name(),
            arguments: call.arguments().map(Raw::as_bytes),
            task: call.labels.task.as_deref(),
        };
        let denied = |denial: bursar_gate::Denial| Refusal::new(Code::PolicyDenied, denial.message);
        self.payments.enforcement.policy().screen(to_screen).map_err(denied)?;
        call.take_slot(&self.memory).map(Screened)
    }

    /// Takes back the slots that frozen agents and vendors have.
    pub fn release_frozen_slots(&self) {
        let Some(known) = self.memory.restrictions.last_read().filter(|it| !it.freezes.0.is_empty()) else { return };
        let (freezes, policy) = (&known.freezes, self.payments.enforcement.policy());
        self.memory.slots.release(|agent, target| {
            freezes.stopping(agent.map(Into::into), target, &policy.payees_of(target)).is_some()
        });
    }

    pub async fn freeze_of_vendor(&self, Target { name, .. }: &Target) -> Result<Option<Scope>, Refusal> {
        let payees = self.payments.enforcement.policy().payees_of(name);
        Ok(self.memory.restrictions.get(&self.peers).await?.freezes.of_vendor(name, &payees).cloned())
    }

    async fn freeze_of(&self, request: &Arrival, Target { name, .. }: &Target) -> Result<Option<Scope>, Refusal> {
        let agent = request.caller.as_ref().map(|caller| caller.spender());
        let payees = self.payments.enforcement.policy().payees_of(name);
        Ok(self.memory.restrictions.get(&self.peers).await?.freezes.stopping(agent, name, &payees).cloned())
    }

    async fn screen(&self, call: &AgentCall) -> Result<Screened, Refusal> {
        self.check(call, AskedAs::Call)?;
        let own = match self.screen_locally(call).await {
            Err(refusal) if matches!(refusal.code, Code::Frozen | Code::PolicyDenied) => refusal,
            not_denied => return not_denied,
        };
        self.admit_refusal(call, &own)?;
        // The ledger records refusals by agent, so it cannot record one for an anonymous caller.
        let Some(identity) = &call.admitted.caller else { return Err(own) };
        let agent = Agent { identity, task: call.labels.task.as_deref() };
        let terms = Terms::unquoted(self.payments.enforcement.policy().assets()[0].network);
        match Box::pin(self.peers.screen(self.proposal(call, agent, terms))).await {
            // A repeat has no receipt, and still says whether an earlier try may have paid.
            Err(recorded) if recorded.receipt.is_some() || recorded.code == Code::Frozen => return Err(recorded),
            Err(_) => return Err(own),
            // A freeze has just been lifted, or the two policies differ.
            Ok(()) => self.memory.restrictions.read(&self.peers).await?,
        };
        self.screen_locally(call).await.map_err(|refusal| match refusal.code {
            Code::PolicyDenied => crate::enforcement::diverged(),
            _ => refusal,
        })
    }
}

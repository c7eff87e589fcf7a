//! Refuses a call before its vendor has seen it, and puts the refusal on record.

use bursar_receipt::{Proposal, Refusal, Terms};

use crate::{
    Authority,
    ask::{Agent, Ask, Denial},
    call::Call,
    ledger::freezes,
};

impl Authority {
    /// A gateway asks only about calls that its own copies of the freezes and the policy stop.
    pub(crate) async fn screen_call(&self, proposal: Proposal) -> Result<(), Refusal> {
        let settings = self.settings.load_full();
        let (identity, call) = (self.identify(&proposal.token, &settings).await?, Call::read(&proposal)?);
        let (agent, target) = (Agent { principal: &identity.principal, claims: &identity.claims }, &proposal.target);
        let freezes = self.consult(freezes::load).await?;
        let frozen = freezes.stopping(Some(agent.principal), target, &settings.policy.payees_of(target));
        let (tool, arguments, task) = (&call.request.name, call.arguments(), proposal.task.as_deref());
        let by_rule =
            || settings.policy.screen(bursar_gate::Call { claims: agent.claims, target, tool, arguments, task });
        let Some(denial) = frozen.map(Denial::frozen).or_else(|| by_rule().err().map(Denial::from)) else {
            return Ok(());
        };
        let proposal = Proposal { terms: Terms::unquoted(proposal.terms.network), ..proposal };
        let ask =
            Ask::judged(proposal, call, Err(denial), agent, &settings.procedure, self.host.clock.now(), &self.host);
        self.decide(ask, &settings).await.map(drop)
    }
}

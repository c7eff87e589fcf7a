//! `limits.refusals`: past it, an agent's refused calls cost little, and its other calls go on.
//!
//! Only a call that is known to be refused is answered without its vendor and the authority: one that the gateway's
//! own checks stop, or one that was refused within the last second. Any other could be free, permitted or paid for.

use std::time::Duration;

use alloy_primitives::B256;
use bursar_config::ExposeSecret;
use bursar_identity::Identity;
use bursar_mcp::{RefusalRate, TooManyRefusals};
use bursar_receipt::{Code, Refusal, RefusalKind, RefusedCall, RefusingRole};
use serde_json::json;
use tokio::time::Instant;

use crate::buyer::Buyer;
use crate::call::AgentCall;
use crate::memory::{JoinableOffer, cache_key};
use crate::refusal::rate_limited;

/// So an approval, a new budget or a top-up takes effect within a second even for an agent in a loop.
const REFUSED_FOR: Duration = Duration::from_secs(1);

/// How a call was asked for. A refusal of one kind says nothing of the others: a route has other vendors, and a quote
/// may have another price.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum AskedAs {
    Call,
    Route,
    Quote,
}

impl Buyer {
    /// For a refusal by the gateway's own checks. Fails with `RATE_LIMITED` if the agent is past its limit, and then
    /// the authority is not to be asked.
    pub fn admit_refusal(&self, call: &AgentCall, refusal: &Refusal) -> Result<(), Refusal> {
        let Some((identity, excess)) = self.count_against_limit(call) else { return Ok(()) };
        if self.joinable_offer(call, identity).is_some() {
            return Ok(());
        }
        self.count_in_ledger(call, identity);
        Err(in_place_of(refusal, excess))
    }

    /// For a refusal that took the vendor's terms to find. Gives what the agent is to be told.
    pub fn limit_refusal(&self, call: &AgentCall, asked_as: AskedAs, refusal: Refusal) -> Refusal {
        // These are not about the call, and waiting may end them.
        if matches!(refusal.code, Code::Unavailable | Code::OutcomeUnknown | Code::RateLimited) {
            return refusal;
        }
        // A refusal with a receipt is no repeat, and may be a request for approval.
        let limited = self.count_against_limit(call).filter(|_| refusal.receipt.is_none());
        let Some((identity, excess)) = limited else { return refusal };
        let refusal = in_place_of(&refusal, excess);
        self.memory.refused.put(repeat_key(call, identity, asked_as), (refusal.clone(), Instant::now()));
        self.memory.limited_agents.put(agent_key(identity), Instant::now());
        refusal
    }

    /// Fails if [`Self::limit_refusal`] has just answered the very same call with `RATE_LIMITED`.
    pub fn refuse_repeat(&self, call: &AgentCall, asked_as: AskedAs) -> Result<(), Refusal> {
        let is_recent = |at: Instant| at.elapsed() < REFUSED_FOR;
        let is_limited = |agent: &&Identity| self.memory.limited_agents.get(agent_key(agent)).is_some_and(is_recent);
        // The agent is looked up first, which spares every other agent's calls a digest.
        let Some(identity) = call.admitted.caller.as_deref().filter(is_limited) else {
            return Ok(());
        };
        let repeated = self.memory.refused.get(repeat_key(call, identity, asked_as)).filter(|(_, at)| is_recent(*at));
        let Some((refusal, _)) = repeated.filter(|_| self.joinable_offer(call, identity).is_none()) else {
            return Ok(());
        };
        if asked_as != AskedAs::Quote {
            self.count_in_ledger(call, identity);
        }
        Err(refusal)
    }

    /// The offer on which this gateway may have paid for an earlier try at the call.
    pub fn joinable_offer(&self, call: &AgentCall, identity: &Identity) -> Option<JoinableOffer> {
        self.memory.joinable.get(&identity.principal, &call.request(), call.idempotency_key().as_deref())
    }

    /// Counts a refusal against the call's agent, and gives that agent if it is past its limit.
    fn count_against_limit<'a>(&self, call: &'a AgentCall) -> Option<(&'a Identity, TooManyRefusals)> {
        let identity = call.admitted.caller.as_deref()?;
        Some((identity, RefusalRate::new(&self.limits, &self.host).take(identity).err()?))
    }

    fn count_in_ledger(&self, call: &AgentCall, identity: &Identity) {
        let agent = Some(identity.principal.clone());
        let call = Some(RefusedCall { target: call.target.name.clone(), tool: call.name().into(), rule: None });
        let kind = RefusalKind { agent, call, role: RefusingRole::Gateway, code: Code::RateLimited };
        self.memory.refusal_counts.add(kind, &self.peers, &self.host);
    }
}

fn in_place_of(refusal: &Refusal, excess: TooManyRefusals) -> Refusal {
    let cause = format!("Stop repeating what is refused: {excess}. This call is refused with {refusal}");
    Refusal { approval_id: refusal.approval_id.clone(), ..rate_limited(&cause, excess.wait) }
}

fn agent_key(identity: &Identity) -> B256 {
    cache_key(&json!(identity.principal))
}

/// All that the authority's answer depends on, but the vendor's terms and the ledger.
fn repeat_key(call: &AgentCall, identity: &Identity, asked_as: AskedAs) -> B256 {
    let (token, labels) = (identity.token().expose_secret(), (&call.labels.task, call.idempotency_key()));
    cache_key(&json!([asked_as as u8, token, call.target.name, call.retry_identity(), labels]))
}

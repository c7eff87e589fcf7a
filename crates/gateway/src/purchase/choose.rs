//! Which of a vendor's offers to propose, by the gateway's own copy of the policy.

use std::ops::Deref;
use std::time::Duration;

use alloy_primitives::B256;
use bursar_gate::{DenialCode, Purchase};
use bursar_receipt::{Code, Refusal};
use bursar_scheme::Offer;
use bursar_wire::json::Raw;
use bursar_wire::x402::{Binding, Challenge};
use serde_json::json;
use sha2::{Digest, Sha256};

use super::offers::{self, Choice};
use super::witness::Witnessed;
use crate::age::is_older;
use crate::buyer::Buyer;
use crate::call::AgentCall;
use crate::enforcement::Agent;
use crate::memory::{JoinableOffer, cache_key};

/// An offer chosen from witnessed terms. Only this module makes one, and `authorize` takes nothing else.
pub struct Chosen {
    choice: Choice,
    binding: Binding,
}

impl Buyer {
    pub(super) fn choose(&self, call: &AgentCall, agent: Agent, witnessed: &Witnessed) -> Result<Chosen, Refusal> {
        let choice = self.best_offer(call, agent, witnessed.challenge())?;
        if call.own_connection().is_some() {
            self.memory.offers.put(offer_key(call, agent), (choice.offers(), witnessed.at()));
        }
        Ok(Chosen { choice, binding: witnessed.challenge().binding })
    }

    /// The offer that was chosen when the purchase began. Use it only to join that purchase, never to start a new one.
    pub(super) fn choose_again(
        &self,
        call: &AgentCall,
        agent: Agent,
        joinable: &JoinableOffer,
    ) -> Result<Chosen, Refusal> {
        let terms = joinable.terms();
        Ok(Chosen { choice: self.best_offer(call, agent, &terms)?, binding: terms.binding })
    }

    /// The offer that would be taken from these terms, wherever they come from.
    pub fn best_offer(&self, call: &AgentCall, agent: Agent, terms: &Challenge) -> Result<Choice, Refusal> {
        // A frozen agent can still ask for a quote. The authority refuses it whichever offer is taken.
        let permits = |offer: &Offer| call.admitted.is_frozen || self.denial(call, agent, offer).is_none();
        offers::choose(terms, &self.payments.assets, self.limits.payment_header.0, permits)
    }

    /// The offer that was chosen for this agent and these arguments, and its fallback, if they were witnessed within
    /// `window`.
    pub fn last_offers(&self, call: &AgentCall, agent: Agent, window: Duration) -> Option<Vec<Offer>> {
        let (offers, seen_at) = self.memory.offers.get(offer_key(call, agent))?;
        (!is_older(seen_at, window, self.host.clock.now())).then_some(offers)
    }

    /// Why the policy's rules would not permit the offer. Budgets are the authority's to judge.
    pub(super) fn denial(&self, call: &AgentCall, agent: Agent, offer: &Offer) -> Option<Code> {
        let purchase = Purchase {
            claims: &agent.identity.claims,
            target: &call.target.name,
            tool: call.name(),
            arguments: call.arguments().map(Raw::as_bytes),
            task: agent.task,
            network: offer.network,
            asset: offer.asset,
            pay_to: offer.pay_to,
            amount_units: offer.amount_units,
        };
        Some(match self.payments.enforcement.policy().decide(&purchase, self.host.clock.now()).err()?.code {
            DenialCode::PolicyDenied => Code::PolicyDenied,
            DenialCode::PayeeNotAllowed => Code::PayeeNotAllowed,
            DenialCode::CeilingExceeded => Code::CeilingExceeded,
        })
    }
}

impl Chosen {
    pub fn binding(&self) -> Binding {
        self.binding
    }

    /// Switches to the fallback offer, if there is one and `refusal` is `ALLOWANCE_NEEDED`. Returns whether it did.
    pub fn fall_back(&mut self, refusal: &Refusal) -> bool {
        let fallback = self.choice.fallback.take_if(|_| refusal.code == Code::AllowanceNeeded);
        fallback.map(|fallback| self.choice = *fallback).is_some()
    }
}

impl Deref for Chosen {
    type Target = Choice;

    fn deref(&self) -> &Choice {
        &self.choice
    }
}

fn offer_key(call: &AgentCall, agent: Agent) -> B256 {
    let arguments = B256::new(Sha256::digest(call.arguments().map_or_else(|| b"{}".into(), Raw::canonical)).into());
    let url = call.target.upstream.url().as_str();
    cache_key(&json!([agent.identity.principal, call.target.name, url, call.name(), arguments]))
}

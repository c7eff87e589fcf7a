//! Which of a vendor's offers to propose, by the gateway's own copy of the policy.

use std::ops::Deref;
use std::time::Duration;

use alloy_primitives::B256;
use bursar_gate::{DenialCode, Purchase};
use bursar_receipt::{Code, Refusal};
use bursar_scheme::Offer;
use bursar_wire::x402::{Binding, Challenge};
use serde_json::json;

use super::offers::{self, Choice};
use super::{Begun, Buyer, Witnessed, is_older};
use crate::call::Call;
use crate::enforcement::Agent;
use crate::memory::key;

/// A choice among witnessed terms. Only this module makes one, and only one can be authorized.
pub struct Chosen {
    choice: Choice,
    binding: Binding,
}

impl Buyer {
    pub(super) fn choose(&self, call: &Call, agent: Agent, witnessed: &Witnessed) -> Result<Chosen, Refusal> {
        let choice = self.best_offer(call, agent, witnessed.challenge())?;
        if call.passage().is_some() {
            self.memory.offers.put(same_call(call, agent), (choice.offer.clone(), witnessed.at()));
        }
        Ok(Chosen { choice, binding: witnessed.challenge().binding })
    }

    /// The offer that was chosen when the purchase began. It is for joining that purchase, and begins no other.
    pub(super) fn choose_again(&self, call: &Call, agent: Agent, begun: &Begun) -> Result<Chosen, Refusal> {
        let terms = begun.terms();
        Ok(Chosen { choice: self.best_offer(call, agent, &terms)?, binding: terms.binding })
    }

    /// The offer that would be taken from these terms, wherever they come from.
    pub fn best_offer(&self, call: &Call, agent: Agent, terms: &Challenge) -> Result<Choice, Refusal> {
        let permits = |offer: &Offer| self.denial(call, agent, offer).is_none();
        offers::choose(terms, &self.payments.assets, self.limits.payment_header.0, permits)
    }

    /// The offer that this agent was made within `window` for these very arguments.
    pub fn last_offer(&self, call: &Call, agent: Agent, window: Duration) -> Option<Offer> {
        let (offer, seen_at) = self.memory.offers.get(same_call(call, agent))?;
        (!is_older(seen_at, window, self.host.clock.now())).then_some(offer)
    }

    /// Why the policy's rules would not permit the offer. Budgets are the authority's to judge.
    pub(super) fn denial(&self, call: &Call, agent: Agent, offer: &Offer) -> Option<Code> {
        let purchase = Purchase {
            claims: &agent.identity.claims,
            target: &call.target.name,
            tool: call.name(),
            arguments: call.arguments(),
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

    /// Changes to the fallback, if there is one and `refusal` is for want of allowance. Says whether it did.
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

fn same_call(call: &Call, agent: Agent) -> B256 {
    let (url, none) = (call.target.upstream.url().as_str(), json!({}));
    key(&json!([agent.identity.principal, call.target.name, url, call.name(), call.arguments().unwrap_or(&none)]))
}

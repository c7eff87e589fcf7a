//! Finding the purchase that a retry belongs to, when no fresh terms lead to it.
//!
//! A vendor may be down by then, or decline what it has just sold. Neither may hide a result that was paid for, nor
//! tell the agent that its call failed.

use std::sync::Arc;

use alloy_primitives::B256;
use bursar_config::ExposeSecret;
use bursar_identity::Identity;
use bursar_receipt::{Action, Code, Echo, Outcome, Principal, Recall, Refusal, Request};
use bursar_wire::x402::{Binding, Challenge, Terms, VERSION, v1};
use serde_json::json;

use super::Buyer;
use super::authorize::Permitted;
use crate::call::Call;
use crate::enforcement::Agent;
use crate::line::Line;
use crate::memory::key;
use crate::refusal::unavailable;

/// The witnessed offer on which a payment may have left. It is kept as text, whose size is bounded.
#[derive(Clone)]
pub struct Begun {
    echo_json: Arc<str>,
    binding: Binding,
}

impl Begun {
    pub(super) fn terms(&self) -> Challenge {
        let Echo { offer, resource, extensions } = serde_json::from_str(&self.echo_json).expect("it was an echo");
        let x402_version = if v1::is_offer(&offer) { v1::VERSION } else { VERSION };
        Challenge {
            terms: Terms { x402_version, error: None, resource, accepts: vec![offer], extensions },
            binding: self.binding,
        }
    }
}

impl Buyer {
    /// Answers a retry from its purchase, or gives the line back if the call is not known to be one.
    /// `trouble` is why there are no terms, unless the vendor answered with an error of its own.
    pub async fn rejoin(
        &self,
        call: &Call,
        identity: &Identity,
        trouble: Option<&Refusal>,
        line: Line,
    ) -> Option<Line> {
        let name = name(&identity.principal, &call.request(), call.idempotency_key().as_deref());
        let Some(begun) = self.memory.begun.get(name) else { return Some(line) };
        let agent = Agent { identity, task: call.labels.task.as_deref() };
        let chosen = match self.recall(&[call], identity, true).await {
            Ok(None) => return Some(line),
            recalled => recalled.and_then(|_| self.choose_again(call, agent, &begun)),
        };
        let joined = async { self.authorize(call, agent, &chosen?, None, &line).await };
        match joined.await {
            Ok((_place, mut permitted)) => {
                // The purchase may have ended since it was recalled, and old terms must not begin another.
                if trouble.is_some() || permitted.history() == Outcome::NeverSent {
                    let outage = trouble.filter(|it| it.code != Code::UnsupportedTerms).cloned();
                    permitted.hold_back(outage.unwrap_or_else(|| unavailable("The vendor states no usable terms now")));
                }
                self.fulfil(call, agent, &permitted, line).await;
            }
            Err(refusal) => line.refuse(refusal.into(), call.about(), &self.host).await,
        }
        None
    }

    /// Which of these calls, all from one request, the authority would take for a retry.
    pub(super) async fn recall(
        &self,
        calls: &[&Call],
        identity: &Identity,
        only_if_paid: bool,
    ) -> Result<Option<usize>, Refusal> {
        for call in calls {
            self.memory.reports.catch_up(&identity.principal, || call.digest(), &self.peers).await?;
        }
        let (token, idempotency_key) = (identity.token().expose_secret().into(), calls[0].idempotency_key());
        let requests = calls.iter().map(|call| call.recalled()).collect();
        match self
            .peers
            .recall(Recall { token, idempotency_key, requests, only_if_paid, sender: self.sender(calls[0]) })
            .await?
        {
            Some(index) if index >= calls.len() => Err(unavailable("The authority named a call that was not made")),
            index => Ok(index),
        }
    }

    /// Keeps the offer of an attempt that ended so, if a retry could join it.
    pub(super) fn remember(&self, permitted: &Permitted, outcome: Outcome) {
        let Permitted { permit, binding, idempotency_key, .. } = permitted;
        if outcome == Outcome::NeverSent || (outcome == Outcome::Delivered && idempotency_key.is_none()) {
            return;
        }
        let Action { principal, request, .. } = &permit.action;
        let begun = Begun { echo_json: json!(permit.echo).to_string().into(), binding: *binding };
        self.memory.begun.put(name(principal, request, idempotency_key.as_deref()), begun);
    }
}

fn name(agent: &Principal, request: &Request, idempotency_key: Option<&str>) -> B256 {
    key(&json!([agent, request, idempotency_key]))
}

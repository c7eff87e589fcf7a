//! Step 3: ask the authority, and learn whether this call joins an earlier purchase.

use std::sync::OnceLock;
use std::time::Duration;

use alloy_primitives::B256;
use bursar_host::memory::is_paid_answer_held_up;
use bursar_host::{RetryAfter, trace};
use bursar_receipt::{
    Assessment, Code, Outcome, Permit, PlannedPayment, Preview, Proposal, Refusal, Report, Selection,
};
use bursar_scheme::{Flow, Offer};
use bursar_wire::x402::{Binding, identifier};
use tokio::time::Instant;

use super::choose::Chosen;
use super::turn::{Freshness, Turn};
use crate::agent_connection::AgentConnection;
use crate::buyer::Buyer;
use crate::call::AgentCall;
use crate::enforcement::{Agent, diverged};
use crate::memory::{IdempotencyGuard, SlotGuard};
use crate::refusal::{cancelled, rate_limited, unavailable};
use crate::refusal_limit::AskedAs;
use crate::unless;

/// The authority's permission for one attempt at a purchase. Only this module makes one.
pub struct Permitted {
    pub permit: Permit,
    pub binding: Binding,
    /// When this attempt must have ended. If the authority has had no report by then, it assumes "undelivered".
    pub deadline: Instant,
    pub idempotency_key: Option<String>,
    /// If set, this attempt may not sign or send, for this reason. It can still deliver a cached result.
    blocked_by: Option<Refusal>,
    /// The digest of the signature, once this attempt has one.
    signature_digest: OnceLock<B256>,
}

/// The in-flight slot and the idempotency key's lock, which an attempt holds until it has reported.
pub struct AttemptGuard<'a> {
    _slot: SlotGuard,
    _lock: Option<IdempotencyGuard<'a>>,
}

impl Buyer {
    pub(super) async fn authorize(
        &self,
        call: &AgentCall,
        agent: Agent<'_>,
        chosen: &Chosen,
        selection: Option<Selection>,
        terms: Option<Freshness<'_>>,
        connection: &mut AgentConnection,
    ) -> Result<(AttemptGuard<'_>, Permitted), Refusal> {
        let idempotency_key = call.idempotency_key();
        let ready = self.prepare(call, agent, &chosen.offer, idempotency_key.clone());
        let (guard, mut assessment) = unless(connection.abandoned(), ready).await.ok_or_else(cancelled)??;

        let (mut turn, proposal) =
            (Turn::new(terms), |assessment| self.priced_proposal(call, agent, &chosen.offer, assessment));
        let (permit, deadline) = loop {
            let deadline = Instant::now() + self.time_allowed(&chosen.offer);
            let proposal = Proposal { echo: chosen.echo.clone(), selection: selection.clone(), ..proposal(assessment) };
            let had_waited = proposal.sender.has_waited_for_turn;
            // This is awaited even if the agent hangs up. Otherwise a reservation could be left with no report, which
            // the authority reads as "may have been sent".
            match self.peers.authorize(proposal).await {
                Err(refusal) if refusal.is_not_its_turn() => {}
                answer => break (answer?, deadline),
            }
            let waiting = async {
                self.wait_for_turn(&mut turn, call, agent, had_waited, connection).await?;
                let assessment = self.assess_afresh(call, agent, &chosen.offer).await?;
                self.check_route(&turn, call, agent).await.map(|()| assessment)
            };
            assessment = Box::pin(waiting).await?;
        };
        trace::note("bursar.receipt_id", permit.receipt_id);
        trace::note("bursar.target", &call.target.name);
        trace::note("bursar.amount_units", permit.action.payment.amount);
        let (binding, signature_digest) = (chosen.binding(), OnceLock::new());
        Ok((guard, Permitted { permit, binding, deadline, idempotency_key, blocked_by: None, signature_digest }))
    }

    /// What the authority would say to this call at this price. Nothing is reserved.
    pub async fn preview(&self, call: &AgentCall, agent: Agent<'_>, offer: &Offer) -> Result<Preview, Refusal> {
        self.refuse_repeat(call, AskedAs::Quote)?;
        let assessment = self.assess(call, agent, offer).await?;
        match self.peers.preview(self.priced_proposal(call, agent, offer, assessment)).await {
            // Without the allowance, the quote may still find another offer.
            Err(refusal) if refusal.code != Code::AllowanceNeeded => {
                Err(self.limit_refusal(call, AskedAs::Quote, refusal))
            }
            preview => preview,
        }
    }

    fn priced_proposal(&self, call: &AgentCall, agent: Agent, offer: &Offer, assessment: Assessment) -> Proposal {
        let (Assessment { payer, objection, last_signed }, deadline_seconds) =
            (assessment, self.time_allowed(offer).as_secs());
        Proposal { payer, objection, last_signed, deadline_seconds, ..self.proposal(call, agent, offer.into()) }
    }

    /// Checks whatever could stop the purchase later, so that no budget is reserved for a purchase that cannot go
    /// ahead.
    async fn prepare(
        &self,
        call: &AgentCall,
        agent: Agent<'_>,
        offer: &Offer,
        key: Option<String>,
    ) -> Result<(AttemptGuard<'_>, Assessment), Refusal> {
        let (memory, principal) = (&self.memory, &agent.identity.principal);
        let slot = self.take_slot(call, agent).await?;
        // Calls with the same idempotency key run one at a time, so that each joins a purchase whose outcome has been
        // reported.
        let lock = match key {
            Some(key) => Some(
                memory.idempotency_locks.lock((principal.iss.clone(), principal.sub.clone(), key, call.digest())).await,
            ),
            None => None,
        };
        if self.host.tasks.is_draining() {
            return Err(unavailable("The gateway is shutting down"));
        }
        Ok((AttemptGuard { _slot: slot, _lock: lock }, self.assess_afresh(call, agent, offer).await?))
    }

    /// What must be current each time that the call is proposed: the signer's view, and the reports of earlier tries.
    async fn assess_afresh(&self, call: &AgentCall, agent: Agent<'_>, offer: &Offer) -> Result<Assessment, Refusal> {
        let assessment = self.assess(call, agent, offer).await?;
        self.memory.reports.flush_call(&agent.identity.principal, || call.digest(), &self.peers).await?;
        Ok(assessment)
    }

    /// A retry of a paid call has slots of its own, so that stalled purchases cannot keep a result from its agent.
    async fn take_slot(&self, call: &AgentCall, agent: Agent<'_>) -> Result<SlotGuard, Refusal> {
        let (slots, target) = (&self.memory.slots, &call.target.name);
        let slot = if is_paid_answer_held_up(target) {
            Err(no_room_for_answer())
        } else {
            slots.purchases.admit(&call.admitted, target)
        };
        match slot {
            Err(_) if matches!(Box::pin(self.recall(&[call], agent.identity, true)).await, Ok(Some(_))) => {
                slots.retries.admit(&call.admitted, target).map_err(|_| no_room_for_retry())
            }
            slot => slot,
        }
    }

    /// Whether steps 4 and 5 would stop this payment. If a person may be asked to approve it, the signer's cached
    /// answer is not used and the gateway's policy is checked too, so that nobody approves a payment that then fails.
    async fn assess(&self, call: &AgentCall, agent: Agent<'_>, offer: &Offer) -> Result<Assessment, Refusal> {
        let Offer { network, asset, pay_to, amount_units: amount, .. } = *offer;
        let payment =
            PlannedPayment { network, asset, pay_to, amount, validity_seconds: self.validity(offer).as_secs() };
        let mut thresholds = self.payments.enforcement.policy().ceilings().filter_map(|it| it.approval_above_units);
        if thresholds.all(|units| amount <= units) {
            return self.memory.signer.assess(payment, &self.peers).await;
        }
        let assessment = self.memory.signer.assess_uncached(payment, &self.peers).await?;
        let objection = assessment.objection.or_else(|| self.denial(call, agent, offer).map(|_| diverged()));
        Ok(Assessment { objection, ..assessment })
    }

    fn validity(&self, offer: &Offer) -> Duration {
        Duration::from_secs(offer.max_timeout_seconds).min(self.payments.enforcement.policy().max_validity())
    }

    /// A paid call may take as long as its payment is valid, plus `grace`. A vendor that settles first is not bound by
    /// the payment's validity, and gets at least `upfrontTimeout`.
    fn time_allowed(&self, offer: &Offer) -> Duration {
        let (payments, validity) = (&self.payments, self.validity(offer));
        let least = if offer.flow == Flow::Upfront { payments.upfront_timeout } else { Duration::ZERO };
        Duration::from_secs((validity + payments.grace).max(least).as_secs())
    }
}

impl Permitted {
    pub fn note_signature(&self, digest: B256) {
        self.signature_digest.get_or_init(|| digest);
    }

    /// Keeps this attempt from signing or sending anything.
    pub fn forbid_sending(&mut self, blocked_by: Refusal) {
        self.blocked_by = Some(blocked_by);
    }

    /// A report of how far this attempt got.
    pub fn report(&self, outcome: Outcome) -> Report {
        Report { signature_digest: self.signature_digest.get().copied(), ..Report::of(&self.permit, outcome) }
    }

    /// The furthest that any earlier attempt got.
    pub fn earlier_outcome(&self) -> Outcome {
        self.permit.earlier.as_ref().map_or(Outcome::NeverSent, |earlier| earlier.outcome)
    }

    /// How long ago the purchase began.
    pub fn age_seconds(&self, now_seconds: u64) -> u64 {
        now_seconds.saturating_sub(self.permit.receipt_id.made_at())
    }

    /// Whether the chain shows that an earlier attempt's payment was taken.
    pub fn is_settled(&self) -> bool {
        self.permit.earlier.as_ref().is_some_and(|earlier| earlier.settled)
    }

    /// Whether the vendor advertised `payment-identifier` when the purchase began, and so can tell a repeated payment
    /// from a new call.
    pub fn vendor_recognises_retries(&self) -> bool {
        identifier::is_advertised(self.permit.echo.extensions.as_ref())
    }

    /// Refuses a join that would run the tool a second time, or send a payment that can no longer be taken.
    pub fn may_be_sent(&self, now_seconds: u64) -> Result<(), Refusal> {
        if let Some(blocked_by) = &self.blocked_by {
            return Err(blocked_by.clone());
        }
        if !self.earlier_outcome().is_safe_to_send() && !self.vendor_recognises_retries() {
            return Err(unavailable("It is not sent again, because this vendor would run the tool a second time"));
        }
        if self.earlier_outcome() == Outcome::NeverSent && now_seconds >= self.permit.action.payment.valid_before {
            return Err(unavailable("This call's payment expired unsent, and the chain has yet to release it"));
        }
        Ok(())
    }
}

fn no_room_for_retry() -> Refusal {
    let message = "An earlier try at this call sent its payment, and the gateway has as many purchases and retries under \
                   way as `limits.inFlight` allows. Money may have moved. Repeating the call unchanged cannot pay \
                   twice, and returns the result if it can be had.";
    Refusal::new(Code::OutcomeUnknown, message)
}

fn no_room_for_answer() -> Refusal {
    let cause = "This vendor's earlier paid answers are waiting for room in `bytesInFlight`.";
    rate_limited(cause, RetryAfter(Duration::from_secs(5)))
}

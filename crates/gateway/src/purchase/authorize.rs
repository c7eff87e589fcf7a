//! Step 3: ask the authority, and learn whether this call joins an earlier purchase.

use std::sync::OnceLock;
use std::time::Duration;

use alloy_primitives::B256;
use bursar_config::ExposeSecret;
use bursar_host::{Slot, trace};
use bursar_money::Address;
use bursar_receipt::{
    Assessment, Echo, Outcome, Permit, PlannedPayment, Preview, Proposal, Refusal, Report, Selection, Sender, Terms,
};
use bursar_scheme::{Flow, Offer};
use bursar_wire::x402::{Binding, identifier};
use tokio::time::Instant;

use super::choose::Chosen;
use super::{Buyer, hung_up};
use crate::call::Call;
use crate::enforcement::{Agent, diverged};
use crate::line::Line;
use crate::memory::KeyTurn;
use crate::refusal::unavailable;
use crate::unless;

/// The authority's leave for one attempt at a purchase. Only this module makes one.
pub struct Permitted {
    pub permit: Permit,
    pub binding: Binding,
    /// When this attempt must have ended. After it, the authority takes silence to mean "undelivered".
    pub deadline: Instant,
    pub idempotency_key: Option<String>,
    /// Why this attempt may deliver only a result that is already here.
    obstacle: Option<Refusal>,
    /// The digest of the signature, once this attempt has one.
    signed: OnceLock<B256>,
}

/// What an attempt holds until it has reported.
pub struct Place<'a> {
    _slot: Slot,
    _turn: Option<KeyTurn<'a>>,
}

impl Buyer {
    pub(super) async fn authorize(
        &self,
        call: &Call,
        agent: Agent<'_>,
        chosen: &Chosen,
        selection: Option<Selection>,
        line: &Line,
    ) -> Result<(Place<'_>, Permitted), Refusal> {
        let idempotency_key = call.idempotency_key();
        let ready = self.get_ready(call, agent, &chosen.offer, idempotency_key.clone());
        let (place, assessment) = unless(line.gone(), ready).await.ok_or_else(hung_up)??;

        let deadline = Instant::now() + self.time_allowed(&chosen.offer);
        let proposal = self.priced_proposal(call, agent, &chosen.offer, assessment);
        let proposal = Proposal { echo: chosen.echo.clone(), selection, ..proposal };
        // Not given up if the agent goes: a reservation that nobody reports on would read as "may have been sent".
        let permit = self.peers.authorize(proposal).await?;
        trace::note("bursar.receipt_id", permit.receipt_id);
        trace::note("bursar.target", &call.target.name);
        trace::note("bursar.amount_units", permit.action.payment.amount);
        let (binding, signed) = (chosen.binding(), OnceLock::new());
        Ok((place, Permitted { permit, binding, deadline, idempotency_key, obstacle: None, signed }))
    }

    /// What the authority would say to this call at this price. Nothing is reserved.
    pub async fn preview(&self, call: &Call, agent: Agent<'_>, offer: &Offer) -> Result<Preview, Refusal> {
        let assessment = self.assess(call, agent, offer).await?;
        self.peers.preview(self.priced_proposal(call, agent, offer, assessment)).await
    }

    pub(super) fn sender(&self, call: &Call) -> Sender {
        let (gateway, waited_ms) = (self.memory.heartbeats.gateway, call.wait.elapsed_ms(&self.host));
        Sender { gateway, waited_ms, gives_up_silently: call.wait.may_end_silently }
    }

    fn priced_proposal(&self, call: &Call, agent: Agent, offer: &Offer, assessment: Assessment) -> Proposal {
        let (Assessment { payer, objection, last_signed }, deadline_seconds) =
            (assessment, self.time_allowed(offer).as_secs());
        Proposal { payer, objection, last_signed, deadline_seconds, ..self.proposal(call, agent, offer.into()) }
    }

    /// The call as the authority is shown it, with nothing yet about a payment but the terms.
    pub fn proposal(&self, call: &Call, agent: Agent, terms: Terms) -> Proposal {
        let headers = call.forwarded_headers();
        let headers =
            headers.iter().map(|(name, value)| (name.to_string(), String::from_utf8_lossy(value.as_bytes()).into()));
        Proposal {
            token: agent.identity.token().expose_secret().to_owned(),
            target: call.target.name.clone(),
            url: call.errand().map_or_else(|| call.target.upstream.url().to_string(), |errand| errand.url.to_string()),
            http_method: call.errand().map(|errand| errand.call.method.clone()),
            body: call.body(),
            headers: headers.collect(),
            task: agent.task.map(str::to_owned),
            idempotency_key: call.idempotency_key(),
            payer: Address::ZERO,
            terms,
            echo: Echo::default(),
            selection: None,
            deadline_seconds: 0,
            sender: self.sender(call),
            objection: None,
            last_signed: None,
        }
    }

    /// Everything that could stop a purchase once budget is held, and can be found out before.
    async fn get_ready(
        &self,
        call: &Call,
        agent: Agent<'_>,
        offer: &Offer,
        key: Option<String>,
    ) -> Result<(Place<'_>, Assessment), Refusal> {
        let (memory, principal) = (&self.memory, &agent.identity.principal);
        let full = || unavailable("The gateway has as many purchases under way as `limits.inFlight` allows");
        let slot = memory.in_flight.admit().ok_or_else(full)?;
        // Copies of one keyed call go in turn, so that each joins a purchase whose outcome the authority has heard.
        let turn = match key {
            Some(key) => {
                Some(memory.key_turns.take((principal.iss.clone(), principal.sub.clone(), key, call.digest())).await)
            }
            None => None,
        };
        if self.host.tasks.is_draining() {
            return Err(unavailable("The gateway is shutting down"));
        }
        let assessment = self.assess(call, agent, offer).await?;
        memory.reports.catch_up(principal, || call.digest(), &self.peers).await?;
        Ok((Place { _slot: slot, _turn: turn }, assessment))
    }

    /// Whether steps 4 and 5 would stop this payment. Where a person may be asked to approve it, nothing is taken on trust.
    async fn assess(&self, call: &Call, agent: Agent<'_>, offer: &Offer) -> Result<Assessment, Refusal> {
        let Offer { network, asset, pay_to, amount_units: amount, .. } = *offer;
        let payment =
            PlannedPayment { network, asset, pay_to, amount, validity_seconds: self.validity(offer).as_secs() };
        let mut thresholds = self.payments.enforcement.policy().ceilings().filter_map(|it| it.approval_above_units);
        if thresholds.all(|units| amount <= units) {
            return self.memory.signer.assess(payment, &self.peers).await;
        }
        let assessment = self.memory.signer.assess_afresh(payment, &self.peers).await?;
        let objection = assessment.objection.or_else(|| self.denial(call, agent, offer).map(|_| diverged()));
        Ok(Assessment { objection, ..assessment })
    }

    fn validity(&self, offer: &Offer) -> Duration {
        Duration::from_secs(offer.max_timeout_seconds).min(self.payments.enforcement.policy().max_validity())
    }

    /// A paid call may take as long as its authorization allows. One that is settled first has no such bound.
    fn time_allowed(&self, offer: &Offer) -> Duration {
        let (payments, validity) = (&self.payments, self.validity(offer));
        let least = if offer.flow == Flow::Upfront { payments.upfront_timeout } else { Duration::ZERO };
        Duration::from_secs((validity + payments.grace).max(least).as_secs())
    }
}

impl Permitted {
    pub fn note_signature(&self, digest: B256) {
        self.signed.get_or_init(|| digest);
    }

    /// Keeps this attempt from signing or sending anything.
    pub fn hold_back(&mut self, obstacle: Refusal) {
        self.obstacle = Some(obstacle);
    }

    /// A report of how far this attempt got.
    pub fn report(&self, outcome: Outcome) -> Report {
        Report { signature_digest: self.signed.get().copied(), ..Report::of(&self.permit, outcome) }
    }

    /// The furthest that any earlier attempt got.
    pub fn history(&self) -> Outcome {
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

    /// Whether the vendor said, when the purchase began, that it knows a repeated payment from a new call.
    pub fn vendor_recognises_retries(&self) -> bool {
        identifier::is_advertised(self.permit.echo.extensions.as_ref())
    }

    /// Refuses a join that would run the tool a second time, or send a payment that can no longer be taken.
    pub fn may_be_sent(&self, now_seconds: u64) -> Result<(), Refusal> {
        if let Some(obstacle) = &self.obstacle {
            return Err(obstacle.clone());
        }
        if !self.history().is_safe_to_send() && !self.vendor_recognises_retries() {
            return Err(unavailable("It is not sent again, because this vendor would run the tool a second time"));
        }
        if self.history() == Outcome::NeverSent && now_seconds >= self.permit.action.payment.valid_before {
            return Err(unavailable("This call's payment expired unsent, and the chain has yet to release it"));
        }
        Ok(())
    }
}

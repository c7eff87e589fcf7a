//! A gateway's proposal after the authority has checked it: the action that it amounts to, and the policy's verdict.

use alloy_primitives::{B256, hex};
use bursar_audit::{DecisionRecord, Event};
use bursar_gate::Charge;
use bursar_host::Host;
use bursar_identity::Identity;
use bursar_receipt::{
    Action, Attribution, BudgetKey, CallOrigin, Card, Code, Decision, Echo, GATEWAY_AUDIENCE, ISSUER, Payment,
    PaymentId, Principal, Proposal, Receipt, ReceiptId, Refusal, Selection, Spender, Terms, TokenRef, VERSION,
};
use jiff::Timestamp;
use serde_json::{Map, Value};

use crate::call::ParsedCall;
use crate::credential::{Credential, requesters};
use crate::decision_settings::DecisionSettings;
use crate::denial::Denial;
use crate::ledger::cards;
use crate::ledger::claims::Claims;
use crate::ledger::evidence::Entry;
use crate::lengths::{ARGUMENT_BYTES, DENIED_ARGUMENT_BYTES, cut};
use crate::pause_scope::PauseScope;
use crate::retry::{Retry, RetryKey};

/// Keeps a mistaken deadline from making a receipt that never expires.
const MAX_DEADLINE_SECONDS: u64 = 86_400;
/// The ledger stores the vendor's offer and extensions for every purchase, so their size is limited.
const MAX_ECHO_BYTES: usize = 256 << 10;
/// How far the gateway's and the signer's clocks may run ahead of the authority's.
const CLOCK_SKEW_SECONDS: u64 = 60;

/// An agent whose token has been validated.
#[derive(Clone, Copy)]
pub struct Agent<'a> {
    pub principal: &'a Principal,
    pub claims: &'a Map<String, Value>,
    pub token_ref: TokenRef,
    pub card: Option<&'a Card>,
}

/// All that the ledger needs to decide. It does not hold the agent's token.
#[derive(Clone)]
pub struct CheckedProposal {
    /// The receipt's id, unless the call turns out to be a retry.
    pub id: ReceiptId,
    pub time: Timestamp,
    /// `time`, in whole seconds.
    pub now: u64,
    pub trace: Option<[u8; 16]>,
    /// When the gateway will have finished with the call.
    pub deadline: u64,
    pub action: Action,
    pub digest: B256,
    pub target: String,
    pub task: Option<String>,
    pub echo: Echo,
    pub echo_json: String,
    pub payment_id: PaymentId,
    pub claims: Claims,
    pub teams: Vec<String>,
    pub credential: Credential,
    pub retry: Retry,
    pub sender: CallOrigin,
    /// Whether it has already waited to see if other gateways with identical purchases have crashed. It waits only
    /// once.
    pub has_waited: bool,
    /// Whether its wallet has been read again for it.
    pub has_fresh_funds: bool,
    pub last_signed: Option<ReceiptId>,
    /// Why the signer or the enforcement point would refuse it, if either would.
    pub objection: Option<Refusal>,
    pub verdict: Result<bursar_gate::Permit, Denial>,
    pub selection: Option<Selection>,
    /// The call's arguments. They are kept only if an approver or the evidence needs them.
    pub arguments: Option<String>,
    /// Every name that the token gives the agent and those it acts for. Empty unless an approval is needed.
    pub requesters: Vec<String>,
    pub decision_settings: DecisionSettings,
    /// A permit that needs no approval is signed in advance, so that signing does not hold up the ledger's one writer.
    /// It is used only if the ledger reserves the budget.
    pub presigned: Option<SignedDecision>,
}

/// A signed receipt, and the evidence entry that contains it.
#[derive(Clone)]
pub struct SignedDecision {
    pub receipt: String,
    pub entry: Entry,
}

impl CheckedProposal {
    /// Reads the call and the vendor's terms, and asks the policy for its verdict unless the call is `frozen`.
    pub fn new(
        proposal: Proposal,
        agent: Agent,
        frozen: Option<Denial>,
        decision_settings: &DecisionSettings,
        host: &Host,
    ) -> Result<Self, Refusal> {
        let (call, time) = (ParsedCall::read(&proposal)?, host.clock.now());
        let Terms { network, asset, pay_to, amount, .. } = proposal.terms;
        let purchase = bursar_gate::Purchase {
            claims: agent.claims,
            target: &proposal.target,
            tool: &call.request.name,
            arguments: call.arguments(),
            task: proposal.task.as_deref(),
            network,
            asset,
            pay_to,
            amount_units: amount,
        };
        let by_policy = || {
            let permit = decision_settings.policy.decide(&purchase, time)?;
            match agent.card.filter(|card| card.own.limit.currency != permit.value.currency) {
                Some(card) => Err(Denial::card_has_other_currency(&permit, card)),
                None => Ok(permit),
            }
        };
        let (terms, verdict) = (proposal.terms.clone(), frozen.map_or_else(by_policy, Err));
        let checked = Self::with_verdict(proposal, call, verdict, agent, decision_settings, time, host);
        check_supported(&terms, &checked.echo_json).map(|()| checked)
    }

    /// Builds the action for a call whose verdict was reached at `time`.
    pub fn with_verdict(
        proposal: Proposal,
        call: ParsedCall,
        verdict: Result<bursar_gate::Permit, Denial>,
        agent: Agent,
        decision_settings: &DecisionSettings,
        time: Timestamp,
        host: &Host,
    ) -> Self {
        let Proposal { target, task, idempotency_key, payer, terms, echo, selection, .. } = proposal;
        let millis = u64::try_from(time.as_millisecond()).unwrap_or(0);
        let now = millis / 1000;
        let needs_approval = verdict.as_ref().is_ok_and(|permit| permit.needs_approval);
        let arguments = (needs_approval || decision_settings.keeps_arguments).then(|| call.arguments_as_written());

        let valid_before = now + terms.max_timeout_seconds.min(decision_settings.policy.max_validity().as_secs());
        let payment = Payment::for_terms(&terms, payer, valid_before);
        let retry_key = RetryKey::new(agent.principal, &call.repeated, idempotency_key.as_deref());
        let action = Action { v: VERSION, principal: agent.principal.clone(), request: call.request, payment };
        Self {
            id: ReceiptId::new(millis, host.entropy.bytes()),
            time,
            now,
            trace: trace_id(),
            // `now` is rounded down, so one second is added to give the gateway all of its time.
            deadline: now + 1 + proposal.deadline_seconds.min(MAX_DEADLINE_SECONDS),
            digest: action.digest(),
            retry: Retry::new(retry_key, agent.card, proposal.sender, millis),
            sender: proposal.sender,
            has_waited: false,
            has_fresh_funds: false,
            last_signed: proposal.last_signed,
            objection: proposal.objection,
            action,
            target,
            task,
            echo_json: serde_json::to_string(&echo).expect("JSON values serialise"),
            echo,
            payment_id: PaymentId::new(host.entropy.bytes()),
            claims: Claims::new(agent.claims, now),
            teams: decision_settings.team_claim.teams_of(agent.claims),
            credential: Credential { token_ref: agent.token_ref, card: agent.card.cloned() },
            verdict,
            selection,
            arguments,
            requesters: if needs_approval { requesters(agent.principal, agent.claims, agent.card) } else { Vec::new() },
            decision_settings: decision_settings.clone(),
            presigned: None,
        }
    }

    pub fn policy_version(&self) -> &str {
        self.decision_settings.policy.version()
    }

    /// Signs the permit in advance, if the policy permits the call with no approval.
    pub fn presign(self) -> Self {
        let is_plain = self.verdict.as_ref().is_ok_and(|permit| !permit.needs_approval);
        Self { presigned: is_plain.then(|| self.sign_decision(None, None)), ..self }
    }

    /// Signs a decision: a permit, unless there is a denial.
    pub fn sign_decision(&self, denial: Option<&Denial>, approval: Option<&str>) -> SignedDecision {
        let (permit, is_permitted) = (self.verdict.as_ref().ok(), denial.is_none());
        let decision = if is_permitted { Decision::Permit } else { Decision::Deny };
        let receipt =
            self.sign_receipt(self.id, is_permitted.then_some(&self.payment_id), self.digest, self.policy_version());
        let arguments = self.arguments.as_deref().filter(|_| self.decision_settings.keeps_arguments);
        let kept_bytes = if is_permitted { ARGUMENT_BYTES } else { DENIED_ARGUMENT_BYTES };
        let decided = DecisionRecord {
            receipt_id: self.id,
            trace_id: self.trace.map(hex::encode),
            decision,
            code: denial.map(|denial| denial.code),
            reason: denial.map(|denial| denial.message.clone()),
            target: self.target.clone(),
            task: self.task.clone(),
            action: self.action.clone(),
            nonce: is_permitted.then(|| self.id.nonce(self.digest)),
            policy_version: self.policy_version().to_owned(),
            rule: denial.map_or(permit.map(|it| &it.rule), |denial| denial.rule.as_ref()).cloned(),
            value: permit.map(|permit| permit.value),
            budgets: if is_permitted { self.budget_keys() } else { Vec::new() },
            card_id: self.credential.card_id(),
            approval_id: approval.map(str::to_owned),
            selection: self.selection.clone(),
            arguments: arguments.map(|whole| cut(whole, kept_bytes).to_owned()),
            arguments_cut: arguments.is_some_and(|whole| whole.len() > kept_bytes),
            receipt: receipt.clone(),
        };
        SignedDecision { receipt, entry: Entry::new(&Event::Decision(Box::new(decided)), self.time) }
    }

    /// Signs a receipt: a permit if there is a `payment_id`, and otherwise a denial.
    pub fn sign_receipt(
        &self,
        id: ReceiptId,
        payment_id: Option<&PaymentId>,
        digest: B256,
        policy_version: &str,
    ) -> String {
        self.decision_settings.key.sign_receipt(&Receipt {
            v: VERSION,
            receipt_id: id,
            decision: if payment_id.is_some() { Decision::Permit } else { Decision::Deny },
            canonical_digest: digest,
            policy_version: policy_version.to_owned(),
            // The ledger files a reservation under its receipt's id.
            reservation_ref: payment_id.map(|_| id.to_string()),
            payment_id_digest: payment_id.map(PaymentId::digest),
            issuer: ISSUER.to_owned(),
            audience: GATEWAY_AUDIENCE.to_owned(),
            issued_at: self.now,
            expires_at: self.expires_at(),
        })
    }

    /// When the receipt and the grant expire. They last for as long as the gateway may work on this attempt.
    pub fn expires_at(&self) -> u64 {
        self.deadline + CLOCK_SKEW_SECONDS
    }

    pub fn spender(&self) -> Spender<'_> {
        Spender { principal: &self.action.principal, card: self.credential.card.as_ref() }
    }

    pub fn pause_scope(&self) -> PauseScope {
        let lineage = self.credential.card.iter().flat_map(Card::limits).map(|card| card.id);
        PauseScope::of(&self.target, &self.action.principal, lineage)
    }

    /// The limits of its card and that card's ancestors, which it must fit as it does its budgets.
    pub fn card_charges(&self) -> impl Iterator<Item = Charge> {
        self.credential.card.iter().flat_map(Card::limits).map(cards::charge)
    }

    pub fn budget_keys(&self) -> Vec<BudgetKey> {
        let charges = self.verdict.iter().flat_map(|permit| &permit.charges);
        charges.map(|charge| BudgetKey { budget: charge.budget.clone(), key: charge.key.clone() }).collect()
    }

    pub fn attribution(&self) -> Attribution {
        Attribution {
            target: self.target.clone(),
            task: self.task.clone(),
            claims: Some(self.claims.digest),
            retry_key: self.retry.key.is_explicit.then_some(self.retry.key.digest),
            policy_version: self.policy_version().to_owned(),
            budgets: self.budget_keys(),
            card: self.credential.card_id(),
        }
    }
}

impl<'a> From<&'a Identity> for Agent<'a> {
    fn from(Identity { principal, claims, token_ref, card, .. }: &'a Identity) -> Self {
        Self { principal, claims, token_ref: *token_ref, card: card.as_ref() }
    }
}

impl<'a> Agent<'a> {
    pub fn spender(self) -> Spender<'a> {
        Spender { principal: self.principal, card: self.card }
    }
}

/// The trace id of the request that is being handled.
pub fn trace_id() -> Option<[u8; 16]> {
    bursar_host::trace::id().map(|trace| trace.to_bytes())
}

fn check_supported(terms: &Terms, echo_json: &str) -> Result<(), Refusal> {
    let fault = if terms.instrument.is_none() {
        "it names no scheme".to_owned()
    } else if terms.max_timeout_seconds == 0 {
        "it leaves no time in which to settle".to_owned()
    } else if echo_json.len() > MAX_ECHO_BYTES {
        format!("it is over {} KiB", MAX_ECHO_BYTES >> 10)
    } else {
        return Ok(());
    };
    Err(Refusal::new(
        Code::UnsupportedTerms,
        format!("The vendor's offer cannot be paid: {fault}. Use another vendor."),
    ))
}

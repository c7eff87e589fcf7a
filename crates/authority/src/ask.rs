//! A proposal once the authority has checked it for itself: the action, and what the gate says of it.

use alloy_primitives::{B256, hex};
use bursar_audit::{Decided, Event};
use bursar_gate::DenialCode;
use bursar_host::Host;
use bursar_receipt::{
    Action, Attribution, BudgetKey, Code, Decision, Echo, Payment, PaymentId, Principal, Proposal, ReceiptId, Refusal,
    Selection, Terms, VERSION,
};
use jiff::Timestamp;
use serde_json::{Map, Value};

use crate::call::Call;
use crate::config::Procedure;
use crate::ledger::claims::Claims;
use crate::ledger::evidence::Entry;
use crate::receipts::Notary;
use crate::retry::{Retry, RetryKey};

/// Keeps a mistaken deadline from making a receipt that never expires.
const MAX_DEADLINE_SECONDS: u64 = 86_400;
/// The ledger keeps a vendor's words for every purchase, so it bounds them.
const MAX_ECHO_BYTES: usize = 256 << 10;

/// An agent whose token has been validated.
#[derive(Clone, Copy)]
pub struct Agent<'a> {
    pub principal: &'a Principal,
    pub claims: &'a Map<String, Value>,
}

/// All that the ledger needs to decide. It does not hold the agent's token.
#[derive(Clone)]
pub struct Ask {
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
    pub retry: Retry,
    /// Whether identical purchases at other gateways have been looked into, so that it need not wait for them again.
    pub has_waited: bool,
    pub last_signed: Option<ReceiptId>,
    /// Why the signer or the enforcement point would stop it.
    pub objection: Option<Refusal>,
    pub verdict: Result<bursar_gate::Permit, Denial>,
    pub selection: Option<Selection>,
    /// Only where an approver or the evidence needs them.
    pub arguments: Option<String>,
    /// The names that the token gives to whoever asks. Only where an approval is needed.
    pub requesters: Vec<String>,
    pub procedure: Procedure,
    /// The papers of a plain permit. They are made beforehand, since every other call waits for the ledger's writer,
    /// and go nowhere unless the ledger rules so.
    pub foreseen: Option<Papers>,
}

/// A signed receipt and the record that holds it.
#[derive(Clone)]
pub struct Papers {
    pub receipt: String,
    pub entry: Entry,
}

/// A "no" that goes on record.
#[derive(Clone)]
pub struct Denial {
    pub code: Code,
    pub rule: Option<String>,
    pub message: String,
    pub approval: Option<String>,
}

impl Ask {
    /// A call with its vendor's terms, as the policy judges it.
    pub fn new(proposal: Proposal, agent: Agent, procedure: &Procedure, host: &Host) -> Result<Self, Refusal> {
        let (call, time) = (Call::read(&proposal)?, host.clock.now());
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
        let (terms, verdict) = (proposal.terms.clone(), procedure.policy.decide(&purchase, time).map_err(Denial::from));
        let ask = Self::judged(proposal, call, verdict, agent, procedure, time, host);
        check_supported(&terms, &ask.echo_json).map(|()| ask)
    }

    /// A call that has been judged at `time`.
    pub fn judged(
        proposal: Proposal,
        call: Call,
        verdict: Result<bursar_gate::Permit, Denial>,
        agent: Agent,
        procedure: &Procedure,
        time: Timestamp,
        host: &Host,
    ) -> Self {
        let Proposal { target, task, idempotency_key, payer, terms, echo, selection, .. } = proposal;
        let millis = u64::try_from(time.as_millisecond()).unwrap_or(0);
        let now = millis / 1000;
        let needs_approval = verdict.as_ref().is_ok_and(|permit| permit.needs_approval);
        let arguments = (needs_approval || procedure.keeps_arguments).then(|| call.arguments_as_written());

        let valid_before = now + terms.max_timeout_seconds.min(procedure.policy.max_validity().as_secs());
        let payment = Payment::meeting(&terms, payer, valid_before);
        let retry_key = RetryKey::new(agent.principal, &call.repeated, idempotency_key.as_deref());
        let action = Action { v: VERSION, principal: agent.principal.clone(), request: call.request, payment };
        Self {
            id: ReceiptId::new(millis, host.entropy.bytes()),
            time,
            now,
            trace: trace_id(),
            // `now` is rounded down, and the gateway is owed the whole of its time.
            deadline: now + 1 + proposal.deadline_seconds.min(MAX_DEADLINE_SECONDS),
            digest: action.digest(),
            retry: Retry::new(retry_key, proposal.sender, millis),
            has_waited: false,
            last_signed: proposal.last_signed,
            objection: proposal.objection,
            action,
            target,
            task,
            echo_json: serde_json::to_string(&echo).expect("JSON values serialise"),
            echo,
            payment_id: PaymentId::new(host.entropy.bytes()),
            claims: Claims::new(agent.claims),
            verdict,
            selection,
            arguments,
            requesters: if needs_approval { agent.names() } else { Vec::new() },
            procedure: procedure.clone(),
            foreseen: None,
        }
    }

    pub fn policy_version(&self) -> &str {
        self.procedure.policy.version()
    }

    /// Makes the papers that it will most likely need.
    pub fn prepared(self) -> Self {
        let is_plain = self.verdict.as_ref().is_ok_and(|permit| !permit.needs_approval);
        Self { foreseen: is_plain.then(|| self.papers(None, None)), ..self }
    }

    /// Signs a decision: a permit, unless there is a denial.
    pub fn papers(&self, denial: Option<&Denial>, approval: Option<&str>) -> Papers {
        let (permit, is_permitted) = (self.verdict.as_ref().ok(), denial.is_none());
        let decision = if is_permitted { Decision::Permit } else { Decision::Deny };
        let receipt = Notary::new(self).receipt(
            self.id,
            is_permitted.then_some(&self.payment_id),
            self.digest,
            self.policy_version(),
        );
        let decided = Decided {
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
            approval_id: approval.map(str::to_owned),
            selection: self.selection.clone(),
            arguments: self.arguments.as_ref().filter(|_| self.procedure.keeps_arguments).cloned(),
            receipt: receipt.clone(),
        };
        Papers { receipt, entry: Entry::new(&Event::Decision(Box::new(decided)), self.time) }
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
        }
    }
}

impl Agent<'_> {
    /// Each name for the agent, and for anyone in the chain of delegation (RFC 8693's `act`) that it is part of.
    fn names(self) -> Vec<String> {
        let parties = std::iter::successors(Some(self.claims), |party| party.get("act")?.as_object());
        let named = parties.flat_map(|party| ["sub", "email", "preferred_username"].map(|claim| party.get(claim)));
        let whole = format!("{}#{}", self.principal.iss, self.principal.sub);
        named.flatten().filter_map(Value::as_str).map(str::to_owned).chain([whole]).collect()
    }
}

impl From<Denial> for Refusal {
    fn from(Denial { code, message, approval, .. }: Denial) -> Self {
        Self { approval_id: approval, ..Self::new(code, message) }
    }
}

impl From<bursar_gate::Denial> for Denial {
    fn from(bursar_gate::Denial { code, rule, message }: bursar_gate::Denial) -> Self {
        let code = match code {
            DenialCode::PolicyDenied => Code::PolicyDenied,
            DenialCode::PayeeNotAllowed => Code::PayeeNotAllowed,
            DenialCode::CeilingExceeded => Code::CeilingExceeded,
        };
        Self { code, rule, message, approval: None }
    }
}

/// The trace of the request that this task works for.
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

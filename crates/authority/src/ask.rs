//! A proposal once the authority has checked it for itself: the action, and what the gate says of it.

use alloy_primitives::B256;
use bursar_edge::{Host, Identity};
use bursar_gate::{DenialCode, Policy};
use bursar_receipt::{Action, Code, Echo, Payment, Proposal, ReceiptId, Refusal, Terms, VERSION};

use crate::{call::Call, purchase::RetryKey};

/// Keeps a mistaken deadline from making a receipt that never expires.
const MAX_DEADLINE_SECONDS: u64 = 86_400;
/// The ledger keeps a vendor's words for every purchase, so it bounds them.
const MAX_ECHO_BYTES: usize = 256 << 10;

/// All that the ledger needs to decide. It holds neither the agent's token nor its arguments.
pub struct Ask {
    /// The receipt's id, unless the call turns out to be a retry.
    pub id: ReceiptId,
    pub now: u64,
    /// When the gateway will have finished with the call.
    pub deadline: u64,
    pub action: Action,
    pub digest: B256,
    pub target: String,
    pub task: Option<String>,
    pub echo: Echo,
    pub echo_json: String,
    pub retry: RetryKey,
    pub policy_version: String,
    pub verdict: Result<bursar_gate::Permit, Denial>,
}

/// A "no" that goes on record.
#[derive(Clone)]
pub struct Denial {
    pub code: Code,
    pub rule: Option<String>,
    pub message: String,
}

impl Ask {
    pub fn new(proposal: Proposal, agent: &Identity, policy: &Policy, host: &Host) -> Result<Self, Refusal> {
        let call = Call::read(&proposal)?;
        let Proposal { target, task, idempotency_key, payer, terms, echo, deadline_seconds, .. } = proposal;
        let echo_json = serde_json::to_string(&echo).expect("JSON values serialise");
        check_supported(&terms, &echo_json)?;

        let Terms { scheme, network, asset, pay_to, amount, max_timeout_seconds } = terms;
        let instant = host.clock.now();
        let millis = u64::try_from(instant.as_millisecond()).unwrap_or(0);
        let now = millis / 1000;
        let purchase = bursar_gate::Purchase {
            claims: &agent.claims,
            target: &target,
            tool: &call.request.name,
            arguments: call.arguments(),
            task: task.as_deref(),
            network,
            asset,
            pay_to,
            amount_units: amount,
        };
        let verdict = policy.decide(&purchase, instant).map_err(Denial::from);

        let valid_before = now + max_timeout_seconds.min(policy.max_validity().as_secs());
        let payment = Payment { scheme, network, asset, payer, pay_to, amount, valid_after: 0, valid_before };
        let action = Action { v: VERSION, principal: agent.principal.clone(), request: call.request, payment };
        Ok(Self {
            id: ReceiptId::new(millis, host.entropy.bytes()),
            now,
            // `now` is rounded down, and the gateway is owed the whole of its time.
            deadline: now + 1 + deadline_seconds.min(MAX_DEADLINE_SECONDS),
            digest: action.digest(),
            retry: RetryKey::new(&action.principal, &action.request, idempotency_key.as_deref()),
            action,
            target,
            task,
            echo,
            echo_json,
            policy_version: policy.version().to_owned(),
            verdict,
        })
    }
}

impl From<bursar_gate::Denial> for Denial {
    fn from(bursar_gate::Denial { code, rule, message }: bursar_gate::Denial) -> Self {
        let code = match code {
            DenialCode::PolicyDenied => Code::PolicyDenied,
            DenialCode::PayeeNotAllowed => Code::PayeeNotAllowed,
            DenialCode::CeilingExceeded => Code::CeilingExceeded,
        };
        Self { code, rule, message }
    }
}

fn check_supported(terms: &Terms, echo_json: &str) -> Result<(), Refusal> {
    let fault = if terms.scheme != "exact" {
        "its scheme is not `exact`".to_owned()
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

//! The enforcement point: the last check before a payment leaves.
//!
//! It is given the request as it will be sent, and believes nothing that an earlier step worked out. It derives the
//! action from those bytes, and lets them go only if a receipt permits exactly that action.

mod outgoing;

use bursar_gate::{Policy, Purchase};
use bursar_identity::Identity;
use bursar_receipt::{Action, Code, Receipt, ReceiptKeys, Refusal, VERSION, Verified};
use bytes::Bytes;
use http::Request;
use jiff::Timestamp;

use self::outgoing::Outgoing;

/// The authority's public keys, and the gateway's own copy of the policy.
#[derive(Clone)]
pub struct EnforcementPoint {
    keys: ReceiptKeys,
    policy: Policy,
}

/// Who is asking, as established on entry.
#[derive(Clone, Copy)]
pub struct Agent<'a> {
    /// From its verified token.
    pub identity: &'a Identity,
    /// Its `Bursar-Task` header, which the policy may read and the vendor never sees.
    pub task: Option<&'a str>,
}

/// A paid request that may leave. Only [`EnforcementPoint::clear`] makes one, and nothing can change it.
pub struct Cleared {
    request: Request<Bytes>,
    receipt: Verified<Receipt>,
}

impl EnforcementPoint {
    /// One that trusts these keys and applies this policy.
    pub fn new(keys: ReceiptKeys, policy: Policy) -> Self {
        Self { keys, policy }
    }

    /// The gateway's copy of the policy.
    pub fn policy(&self) -> &Policy {
        &self.policy
    }

    /// Judges `request`, which is about to go to the target named `target`, under the signed `receipt`.
    pub fn clear(
        &self,
        request: Request<Bytes>,
        target: &str,
        agent: Agent,
        receipt: &str,
        now: Timestamp,
    ) -> Result<Cleared, Refusal> {
        let receipt = self.keys.verify_receipt(receipt, now.as_second().try_into().unwrap_or(u64::MAX));
        let receipt = receipt.map_err(|why| {
            let advice = "Ask an operator to check the gateway's `receiptKeys` and clock.";
            Refusal::new(Code::ReceiptInvalid, format!("The receipt is not accepted: {why}. {advice}"))
        })?;
        let readings = [Outgoing::as_tool_call, Outgoing::as_plain_request];
        let mut readings = readings.into_iter().filter_map(|read| read(&request, self.policy.assets()));
        let outgoing = readings.find(|outgoing| is_approved(outgoing, agent, &receipt));
        let outgoing = outgoing.ok_or_else(|| Refusal::new(Code::DigestMismatch, DIFFERS))?;
        // A permit receipt already stands for any approval that the policy asks for.
        self.policy.decide(&purchase(&outgoing, target, agent), now).map_err(|_| diverged())?;
        Ok(Cleared { request, receipt })
    }
}

impl Cleared {
    /// The request, byte for byte as it was judged.
    pub fn request(&self) -> &Request<Bytes> {
        &self.request
    }

    /// The receipt that permits it.
    pub fn receipt(&self) -> &Receipt {
        &self.receipt
    }
}

const DIFFERS: &str = "The request that was about to leave is not the one that was approved, so it was stopped. \
                       Tell an operator.";

/// The refusal of a call that only the gateway's copy of the policy denies.
pub(crate) fn diverged() -> Refusal {
    let message = "The authority's policy allows this call, but the gateway's copy of the policy denies it. \
                   Ask an operator to bring the two into line.";
    Refusal::new(Code::PolicyDiverged, message)
}

fn is_approved(Outgoing { request, paid, .. }: &Outgoing, agent: Agent, receipt: &Verified<Receipt>) -> bool {
    let principal = agent.identity.principal.clone();
    let action = Action { v: VERSION, principal, request: request.clone(), payment: paid.payment.clone() };
    action.digest() == receipt.canonical_digest
        && paid.nonce == receipt.nonce()
        && paid.identifier.as_ref().is_none_or(|id| Some(id.digest()) == receipt.payment_id_digest)
}

fn purchase<'a>(outgoing: &'a Outgoing, target: &'a str, agent: Agent<'a>) -> Purchase<'a> {
    let payment = &outgoing.paid.payment;
    Purchase {
        claims: &agent.identity.claims,
        target,
        tool: &outgoing.request.name,
        arguments: outgoing.arguments(),
        task: agent.task,
        network: payment.network,
        asset: payment.asset,
        pay_to: payment.pay_to,
        amount_units: payment.amount,
    }
}

//! The enforcement point: the last check before a payment leaves.
//!
//! It is given the request as it will be sent, and believes nothing that an earlier step worked out. It derives the
//! action from those bytes, and lets them go only if a receipt permits exactly that action.

use alloy_primitives::B256;
use bursar_edge::{Crossing, Identity};
use bursar_gate::{Policy, Purchase};
use bursar_receipt::{Action, Code, Receipt, ReceiptKeys, Refusal, VERSION, Verified};
use bursar_wire::mcp::Message;
use bursar_wire::x402::{Offer, Payment};
use bytes::Bytes;
use http::{Method, Request};
use jiff::Timestamp;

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
        let outgoing = Outgoing::read(&request, agent).filter(|outgoing| outgoing.is_approved_by(&receipt));
        let outgoing = outgoing.ok_or_else(|| Refusal::new(Code::DigestMismatch, DIFFERS))?;
        // A permit receipt already stands for any approval that the policy asks for.
        self.policy
            .decide(&outgoing.purchase(target, agent), now)
            .map_err(|_| Refusal::new(Code::PolicyDiverged, DIVERGED))?;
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
const DIVERGED: &str = "The authority permitted this payment, but the gateway's copy of the policy denies it. \
                        Ask an operator to bring the two into line.";

/// What a request's own bytes say.
struct Outgoing {
    call: Message,
    action: Action,
    nonce: B256,
    payment_identifier: Option<String>,
}

impl Outgoing {
    /// `None` if it is not one tool call with one payment, or if a vendor could read it in two ways.
    fn read(request: &Request<Bytes>, agent: Agent) -> Option<Self> {
        // The agent's depth was limited on entry, and the payment has since been nested inside.
        let call = Message::parse(request.body().clone(), u8::MAX).ok()?;
        let headers = request.headers();
        call.check_headers(headers).ok()?;
        if request.method() != Method::POST || repeats_a_decisive_header(request) {
            return None;
        }
        let Payment { accepted, authorization, id, json, .. } = Payment::carried(headers, &call).ok()??;
        let offer = Offer::read(&json["accepted"]).ok()?;
        if offer.pay_to != authorization.to || accepted.amount != authorization.value {
            return None;
        }
        let action = Action {
            v: VERSION,
            principal: agent.identity.principal.clone(),
            request: bursar_receipt::Request {
                url: request.uri().to_string(),
                method: call.method()?.to_owned(),
                name: call.tool()?.to_owned(),
                params_digest: call.params_digest(&Crossing::Mcp.outward(headers)),
            },
            payment: bursar_receipt::Payment {
                scheme: accepted.scheme,
                network: offer.network,
                asset: offer.asset,
                payer: authorization.from,
                pay_to: authorization.to,
                amount: authorization.value.try_into().ok()?,
                valid_after: authorization.valid_after.try_into().ok()?,
                valid_before: authorization.valid_before.try_into().ok()?,
            },
        };
        Some(Self { call, action, nonce: authorization.nonce, payment_identifier: id })
    }

    fn is_approved_by(&self, receipt: &Verified<Receipt>) -> bool {
        self.action.digest() == receipt.canonical_digest
            && self.nonce == receipt.nonce()
            && self.payment_identifier.as_ref().is_none_or(|id| *id == receipt.receipt_id.payment_identifier())
    }

    fn purchase<'a>(&'a self, target: &'a str, agent: Agent<'a>) -> Purchase<'a> {
        let Action { request, payment, .. } = &self.action;
        Purchase {
            claims: &agent.identity.claims,
            target,
            tool: &request.name,
            arguments: self.call.arguments(),
            task: agent.task,
            network: payment.network,
            asset: payment.asset,
            pay_to: payment.pay_to,
            amount_units: payment.amount,
        }
    }
}

/// Only the first of two would have been checked, and a vendor may read the second.
fn repeats_a_decisive_header(request: &Request<Bytes>) -> bool {
    let is_repeated = |name| request.headers().get_all(name).iter().nth(1).is_some();
    ["payment-signature", "mcp-method", "mcp-name", "mcp-protocol-version"].into_iter().any(is_repeated)
}

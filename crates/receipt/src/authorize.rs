//! What the gateway asks of the authority, and tells it afterwards.
//!
//! A *purchase* is one receipt id, one action and at most one transfer. Each agent call that is given it, the first or
//! a retry that joins, is an *attempt*, with a number of its own and a [`Report`] of its own.

use alloy_primitives::{Address, B256};
use async_trait::async_trait;
use bytes::Bytes;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::text::base64url;
use crate::{
    Action, ApprovalId, ApprovalQuery, ApprovalState, BudgetLeft, BudgetQuery, CallOrigin, CardRequest, CardRow,
    CardStatus, Code, Heartbeat, OwnApproval, PaymentId, Preview, PurchaseLookup, ReceiptId, Refusal, RefusalCount,
    Restrictions, Selection, Terms,
};

/// The authority, in this process or across the network.
#[async_trait]
pub trait Authorize: Send + Sync {
    /// Reserves budget for a new purchase, or joins an earlier one.
    async fn authorize(&self, proposal: Proposal) -> Result<Permit, Refusal>;

    /// Records how an attempt ended, and says how many attempts the purchase has had. A report may be lost, doubled or
    /// late: none moves money or frees budget.
    async fn report(&self, report: Report) -> Result<u32, Refusal>;

    /// Notes that a gateway is still at work on its purchases.
    async fn heartbeat(&self, heartbeat: Heartbeat) -> Result<(), Refusal>;

    /// The freezes and the revocations in force.
    async fn restrictions(&self) -> Result<Restrictions, Refusal>;

    /// The card whose token has this [digest](crate::CardToken::digest).
    async fn find_card(&self, token_digest: B256) -> Result<CardStatus, Refusal>;

    /// Issues, lists or revokes cards for an agent or a card. The answer is empty if the caller has no such card.
    async fn cards(&self, request: CardRequest) -> Result<Vec<CardRow>, Refusal>;

    /// Refuses a call that a freeze or a deny rule stops at any price, and records the denial. The proposal's terms
    /// are [unquoted](Terms::unquoted), since no vendor has seen the call.
    async fn screen(&self, proposal: Proposal) -> Result<(), Refusal>;

    /// Adds refusals that the gateway gave by itself to the ledger's counts. Sent twice, they count twice.
    async fn count_refusals(&self, counts: Vec<RefusalCount>) -> Result<(), Refusal>;

    /// The index of the request that already has a purchase. With an idempotency key, that is the purchase which the
    /// key is bound to. Without one, it is a purchase that a retry could join now.
    async fn recall(&self, recall: PurchaseLookup) -> Result<Option<usize>, Refusal>;

    /// What [`authorize`](Self::authorize) would say to a new purchase. Nothing is reserved or recorded.
    async fn preview(&self, proposal: Proposal) -> Result<Preview, Refusal>;

    /// An agent's own approvals.
    async fn approvals(&self, query: ApprovalQuery) -> Result<Vec<OwnApproval>, Refusal>;

    /// Those of these approvals that no longer wait for a person. Nothing is recorded.
    async fn closed_approvals(&self, ids: Vec<ApprovalId>) -> Result<Vec<(ApprovalId, ApprovalState)>, Refusal>;

    /// The totals that apply to an agent whatever it calls.
    async fn budgets(&self, query: BudgetQuery) -> Result<Vec<BudgetLeft>, Refusal>;
}

/// A call that a vendor wants paid for. It holds the agent's token and arguments, so it has no `Debug`.
#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Proposal {
    /// The agent's bearer token, which the authority validates for itself.
    pub token: String,
    /// The target's name in the policy.
    pub target: String,
    /// Where the call goes.
    pub url: String,
    /// Set for a plain HTTP request, whose `url` then includes the query and whose `body` is any bytes.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub http_method: Option<String>,
    /// The unpaid request's body, which the authority parses for itself.
    #[serde(with = "base64url")]
    pub body: Bytes,
    /// The agent's headers that go to the vendor, as names and values.
    pub headers: Vec<(String, String)>,
    /// The agent's `Bursar-Task` header.
    pub task: Option<String>,
    /// The agent's idempotency key, from either carrier.
    pub idempotency_key: Option<String>,
    /// The signer's wallet.
    pub payer: Address,
    /// The offer that the gateway chose.
    pub terms: Terms,
    /// That offer exactly as the vendor wrote it.
    pub echo: Echo,
    /// The other quotes, if the call came through a route.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub selection: Option<Selection>,
    /// How long from now the gateway may work on this call. With no report by then, it counts as undelivered.
    /// It is a span and not an instant so that the two roles' clocks need not agree.
    pub deadline_seconds: u64,
    /// Where and when the call arrived.
    #[serde(default)]
    pub sender: CallOrigin,
    /// A refusal that the payment would meet after its permit, such as a signer's limit. If set, a new purchase is
    /// denied at once, and nobody is asked to approve it.
    pub objection: Option<Refusal>,
    /// The newest purchase that the signer is known to have signed for.
    pub last_signed: Option<ReceiptId>,
}

/// The parts of a challenge that a payment must repeat exactly. The authority keeps them and does not read them.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Echo {
    /// The chosen element of `accepts`.
    pub offer: Value,
    /// The challenge's `resource`.
    pub resource: Option<Value>,
    /// The challenge's `extensions`.
    pub extensions: Option<Value>,
    /// The challenge's `x402Version`. The first release did not store it.
    #[serde(default, rename = "x402Version", skip_serializing_if = "Option::is_none")]
    pub x402_version: Option<u64>,
}

/// Permission to pay. When a retry joins a purchase, `action` and `echo` are the earlier purchase's, whatever the
/// vendor asks now.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Permit {
    /// Names the purchase.
    pub receipt_id: ReceiptId,
    /// Names this attempt at it, from 1. The [`Report`] repeats it.
    pub attempt: u32,
    /// The signed [`Receipt`](crate::Receipt), for the enforcement point.
    pub receipt: String,
    /// The signed [`Grant`](crate::Grant), for the signer.
    pub grant: String,
    /// What was approved.
    pub action: Action,
    /// What the payment must repeat.
    pub echo: Echo,
    /// The id that the payment carries, where the vendor takes one.
    pub payment_id: PaymentId,
    /// What is known so far, if this attempt joins an earlier purchase.
    pub earlier: Option<EarlierAttempts>,
}

/// What became of all the earlier attempts at a purchase.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct EarlierAttempts {
    /// The furthest that any of them got. One that has not reported counts as [`Outcome::Unknown`].
    pub outcome: Outcome,
    /// Whether the chain shows the transfer. If not, the payment is still held.
    pub settled: bool,
    /// The chain's transaction once `settled`; until then the one that the vendor claimed.
    pub transaction: Option<B256>,
    /// The vendor's last reason for giving no result.
    pub reason: Option<String>,
}

/// How far an attempt got. The order matters: of several outcomes, the greatest is the one that stands.
#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Serialize,
    Deserialize,
    strum::Display,
    strum::EnumString,
    strum::IntoStaticStr,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Outcome {
    /// This attempt certainly sent no payment.
    NeverSent,
    /// The payment left, and the vendor's last answer was "pending: send it again".
    Pending,
    /// The payment may have left, and no result came.
    Unknown,
    /// The agent hung up, and the payment may have left. Report this at once: until the authority knows, it takes
    /// the agent's retry for a second purchase.
    Undelivered,
    /// The result was sent, but so late that the client may have timed out without saying so.
    Unread,
    /// The agent got the result.
    Delivered,
}

impl Outcome {
    /// Whether a payment with this history may go even to a vendor that does not advertise `payment-identifier`.
    pub fn is_safe_to_send(self) -> bool {
        self <= Self::Pending
    }
}

/// How one attempt ended. An attempt may report more than once.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Report {
    /// From the [`Permit`].
    pub receipt_id: ReceiptId,
    /// From the [`Permit`].
    pub attempt: u32,
    /// What this attempt did, leaving earlier ones aside.
    pub outcome: Outcome,
    /// Why no result came, in the words of the vendor or of the role that refused.
    pub reason: Option<String>,
    /// The transaction that the vendor claims. Only the chain can confirm it.
    pub transaction: Option<B256>,
    /// The refusal that the attempt ended in.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub code: Option<Code>,
    /// The [digest](crate::Signature::digest) of the signature, if the signer gave this attempt one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub signature_digest: Option<B256>,
    /// Whether the agent has been told that the purchase was paid for and that its result cannot be had.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub told: Option<Told>,
    /// Whether the answer that was passed on to the agent was an error, such as a tool's `isError` or an API's 404.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_error: bool,
    /// Whether the agent has hung up, and the vendor has yet to answer. Another report will follow.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_under_way: bool,
}

/// How soon after its call an agent was told that there will be no result.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Told {
    /// So late that the client may have timed out without saying so.
    Slowly,
    /// In time to be read.
    Promptly,
}

impl Report {
    /// A report of the permit's attempt with only its outcome set.
    pub fn of(permit: &Permit, outcome: Outcome) -> Self {
        Self::new(permit.receipt_id, permit.attempt, outcome)
    }

    /// A report of any attempt with only its outcome set.
    pub fn new(receipt_id: ReceiptId, attempt: u32, outcome: Outcome) -> Self {
        Self {
            receipt_id,
            attempt,
            outcome,
            reason: None,
            transaction: None,
            code: None,
            signature_digest: None,
            told: None,
            is_error: false,
            is_under_way: false,
        }
    }
}

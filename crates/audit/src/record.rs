//! The records of the evidence, and every kind of event that they can hold.

use alloy_primitives::{Address, B256};
use bursar_money::{Network, Value};
use bursar_receipt::{
    Action, BudgetKey, CardId, Code, Decision, Outcome, Payment, Principal, ReceiptId, RefusalCount, Scope, Selection,
    text::decimal,
};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::{ApproverLimit, Link, SealedCut, VendorRefund, Wallet, WalletBlocks};

/// One entry of the evidence.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Record {
    /// Its place in the chain, from 1 and without gaps.
    pub seq: u64,
    /// When it was written, by its writer's clock.
    pub time: Timestamp,
    /// What happened.
    #[serde(flatten)]
    pub event: Event,
}

/// Something that happened. A trace id is a label that a caller may choose, and proves nothing.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, strum::IntoStaticStr)]
#[serde(tag = "kind", rename_all = "snake_case", rename_all_fields = "camelCase")]
#[strum(serialize_all = "snake_case")]
#[allow(missing_docs, reason = "each variant's comment covers its fields")]
pub enum Event {
    /// The authority permitted or denied an action.
    Decision(Box<DecisionRecord>),
    /// Calls that were refused from `since` on, and have no record of their own because they were repeats.
    Refusals { since: Timestamp, counts: Vec<RefusalCount> },
    /// Another call joined a purchase, under a freshly dated receipt.
    Retry { receipt_id: ReceiptId, trace_id: Option<String>, attempt: u32, receipt: String },
    /// A gateway reported that the signer signed. The signature could move money, so only its SHA-256 is kept.
    Signature { receipt_id: ReceiptId, trace_id: Option<String>, signature_digest: B256 },
    /// A gateway reported how far an attempt got. The transaction is only the vendor's claim.
    Outcome {
        receipt_id: ReceiptId,
        trace_id: Option<String>,
        attempt: u32,
        outcome: Outcome,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        code: Option<Code>,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        reason: Option<String>,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        claimed_transaction: Option<B256>,
        /// Whether the vendor's answer was an error. Records from before this field do not say.
        #[serde(default, skip_serializing_if = "std::ops::Not::not")]
        is_error: bool,
    },
    /// The chain showed the payment's transfer. For a metered payment, `amount` is the units that it took.
    Settlement {
        receipt_id: ReceiptId,
        nonce: B256,
        network: Network,
        transaction: B256,
        block: u64,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        amount: Option<String>,
    },
    /// The payment's nonce was spent in this block, and no transfer could be tied to it. Its maximum counts as spent.
    Untraced { receipt_id: ReceiptId, nonce: B256, network: Network, block: u64 },
    /// The chain showed that the payment can never be made.
    Release { receipt_id: ReceiptId, nonce: B256 },
    /// A reorganisation undid the settlement, and the payment is held again.
    Reopening { receipt_id: ReceiptId, nonce: B256 },
    /// A person disputed the payment with its vendor.
    Dispute { receipt_id: ReceiptId, by: String, note: String },
    /// A person ended the payment's dispute.
    DisputeClosure { receipt_id: ReceiptId, by: String, note: Option<String> },
    /// The chain showed a transfer that refunds the payment, and its budgets were credited.
    VendorRefund(Box<VendorRefund>),
    /// A refund of `amount` units no longer counts. `by` is `None` if a reorganisation undid it or its payment.
    VendorRefundReversal {
        refund_id: i64,
        receipt_id: ReceiptId,
        transaction: B256,
        amount: String,
        by: Option<String>,
        note: Option<String>,
    },
    /// A person said that a deposit which might have been a refund is a top-up.
    TopUp { transaction: B256, by: String, note: Option<String> },
    /// The denial with this receipt began to wait for a person, who has until `expires_at`.
    ApprovalRequest { approval_id: String, receipt_id: ReceiptId, expires_at: Timestamp },
    /// A person approved or denied the action with this [`binding`]. That holds until `expires_at`.
    Approval {
        approval_id: String,
        binding: B256,
        verdict: ApprovalVerdict,
        by: String,
        /// The teams of the agent that asked.
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        teams: Vec<String>,
        /// The limit under which the person answered, if they have any.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        limit: Option<ApproverLimit>,
        note: Option<String>,
        expires_at: Timestamp,
    },
    /// A person stopped spending.
    Freeze {
        #[serde(flatten)]
        scope: Scope,
        by: String,
        reason: Option<String>,
    },
    /// A person lifted a freeze.
    Unfreeze {
        #[serde(flatten)]
        scope: Scope,
        by: String,
        reason: Option<String>,
    },
    /// The vendor gave nothing for these payments in a row, and is paused: for one card, one agent, or else for all.
    Pause {
        target: String,
        agent: Option<Principal>,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        card_id: Option<CardId>,
        receipt_ids: Vec<ReceiptId>,
    },
    /// A pause ended. `by` is the person who ended it, and without one `note` says why it ended by itself.
    PauseEnd {
        target: String,
        agent: Option<Principal>,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        card_id: Option<CardId>,
        by: Option<String>,
        note: Option<String>,
    },
    /// A card was issued.
    Card(Box<CardRecord>),
    /// A card was revoked, with all those under it. `by` is `None` if its agent or one of its own cards did that.
    CardRevocation { card_id: CardId, by: Option<String>, note: Option<String> },
    /// A person revoked one of an agent's tokens, or all that were issued before a time, with their cards.
    TokenRevocation {
        agent: String,
        token_id: Option<B256>,
        issued_before: Option<Timestamp>,
        by: String,
        note: Option<String>,
    },
    /// A person raised one total of a budget, until `until` or for good. The key of a shared total is empty.
    Raise {
        raise_id: i64,
        #[serde(flatten)]
        total: BudgetKey,
        amount: Value,
        calls: u64,
        until: Option<Timestamp>,
        by: String,
        note: Option<String>,
    },
    /// A person ended a raise early.
    RaiseWithdrawal { raise_id: i64, by: String, note: Option<String> },
    /// An instance loaded a policy. `text` is the whole file.
    Policy { policy_version: String, text: String },
    /// Money left a wallet in a way that the ledger did not expect. Payee and units are set if they are known.
    /// With units and no payee, only the balance showed it, and `transaction` is the hash of `block`.
    Alert {
        alert: AlertKind,
        #[serde(flatten)]
        wallet: Wallet,
        transaction: B256,
        block: u64,
        pay_to: Option<Address>,
        amount: Option<String>,
        receipt_id: Option<ReceiptId>,
    },
    /// The replacement of the payment key took a step. From its first on, a transfer from `from` to `to` is a move.
    KeyChange { from: Address, to: Address, step: KeyChangeStep, by: String },
    /// The chain showed a transfer of `amount` units from a wallet to the one that replaces it.
    Move {
        #[serde(flatten)]
        wallet: Wallet,
        to: Address,
        transaction: B256,
        block: u64,
        amount: String,
    },
    /// A person explained a transaction that raised alerts.
    Explanation { transaction: B256, by: String, note: String },
    /// The refund of one of the paywall's sales took a step.
    Refund {
        #[serde(flatten)]
        sale: Refund,
        by: String,
        note: Option<String>,
    },
    /// The authority sealed the records before this one, having read each wallet up to a block.
    Checkpoint { wallets: Vec<WalletBlocks>, seal: String },
    /// The authority declared the records up to a checkpoint to be past retention, before it deleted any.
    Cut(Box<SealedCut>),
    /// An instance found that a checkpoint which it had signed is no longer in the chain.
    Loss { checkpoint: Link },
    /// The ledger was found to lack payments. It voided its open approvals and its cards, and permits nothing until it
    /// resumes.
    Behind { reason: String, voided_approvals: u64 },
    /// A person booked a payment that the ledger had lost. Its receipt is lost too, so this stands in for the permit.
    Recovery { receipt_id: ReceiptId, nonce: B256, payment: Payment, agent: Option<Principal>, by: String },
    /// A person finished booking the lost payments.
    Resumption { by: String },
}

/// A decision, with all that is needed to check it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct DecisionRecord {
    /// Names the decision, and on a permit the purchase.
    pub receipt_id: ReceiptId,
    /// The trace of the agent's request.
    pub trace_id: Option<String>,
    /// Whether the action may go ahead.
    pub decision: Decision,
    /// Why not.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub code: Option<Code>,
    /// What the agent was told.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
    /// The vendor's name in the policy.
    pub target: String,
    /// The agent's `Bursar-Task`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub task: Option<String>,
    /// Who asked, for what, at what price.
    pub action: Action,
    /// The nonce by which a permitted payment is found on chain.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub nonce: Option<B256>,
    /// The policy that decided.
    pub policy_version: String,
    /// The rule that matched.
    pub rule: Option<String>,
    /// What the price counts as in budgets, if the policy allows the call.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub value: Option<Value>,
    /// The totals that a permit was charged to.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub budgets: Vec<BudgetKey>,
    /// The card that the agent showed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub card_id: Option<CardId>,
    /// The approval that a permit used up, or that a denial refers to.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub approval_id: Option<String>,
    /// The quotes that the gateway chose among.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub selection: Option<Selection>,
    /// The call's arguments as JSON text, where the operator asked for them to be kept.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub arguments: Option<String>,
    /// Whether `arguments` is only their start. The action's digest covers all of them.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub arguments_cut: bool,
    /// The signed receipt.
    pub receipt: String,
}

/// A new card.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct CardRecord {
    /// Its id.
    pub card_id: CardId,
    /// The agent that it spends as.
    pub agent: Principal,
    /// The card that it was issued under.
    pub parent: Option<CardId>,
    /// The most that it may spend.
    pub limit: Value,
    /// When it stops working.
    pub expires_at: Timestamp,
    /// What it is for.
    pub label: Option<String>,
    /// The only targets that it can reach.
    pub targets: Option<Vec<String>>,
    /// The operator who issued it. `None` if its agent or its parent did.
    pub by: Option<String>,
    /// The claims that the operator gave it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub claims: Option<serde_json::Map<String, serde_json::Value>>,
}

/// A person's answer to a request for approval.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, strum::Display)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum ApprovalVerdict {
    /// It may be paid for, once.
    Approved,
    /// It may not.
    Denied,
}

/// How far the replacement of the payment key has got.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum KeyChangeStep {
    /// Money may move to the new wallet, and both can pay.
    Begun,
    /// No new purchase is permitted from the old wallet.
    Retired,
    /// The old wallet has been emptied.
    Finished,
}

/// What was wrong with a transfer.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, strum::Display, strum::EnumString, strum::IntoStaticStr,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum AlertKind {
    /// No receipt explains it.
    UnexplainedTransfer,
    /// It used a receipt's nonce, but not for that receipt's payee and amount.
    MismatchedTransfer,
    /// Its reservation had been released because of a block that a reorganisation later undid.
    SettledAfterRelease,
}

/// A sale that is paid back, wholly or in part.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Refund {
    /// The chain.
    pub network: Network,
    /// The token's contract.
    pub asset: Address,
    /// The buyer.
    pub payer: Address,
    /// The nonce of the buyer's authorization.
    pub nonce: B256,
    /// What is paid back, in the token's smallest units.
    #[serde(with = "decimal")]
    pub amount: u128,
    /// What was sold.
    pub tool: String,
    /// The transfer that paid it back.
    pub transaction: Option<B256>,
    /// The refund's id at the paywall. A record of version 1 has none.
    #[serde(rename = "refundId", default, skip_serializing_if = "Option::is_none")]
    pub refund_id: Option<i64>,
    /// What happened. A record of version 1 has none, and means `marked`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub step: Option<RefundStep>,
}

/// What happened to a refund.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum RefundStep {
    /// The refund wallet is to send it.
    Ordered,
    /// A block shows the refund wallet's transfer.
    Sent,
    /// A block shows a transfer that was made by hand.
    Checked,
    /// A person says that it was paid back, and the chain does not show that.
    Marked,
    /// The refund wallet will not send it.
    Failed,
    /// A person took the order or the record back.
    Withdrawn,
}

/// What an approval is for: the digest of the action with both ends of its validity window at zero.
pub fn binding(action: &Action) -> B256 {
    let payment = Payment { valid_after: 0, valid_before: 0, ..action.payment.clone() };
    Action { payment, ..action.clone() }.digest()
}

impl Event {
    /// Its `kind`.
    pub fn kind(&self) -> &'static str {
        self.into()
    }

    /// The id by which it is indexed: a receipt id, an approval id, a card's id, a transaction hash or a sale's nonce.
    pub fn subject(&self) -> Option<String> {
        match self {
            Self::Decision(decided) => Some(decided.receipt_id.to_string()),
            Self::Retry { receipt_id, .. }
            | Self::Signature { receipt_id, .. }
            | Self::Outcome { receipt_id, .. }
            | Self::Settlement { receipt_id, .. }
            | Self::Untraced { receipt_id, .. }
            | Self::Release { receipt_id, .. }
            | Self::Dispute { receipt_id, .. }
            | Self::DisputeClosure { receipt_id, .. }
            | Self::VendorRefundReversal { receipt_id, .. }
            | Self::Recovery { receipt_id, .. }
            | Self::Reopening { receipt_id, .. } => Some(receipt_id.to_string()),
            Self::ApprovalRequest { approval_id, .. } | Self::Approval { approval_id, .. } => Some(approval_id.clone()),
            Self::Alert { transaction, .. } | Self::Explanation { transaction, .. } => Some(transaction.to_string()),
            Self::Move { transaction, .. } => Some(transaction.to_string()),
            Self::Refund { sale, .. } => Some(sale.nonce.to_string()),
            Self::VendorRefund(refund) => Some(refund.receipt_id.to_string()),
            Self::TopUp { transaction, .. } => Some(transaction.to_string()),
            Self::Card(card) => Some(card.card_id.to_string()),
            Self::CardRevocation { card_id, .. } => Some(card_id.to_string()),
            Self::Refusals { .. }
            | Self::TokenRevocation { .. }
            | Self::Raise { .. }
            | Self::RaiseWithdrawal { .. }
            | Self::Freeze { .. }
            | Self::Unfreeze { .. }
            | Self::Pause { .. }
            | Self::PauseEnd { .. }
            | Self::KeyChange { .. }
            | Self::Policy { .. }
            | Self::Checkpoint { .. }
            | Self::Cut(_)
            | Self::Behind { .. }
            | Self::Resumption { .. }
            | Self::Loss { .. } => None,
        }
    }

    /// The other subjects whose records belong in the same story.
    pub fn related_subjects(&self) -> impl Iterator<Item = String> + use<> {
        let subjects = match self {
            Self::Decision(decided) => [decided.approval_id.clone(), decided.card_id.map(String::from)],
            Self::ApprovalRequest { receipt_id, .. } => [Some(receipt_id.to_string()), None],
            Self::Settlement { transaction, .. } => [Some(transaction.to_string()), None],
            Self::Card(card) => [card.parent.map(String::from), None],
            _ => [None, None],
        };
        subjects.into_iter().flatten()
    }
}

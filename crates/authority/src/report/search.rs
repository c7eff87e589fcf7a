//! Finds payments by reading indexes alone.

use alloy_primitives::{B128, B256};
use bursar_receipt::{Code, ReceiptId};
use bursar_store::{Conditions, Value};
use jiff::Timestamp;

use super::{DEFAULT_LIMIT, State, period};
use crate::ledger::{self, tag};

/// Which payments to show. A field that is `None` matches all.
#[derive(Clone, Debug, Default)]
pub struct PaymentFilter {
    /// The receipt's id.
    pub receipt: Option<ReceiptId>,
    /// The transaction that settled it.
    pub transaction: Option<B256>,
    /// The nonce of its authorization.
    pub nonce: Option<B256>,
    /// The trace of any call that began or joined it.
    pub trace: Option<String>,
    /// The agent's `Bursar-Task`.
    pub task: Option<String>,
    /// A receipt id, approval id, transaction hash, nonce or trace id; or else an agent's, target's, tool's or task's name.
    pub search: Option<String>,
    /// Where it stands.
    pub state: Option<State>,
    /// The subject of the agent's token.
    pub agent: Option<String>,
    /// The target's name.
    pub target: Option<String>,
    /// The tool's name.
    pub tool: Option<String>,
    /// Why it was denied.
    pub code: Option<Code>,
    /// Decided at or after this.
    pub since: Option<Timestamp>,
    /// Decided before this.
    pub until: Option<Timestamp>,
    /// Older than this receipt: the last of the previous page.
    pub before: Option<ReceiptId>,
    /// The most rows to show.
    pub limit: Option<u32>,
}

/// Text that identifies a purchase, by its form.
pub(super) enum Clue {
    Receipt(ReceiptId),
    Approval(String),
    /// A transaction's hash or a nonce.
    Hash(B256),
    Trace(B128),
}

const BY_TRANSACTION: &str = "SELECT id FROM authority_payments WHERE transaction_hash = ?";
const BY_NONCE: &str = "SELECT id FROM authority_payments WHERE nonce = ?";
const IS_TRACED: &str = "(trace = ? OR id IN (SELECT receipt FROM authority_retries WHERE trace = ?))";
const IS_NAMED: &str = "(agent_tag = ? OR target_tag = ? OR tool_tag = ? OR task_tag = ?)";

impl Clue {
    pub fn read(text: &str) -> Option<Self> {
        let text = text.trim().to_ascii_lowercase();
        let id = text.parse().ok().map(Self::Receipt).or_else(|| text.parse().ok().map(Self::Hash));
        let id = id.or_else(|| text.parse().ok().map(Self::Trace));
        id.or_else(|| text.starts_with("appr_").then_some(Self::Approval(text)))
    }
}

impl PaymentFilter {
    /// The query for the ids that match, newest first, and its parameters.
    pub(super) fn query(&self) -> (String, Vec<Value>) {
        let first_id_at = |time| ledger::first_id_at(period::millis(time));
        // No call has the trace id of zeroes, so text that is none finds nothing.
        let trace = self.trace.as_deref().map(|text| text.trim().parse::<B128>().unwrap_or_default());
        let mut only = Conditions::default();
        only.add("id = ?", self.receipt.map(String::from))
            .add("id >= ?", self.since.map(first_id_at))
            .add("id < ?", self.until.map(first_id_at))
            .add("id < ?", self.before.map(String::from))
            .add(&format!("id IN ({BY_TRANSACTION})"), self.transaction)
            .add(&format!("id IN ({BY_NONCE})"), self.nonce)
            .add(IS_TRACED, trace)
            .add("state = ?", self.state.map(|state| state.to_string()))
            .add("code = ?", self.code.map(|code| code.to_string()))
            .add("agent_tag = ?", self.agent.as_deref().map(tag))
            .add("target_tag = ?", self.target.as_deref().map(tag))
            .add("tool_tag = ?", self.tool.as_deref().map(tag))
            .add("task_tag = ?", self.task.as_deref().map(tag));
        if let Some(text) = &self.search {
            match Clue::read(text) {
                Some(Clue::Receipt(id)) => only.add("id = ?", Some(id.to_string())),
                Some(Clue::Approval(id)) => {
                    only.add("id IN (SELECT id FROM authority_payments WHERE approval = ?)", Some(id))
                }
                Some(Clue::Hash(hash)) => only.add(&format!("id IN ({BY_TRANSACTION} UNION {BY_NONCE})"), Some(hash)),
                // A task's name is often a UUID, which can look the same.
                Some(Clue::Trace(trace)) => {
                    let task = only.slot(tag(text));
                    only.add(&format!("({IS_TRACED} OR task_tag = {task})"), Some(trace))
                }
                None => only.add(IS_NAMED, Some(tag(text))),
            };
        }
        let limit = only.slot(self.limit.unwrap_or(DEFAULT_LIMIT));
        (
            format!("SELECT id FROM authority_payments WHERE TRUE{} ORDER BY id DESC LIMIT {limit}", only.sql),
            only.values,
        )
    }
}

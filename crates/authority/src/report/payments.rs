//! Decisions, and what became of them.

use alloy_primitives::{Address, B256, hex};
use bursar_money::{Currency, Network, Value};
use bursar_receipt::{Action, Code, Outcome, ReceiptId};
use bursar_store::{Row, Store, StoreError};
use jiff::Timestamp;
use serde::Serialize;

use super::{BudgetKey, PaymentFilter, State};
use crate::{
    attempts::Attempts,
    ledger::{from_json, instant},
};

/// One decision.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct PaymentRow {
    /// The receipt's id.
    pub receipt_id: ReceiptId,
    /// When it was decided.
    pub time: Timestamp,
    /// Where it stands.
    pub state: State,
    /// The issuer of the agent's token.
    pub issuer: String,
    /// The subject of the agent's token.
    pub agent: String,
    /// The target's name.
    pub target: String,
    /// The tool's name.
    pub tool: String,
    /// The agent's `Bursar-Task`.
    pub task: Option<String>,
    /// The chain.
    pub network: Network,
    /// The token's contract.
    pub asset: Address,
    /// The wallet.
    pub payer: Address,
    /// The payee.
    pub pay_to: Address,
    /// The price, in the token's smallest units.
    pub amount: String,
    /// What it counts as in budgets, as a decimal in `currency`.
    pub value: Option<String>,
    /// What its budgets count in.
    pub currency: Option<Currency>,
    /// The totals that it was charged to.
    pub budgets: Vec<BudgetKey>,
    /// When it stops being spendable.
    pub valid_before: Timestamp,
    /// The digest that its receipt commits to.
    pub canonical_digest: B256,
    /// The nonce by which it can be found on chain.
    pub nonce: Option<B256>,
    /// The policy that decided.
    pub policy_version: String,
    /// The rule that matched.
    pub rule: Option<String>,
    /// Why it was denied.
    pub code: Option<Code>,
    /// The denial's message, or the last reason that a gateway gave for having no result.
    pub reason: Option<String>,
    /// How many agent calls have been given this purchase.
    pub attempts: u32,
    /// The furthest that any of them got, by the gateways' word.
    pub outcome: Option<Outcome>,
    /// The transaction that settled it, by the chain's word.
    pub transaction: Option<B256>,
    /// The time of the block that settled or released it.
    pub resolved_at: Option<Timestamp>,
    /// The trace of the call that began it.
    pub trace_id: Option<String>,
    /// The approval that it used, or was refused for want of.
    pub approval_id: Option<String>,
}

/// The payments that match, newest first.
pub async fn payments(store: &Store, filter: PaymentFilter) -> Result<Vec<PaymentRow>, StoreError> {
    let (ids, values) = filter.query();
    let sql = format!("SELECT * FROM authority_payments WHERE id IN ({ids}) ORDER BY id DESC");
    store.read(move |tx| tx.query(&sql, values)?.iter().map(read).collect()).await
}

fn read(row: &Row) -> Result<PaymentRow, StoreError> {
    let (state, action): (State, Action) = (row.parsed("state")?, from_json(row, "action")?);
    let canonical_digest = action.digest();
    let Action { principal, request, payment, .. } = action;
    let mut shown = PaymentRow {
        receipt_id: row.parsed("id")?,
        time: instant(row.get("decided_at")?),
        state,
        issuer: principal.iss,
        agent: principal.sub,
        target: row.get("target")?,
        tool: request.name,
        task: row.get("task")?,
        network: payment.network,
        asset: payment.asset,
        payer: payment.payer,
        pay_to: payment.pay_to,
        amount: payment.amount.to_string(),
        value: None,
        currency: None,
        budgets: Vec::new(),
        valid_before: instant(payment.valid_before),
        canonical_digest,
        nonce: row.get("nonce")?,
        policy_version: row.get("policy_version")?,
        rule: row.get("rule")?,
        code: None,
        reason: row.get("reason")?,
        attempts: 0,
        outcome: None,
        transaction: row.get("transaction_hash")?,
        resolved_at: row.get::<Option<u64>>("resolved_at")?.map(instant),
        trace_id: row.get::<Option<Vec<u8>>>("trace")?.map(hex::encode),
        approval_id: row.get("approval")?,
    };
    if state == State::Denied {
        shown.code = Some(row.parsed("code")?);
    } else {
        let value = Value { currency: row.parsed("currency")?, micros: row.get("micros")? };
        let attempts: Attempts = from_json(row, "attempts")?;
        (shown.value, shown.currency) = (Some(value.decimal()), Some(value.currency));
        shown.budgets = from_json(row, "charges")?;
        (shown.attempts, shown.outcome, shown.reason) = (attempts.count, attempts.reported(), attempts.reason);
    }
    Ok(shown)
}

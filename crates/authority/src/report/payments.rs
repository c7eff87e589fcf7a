//! Decisions, and what became of them.

use alloy_primitives::{Address, B256};
use bursar_money::{Currency, Network, Value};
use bursar_receipt::{Action, Code, Outcome, ReceiptId};
use bursar_store::{Row, Store, StoreError, params};
use jiff::Timestamp;
use serde::Serialize;

use super::{BudgetKey, DEFAULT_LIMIT, State, instant};
use crate::{
    ledger::{from_json, parsed},
    purchase::Attempts,
};

/// Which payments to show. A field that is `None` matches all.
#[derive(Clone, Debug, Default)]
pub struct PaymentFilter {
    /// The receipt's id.
    pub receipt: Option<ReceiptId>,
    /// The transaction that settled it.
    pub transaction: Option<B256>,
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
}

/// The payments that match, newest first.
pub async fn payments(store: &Store, filter: PaymentFilter) -> Result<Vec<PaymentRow>, StoreError> {
    // Ids begin with their time, so a period is a range of the primary key.
    let first_id_at =
        |time: Timestamp| ReceiptId::new(time.as_millisecond().try_into().unwrap_or(0), [0; 16]).to_string();
    let conditions = [
        ("id =", filter.receipt.map(|id| params![id.to_string()])),
        ("id >=", filter.since.map(|time| params![first_id_at(time)])),
        ("id <", filter.until.map(|time| params![first_id_at(time)])),
        ("id <", filter.before.map(|id| params![id.to_string()])),
        ("transaction_hash =", filter.transaction.map(|hash| params![hash])),
        ("state =", filter.state.map(|state| params![state.to_string()])),
        ("agent =", filter.agent.map(|agent| params![agent])),
        ("target =", filter.target.map(|target| params![target])),
        ("tool =", filter.tool.map(|tool| params![tool])),
        ("code =", filter.code.map(|code| params![code.to_string()])),
    ];
    let (mut clauses, mut values) = (String::new(), params![filter.limit.unwrap_or(DEFAULT_LIMIT)].to_vec());
    for (comparison, value) in conditions {
        if let Some(value) = value {
            values.extend(value);
            clauses += &format!(" AND {comparison} ${}", values.len());
        }
    }
    let sql = format!("SELECT * FROM authority_payments WHERE TRUE{clauses} ORDER BY id DESC LIMIT $1");
    store.read(move |tx| tx.query(&sql, values)?.iter().map(read).collect()).await
}

fn read(row: &Row) -> Result<PaymentRow, StoreError> {
    let (state, action): (State, Action) = (parsed(row, "state")?, from_json(row, "action")?);
    let canonical_digest = action.digest();
    let Action { principal, request, payment, .. } = action;
    let mut shown = PaymentRow {
        receipt_id: parsed(row, "id")?,
        time: instant(row.get("decided_at")?)?,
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
        valid_before: instant(payment.valid_before)?,
        canonical_digest,
        nonce: row.get("nonce")?,
        policy_version: row.get("policy_version")?,
        rule: row.get("rule")?,
        code: None,
        reason: row.get("reason")?,
        attempts: 0,
        outcome: None,
        transaction: row.get("transaction_hash")?,
        resolved_at: row.get::<Option<u64>>("resolved_at")?.map(instant).transpose()?,
    };
    if state == State::Denied {
        shown.code = Some(parsed(row, "code")?);
    } else {
        let value = Value { currency: parsed(row, "currency")?, micros: row.get("micros")? };
        let attempts: Attempts = from_json(row, "attempts")?;
        (shown.value, shown.currency) = (Some(value.decimal()), Some(value.currency));
        shown.budgets = from_json(row, "charges")?;
        (shown.attempts, shown.outcome, shown.reason) = (attempts.count, attempts.reported(), attempts.reason);
    }
    Ok(shown)
}

//! How rows are read back from the admin API's JSON.
//!
//! The authority's rows can only be serialised, so their fields are listed again here for serde's remote derive. The
//! compiler checks each list against its struct.

use std::fmt::Display;
use std::str::FromStr;

use bursar_authority::report::{
    AlertKind, AlertRow, ApprovalRow, ApprovalState, BudgetKey, BudgetRow, Grouping, Month, PaymentRow, RefusalRow,
    SpendingRow, State, Statement, StatementLine, TransferRow,
};
use bursar_chain::B256;
use bursar_money::{Address, Currency, Network};
use bursar_paywall::report::Sale;
use bursar_receipt::{Code, Outcome, ReceiptId};
use jiff::Timestamp;
use serde::de::Error;
use serde::{Deserialize, Deserializer, Serialize};

/// A row of a report.
pub trait Row: Clone + Serialize + Send + Sync + 'static {
    /// The inverse of its `Serialize`.
    fn decode<'de, D: Deserializer<'de>>(json: D) -> Result<Self, D::Error>;
}

/// Implements [`Row`] with the `deserialize` function of the type after the arrow.
macro_rules! decode_with {
    ($($row:ty => $decoder:ty),* $(,)?) => {$(
        impl $crate::Row for $row {
            fn decode<'de, D: serde::Deserializer<'de>>(json: D) -> Result<Self, D::Error> {
                <$decoder>::deserialize(json)
            }
        }
    )*};
}
pub(crate) use decode_with;

decode_with! {
    AlertRow => AlertJson,
    ApprovalRow => ApprovalJson,
    BudgetRow => BudgetRow,
    PaymentRow => PaymentJson,
    RefusalRow => RefusalJson,
    Sale => Sale,
    SpendingRow => SpendingJson,
    Statement => StatementJson,
    StatementLine => StatementLineJson,
    TransferRow => TransferJson,
}

/// Reads an array of rows.
pub(crate) fn decode_all<'de, R: Row, D: Deserializer<'de>>(json: D) -> Result<Vec<R>, D::Error> {
    #[derive(Deserialize)]
    #[serde(transparent, bound = "")]
    struct Decoded<R: Row>(#[serde(deserialize_with = "R::decode")] R);

    Ok(Vec::<Decoded<R>>::deserialize(json)?.into_iter().map(|Decoded(row)| row).collect())
}

#[derive(Deserialize)]
#[serde(remote = "AlertRow", rename_all = "camelCase")]
struct AlertJson {
    id: i64,
    time: Timestamp,
    kind: AlertKind,
    network: Network,
    asset: Address,
    payer: Address,
    pay_to: Option<Address>,
    amount: Option<String>,
    transaction: B256,
    block: u64,
    receipt_id: Option<ReceiptId>,
    explanation: Option<String>,
    explained_by: Option<String>,
    explained_at: Option<Timestamp>,
}

#[derive(Deserialize)]
#[serde(remote = "ApprovalRow", rename_all = "camelCase")]
struct ApprovalJson {
    id: String,
    state: ApprovalState,
    time: Timestamp,
    expires_at: Timestamp,
    issuer: String,
    agent: String,
    target: String,
    url: String,
    tool: String,
    task: Option<String>,
    arguments: Option<String>,
    arguments_cut: bool,
    network: Network,
    asset: Address,
    pay_to: Address,
    amount: String,
    value: String,
    currency: Currency,
    rule: String,
    decided_by: Option<String>,
    decided_at: Option<Timestamp>,
    note: Option<String>,
    receipt_id: Option<ReceiptId>,
}

#[derive(Deserialize)]
#[serde(remote = "PaymentRow", rename_all = "camelCase")]
struct PaymentJson {
    receipt_id: ReceiptId,
    time: Timestamp,
    state: State,
    issuer: String,
    agent: String,
    target: String,
    tool: String,
    task: Option<String>,
    network: Network,
    asset: Address,
    payer: Address,
    pay_to: Address,
    amount: String,
    value: Option<String>,
    currency: Option<Currency>,
    budgets: Vec<BudgetKey>,
    valid_before: Timestamp,
    canonical_digest: B256,
    nonce: Option<B256>,
    policy_version: String,
    rule: Option<String>,
    code: Option<Code>,
    reason: Option<String>,
    attempts: u32,
    outcome: Option<Outcome>,
    transaction: Option<B256>,
    resolved_at: Option<Timestamp>,
    trace_id: Option<String>,
    approval_id: Option<String>,
}

#[derive(Deserialize)]
#[serde(remote = "RefusalRow", rename_all = "camelCase")]
struct RefusalJson {
    role: String,
    code: Code,
    count: u64,
}

/// The sums in millionths are not in the JSON, so they are zero here. Use `settled` and `held`.
#[derive(Deserialize)]
#[serde(remote = "SpendingRow", rename_all = "camelCase")]
struct SpendingJson {
    start: Timestamp,
    key: String,
    currency: Currency,
    count: u64,
    settled: String,
    held: String,
    #[serde(skip)]
    settled_micros: u64,
    #[serde(skip)]
    held_micros: u64,
}

#[derive(Deserialize)]
#[serde(remote = "Statement", rename_all = "camelCase")]
struct StatementJson {
    #[serde(deserialize_with = "parsed")]
    month: Month,
    #[serde(deserialize_with = "parsed")]
    by: Grouping,
    network: Network,
    asset: Address,
    payer: Address,
    symbol: String,
    opening: String,
    money_in: String,
    settled: String,
    other_out: String,
    unexplained_out: String,
    unaccounted: String,
    closing: String,
    held: String,
    adds_up: bool,
    is_complete: bool,
    read_through: Option<Timestamp>,
    #[serde(deserialize_with = "decode_all")]
    lines: Vec<StatementLine>,
    #[serde(deserialize_with = "decode_all")]
    transfers: Vec<TransferRow>,
}

#[derive(Deserialize)]
#[serde(remote = "StatementLine", rename_all = "camelCase")]
struct StatementLineJson {
    key: String,
    count: u64,
    settled: String,
    held: String,
}

#[derive(Deserialize)]
#[serde(remote = "TransferRow", rename_all = "camelCase")]
struct TransferJson {
    time: Timestamp,
    #[serde(deserialize_with = "direction")]
    direction: Direction,
    counterparty: Address,
    amount: String,
    transaction: B256,
    block: u64,
    explanation: Option<String>,
    explained_by: Option<String>,
}

/// An alias, because serde would try to borrow a field that is written as `&str` from the JSON.
type Direction = &'static str;

fn direction<'de, D: Deserializer<'de>>(json: D) -> Result<Direction, D::Error> {
    const DIRECTIONS: &[Direction] = &["in", "out"];
    let text = String::deserialize(json)?;
    DIRECTIONS.iter().copied().find(|known| *known == text).ok_or_else(|| Error::unknown_variant(&text, DIRECTIONS))
}

fn parsed<'de, T: FromStr<Err: Display>, D: Deserializer<'de>>(json: D) -> Result<T, D::Error> {
    String::deserialize(json)?.parse().map_err(Error::custom)
}

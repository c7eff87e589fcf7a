//! A wallet's month, in the chain's own time and units.
//!
//! Flows come from logs or receipts, and balances from the token. The two are read independently, so that each checks the other.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::fmt;
use std::str::FromStr;

use alloy_primitives::{Address, B256};
use bursar_money::{Asset, Assets, Network};
use bursar_store::{Row, Store, StoreError, Tx, params};
use jiff::Timestamp;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::Month;
use crate::ledger::months::{LineNames, LineSums, TOTAL, budget_heading};
use crate::ledger::profiles::{Profile, Profiles};
use crate::ledger::wallets::Wallet;
use crate::ledger::{instant, seconds, signed};

/// What a statement's lines are.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Grouping {
    /// One for each agent.
    #[default]
    Agent,
    /// One for each target.
    Vendor,
    /// One for each key of this budget. A payment outside it is in none, and one charged to several keys is in each.
    Budget(String),
}

/// One token in one account for one month. Sums are exact decimals in the token, and
/// `opening + money_in - settled - other_out + unaccounted = closing`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Statement {
    /// The month, in UTC.
    pub month: Month,
    /// What its lines are.
    pub by: Grouping,
    /// The chain.
    pub network: Network,
    /// The token's contract.
    pub asset: Address,
    /// The account.
    pub payer: Address,
    /// The token's symbol, or `units` for one that is no longer declared.
    pub symbol: String,
    /// The balance as the month began, or as the ledger began to watch.
    pub opening: String,
    /// What came in.
    pub money_in: String,
    /// What payments took.
    pub settled: String,
    /// What left otherwise.
    pub other_out: String,
    /// The part of `other_out` that nobody has explained.
    pub unexplained_out: String,
    /// What the chain's balance gained, or lost if negative, in transfers that could not be found.
    pub unaccounted: String,
    /// The balance as the month ended, or at `read_through`.
    pub closing: String,
    /// The reservations that were open then.
    pub held: String,
    /// Whether the flows lead exactly from one balance on chain to the other.
    pub adds_up: bool,
    /// Whether the chain has been read past the month's end.
    pub is_complete: bool,
    /// The time of the last block that has been read.
    pub read_through: Option<Timestamp>,
    /// The payments, largest first.
    pub lines: Vec<StatementLine>,
    /// The transfers that were not payments, newest first.
    pub transfers: Vec<TransferRow>,
}

/// The payments of one agent, vendor or budget key.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct StatementLine {
    /// Empty for a budget's shared total.
    pub key: String,
    /// How many settled.
    pub count: u64,
    /// What they took.
    pub settled: String,
    /// What was still reserved at the close.
    pub held: String,
}

/// A deposit, or a transfer out that was not a payment.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct TransferRow {
    /// Its block's time.
    pub time: Timestamp,
    /// `in` or `out`.
    pub direction: Direction,
    /// The sender or the receiver.
    pub counterparty: Address,
    /// A decimal in the token.
    pub amount: String,
    /// The transaction.
    pub transaction: B256,
    /// Its block's height.
    pub block: u64,
    /// What a person said that it was for.
    pub explanation: Option<String>,
    /// Who said so.
    pub explained_by: Option<String>,
}

/// Which way money moved.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Direction {
    /// Into the wallet.
    In,
    /// Out of it.
    Out,
}

/// A statement for each wallet that was watched in `month`.
pub async fn statement(
    store: &Store,
    assets: &Assets,
    month: Month,
    by: &Grouping,
) -> Result<Vec<Statement>, StoreError> {
    let (assets, by) = (assets.clone(), by.clone());
    let all = move |tx: &mut Tx| {
        let wallets = Wallet::all(tx)?.into_iter().filter(|wallet| Month::of(instant(wallet.watched_since)) <= month);
        wallets.map(|it| of_wallet(tx, &it, assets.find(it.key.network, it.key.asset), month, &by)).collect()
    };
    store.read(all).await
}

fn of_wallet(
    tx: &mut Tx,
    wallet: &Wallet,
    asset: Option<&Asset>,
    month: Month,
    by: &Grouping,
) -> Result<Statement, StoreError> {
    let (start, end) = (seconds(month.start()), seconds(month.next().start()));
    let show = |units: i128| decimal(units, asset);
    let Flows { earlier, money_in, other_out, unexplained_out, transfers } = flows(tx, wallet.id, start, end, &show)?;

    let mut paid_earlier = 0i128;
    let sql = "SELECT * FROM authority_months WHERE wallet = $1 AND heading = $2 AND month < $3";
    for row in tx.query(sql, params![wallet.id, TOTAL, month.0])? {
        paid_earlier = paid_earlier.saturating_add(LineSums::read(&row)?.settled_units);
    }
    let (total, lines) = lines(tx, wallet.id, month, &by.heading())?;
    let (gap_before, gap_after) = (gap_at(tx, wallet.id, start)?, gap_at(tx, wallet.id, end)?);
    let opening = sum([gap_before, earlier, -paid_earlier]);
    let unaccounted = gap_after.saturating_sub(gap_before);

    let line = |(key, line): (String, LineSums)| StatementLine {
        key,
        count: line.payments.unsigned_abs(),
        settled: show(line.settled_units),
        held: show(line.held_units),
    };
    Ok(Statement {
        month,
        by: by.clone(),
        network: wallet.key.network,
        asset: wallet.key.asset,
        payer: wallet.key.payer,
        symbol: asset.map_or("units", |asset| &asset.symbol).to_owned(),
        opening: show(opening),
        money_in: show(money_in),
        settled: show(total.settled_units),
        other_out: show(other_out),
        unexplained_out: show(unexplained_out),
        unaccounted: show(unaccounted),
        closing: show(sum([opening, money_in, -total.settled_units, -other_out, unaccounted])),
        held: show(total.held_units),
        adds_up: wallet.gap_units.is_some() && unaccounted == 0,
        is_complete: wallet.read_at >= Some(end),
        read_through: wallet.read_at.map(instant),
        lines: lines.into_iter().map(line).collect(),
        transfers,
    })
}

/// What moved otherwise than by payments.
#[derive(Default)]
struct Flows {
    /// In less out, before the month.
    earlier: i128,
    money_in: i128,
    other_out: i128,
    unexplained_out: i128,
    transfers: Vec<TransferRow>,
}

fn flows(tx: &mut Tx, wallet: i64, start: u64, end: u64, show: &impl Fn(i128) -> String) -> Result<Flows, StoreError> {
    let sql = "SELECT transfer.*, explanation, explained_by FROM authority_transfers transfer
               LEFT JOIN authority_explanations ON authority_explanations.transaction_hash = transfer.transaction_hash
               WHERE wallet = $1 AND happened_at < $2 ORDER BY block_number DESC, log_index DESC";
    let mut flows = Flows::default();
    for row in tx.query(sql, params![wallet, end])? {
        let (time, is_in, units) = (row.get("happened_at")?, row.get("is_in")?, signed(row.get("amount_units")?));
        if time < start {
            flows.earlier = sum([flows.earlier, if is_in { units } else { -units }]);
            continue;
        }
        let explanation: Option<String> = row.get("explanation")?;
        let side = if is_in { &mut flows.money_in } else { &mut flows.other_out };
        *side = sum([*side, units]);
        if !is_in && explanation.is_none() {
            flows.unexplained_out = sum([flows.unexplained_out, units]);
        }
        flows.transfers.push(TransferRow {
            time: instant(time),
            direction: if is_in { Direction::In } else { Direction::Out },
            counterparty: row.get("counterparty")?,
            amount: show(units),
            transaction: row.get("transaction_hash")?,
            block: row.get("block_number")?,
            explanation,
            explained_by: row.get("explained_by")?,
        });
    }
    Ok(flows)
}

/// The month's total and its lines under `heading`. Payments that are still held are in no stored line, so they are
/// added here.
fn lines(
    tx: &mut Tx,
    wallet: i64,
    month: Month,
    heading: &str,
) -> Result<(LineSums, Vec<(String, LineSums)>), StoreError> {
    let (mut total, mut lines) = (LineSums::default(), BTreeMap::<String, LineSums>::new());
    let mut add = |under: &str, key: &str, line: LineSums| match under {
        TOTAL => total.add(line),
        _ if under == heading => lines.entry(key.to_owned()).or_default().add(line),
        _ => {}
    };
    let sql = "SELECT * FROM authority_months WHERE wallet = $1 AND heading IN ($2, $3) AND month = $4";
    for row in tx.query(sql, params![wallet, TOTAL, heading, month.0])? {
        add(&row.get::<String>("heading")?, &row.get::<String>("line_key")?, LineSums::read(&row)?);
    }
    let sql =
        "SELECT profile, max_units, COUNT(*) FROM authority_holds WHERE wallet = $1 AND decided_at < $2 GROUP BY 1, 2";
    let held = tx.query(sql, params![wallet, seconds(month.next().start())])?;
    let profiles = Profiles::of(tx, &held)?;
    for row in &held {
        let Profile { action, target, budgets, .. } = profiles.get(row)?;
        let held_units = signed(row.get::<u128>(1)?.saturating_mul(row.get::<u64>(2)?.into()));
        for (under, key) in (LineNames { agent: &action.principal.sub, target, keys: budgets }).lines() {
            add(&under, key, LineSums { held_units, ..LineSums::default() });
        }
    }
    let mut lines: Vec<_> = lines.into_iter().filter(|(_, line)| *line != LineSums::default()).collect();
    lines.sort_by_key(|(_, line)| std::cmp::Reverse((line.settled_units, line.held_units)));
    Ok((total, lines))
}

/// The wallet's last `gap_units` before `time`, or else the first that was recorded.
fn gap_at(tx: &mut Tx, wallet: i64, time: u64) -> Result<i128, StoreError> {
    let last = "SELECT gap_units FROM authority_gaps WHERE wallet = $1 AND read_at < $2 ORDER BY id DESC LIMIT 1";
    let row: Option<Row> = match tx.query_opt(last, params![wallet, time])? {
        None => {
            tx.query_opt("SELECT gap_units FROM authority_gaps WHERE wallet = $1 ORDER BY id LIMIT 1", params![wallet])?
        }
        found => found,
    };
    row.map_or(Ok(0), |row| row.parsed("gap_units"))
}

fn sum<const N: usize>(terms: [i128; N]) -> i128 {
    terms.into_iter().fold(0, i128::saturating_add)
}

fn decimal(units: i128, asset: Option<&Asset>) -> String {
    let Some(asset) = asset else { return units.to_string() };
    let shown = asset.show(units.unsigned_abs());
    format!("{}{}", if units < 0 { "-" } else { "" }, shown.split(' ').next().unwrap_or_default())
}

impl Grouping {
    fn heading(&self) -> String {
        match self {
            Self::Budget(name) => budget_heading(name),
            general => general.to_string(),
        }
    }
}

impl FromStr for Grouping {
    type Err = Infallible;

    fn from_str(text: &str) -> Result<Self, Infallible> {
        Ok(match text {
            "agent" => Self::Agent,
            "vendor" => Self::Vendor,
            budget => Self::Budget(budget.to_owned()),
        })
    }
}

impl fmt::Display for Grouping {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Agent => "agent",
            Self::Vendor => "vendor",
            Self::Budget(name) => name,
        })
    }
}

impl Serialize for Grouping {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for Grouping {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        String::deserialize(deserializer)?.parse().map_err(serde::de::Error::custom)
    }
}

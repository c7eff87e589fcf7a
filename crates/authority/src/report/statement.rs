//! A wallet's period, in the chain's own time and units.
//!
//! Flows come from logs or receipts, and balances from the token. The two are read independently, so that each checks the other.

use std::cmp::Reverse;
use std::ops::Range;

use alloy_primitives::Address;
use bursar_config::{Step, Zone};
use bursar_money::{Asset, Assets, Network};
use bursar_store::{Row, Store, StoreError, Tx, params};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::grouping::{Grouping, LineKey, SumsError, read_sums};
use super::period::block_times;
use super::statement_flows::{Flows, ReclassificationRow, TransferKind, TransferRow, flows};
use super::statement_lines::{LineSums, lines, paid_before};
use super::statement_refunds::refunds;
use super::tallies::{IS_IRREGULAR, REGULAR_MS};
use super::{Month, period};
use crate::ledger::archive::SLOT_SECONDS;
use crate::ledger::reclassifications::Reclassifications;
use crate::ledger::wallets::Wallet;
use crate::ledger::{cuts, first_id_at, instant};

/// What a statement covers.
#[derive(Clone)]
pub struct Scope {
    /// With its start, and without its end.
    pub period: Range<Timestamp>,
    /// The zone in which it is shown.
    pub zone: Zone,
}

/// One token in one account for one period. Sums are exact decimals in the token, and
/// `opening + money_in + moved_in - settled + refunded + reclassified - moved_out - other_out + unaccounted = closing`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Statement {
    /// The period's name, if it is a calendar month in `timezone`.
    pub month: Option<Month>,
    /// When the period begins.
    pub since: Timestamp,
    /// When the next one begins.
    pub until: Timestamp,
    /// The zone in which it is shown.
    pub timezone: Zone,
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
    /// The balance as the period began, or as the ledger began to watch.
    pub opening: String,
    /// What came in, apart from refunds and moves.
    pub money_in: String,
    /// The part of `money_in` that may be a refund, and waited for a person as the period ended.
    pub unmatched_in: String,
    /// What came from another of the ledger's wallets.
    pub moved_in: String,
    /// What payments took.
    pub settled: String,
    /// What vendors gave back, for payments of any period.
    pub refunded: String,
    /// The opposite of the part of `refunded` that came in an earlier period, and that a person matched or unmatched in this
    /// one. That money is already in `opening`.
    pub reclassified: String,
    /// `settled` less `refunded`.
    pub net: String,
    /// What went to another of the ledger's wallets.
    pub moved_out: String,
    /// What left otherwise.
    pub other_out: String,
    /// The part of `other_out` that nobody had explained as the period ended.
    pub unexplained_out: String,
    /// What the chain's balance gained, or lost if negative, in transfers that could not be found.
    pub unaccounted: String,
    /// The balance as the period ended, or at `read_through`.
    pub closing: String,
    /// The reservations that were open then.
    pub held: String,
    /// How `settled` follows from what was decided in the period.
    pub bridge: Bridge,
    /// Whether the flows lead exactly from one balance on chain to the other.
    pub adds_up: bool,
    /// Whether money moved unseen around one of the period's ends, so that it may belong to either side.
    pub is_uncertain: bool,
    /// The balances that the chain itself gives for the period's ends, if it was asked.
    pub on_chain: Option<OnChain>,
    /// When the ledger began to watch the wallet.
    pub watched_since: Timestamp,
    /// The block whose balance the ledger began with.
    pub first_block: Option<u64>,
    /// Whether its sums are final: the chain has been read past the period's end, and none of its deposits is pending.
    pub is_complete: bool,
    /// The time of the last block that has been read.
    pub read_through: Option<Timestamp>,
    /// The payments, largest first, and last what is unallocated. They add up to the statement's own sums.
    pub lines: Vec<StatementLine>,
    /// The transfers that were not payments, newest first.
    pub transfers: Vec<TransferRow>,
    /// What people changed of earlier periods' transfers, newest first.
    pub reclassifications: Vec<ReclassificationRow>,
}

/// The payments that have one key.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct StatementLine {
    /// Empty for a budget's shared total, and for what is unallocated.
    pub key: String,
    /// Whether these are the payments that have no key.
    pub unallocated: bool,
    /// How many settled.
    pub count: u64,
    /// What they took.
    pub settled: String,
    /// What vendors gave back, for this key's payments of any period.
    pub refunded: String,
    /// `settled` less `refunded`: what to charge back.
    pub net: String,
    /// What was still reserved at the close.
    pub held: String,
    /// How `settled` follows from what was decided in the period.
    pub bridge: Bridge,
}

/// Budgets and `spending` count a payment when it was decided, and a statement when its block was made:
/// `decided + brought_forward - carried_forward - mismatched = settled`.
///
/// They count a refund with its payment, and a statement when it arrived, or when a person matched it:
/// `credited + refunds_brought_forward - refunds_carried_forward = refunded`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Bridge {
    /// Decided in the period, and settled by now.
    pub decided: String,
    /// Decided in another period, and settled in this one.
    pub brought_forward: String,
    /// Decided in this period, and settled in another.
    pub carried_forward: String,
    /// Decided in this period, and counted in full although the approved transfer was not found.
    pub mismatched: String,
    /// Refunded by now, of what was decided in the period. Budgets count `decided` less this.
    pub credited: String,
    /// Refunded in this period, of what was decided in another.
    pub refunds_brought_forward: String,
    /// Refunded in another period, of what was decided in this one.
    pub refunds_carried_forward: String,
}

/// What the token says of the wallet at the last block before each end of a period. An end that the ledger has not yet
/// read past is left out.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[allow(missing_docs)]
pub struct OnChain {
    pub opening: Option<BalanceAt>,
    pub closing: Option<BalanceAt>,
}

/// A wallet's balance at one block.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct BalanceAt {
    /// The block's height.
    pub block: u64,
    /// A decimal in the token.
    pub balance: String,
}

/// A statement for each wallet that was watched before the period's end.
pub async fn statement(
    store: &Store,
    assets: &Assets,
    scope: impl Into<Scope>,
    by: &Grouping,
) -> Result<Vec<Statement>, SumsError> {
    let (assets, scope, by) = (assets.clone(), scope.into(), by.clone());
    let all = move |tx: &mut Tx| {
        check_horizon(tx, &scope.period)?;
        let wallets = Wallet::all(tx)?.into_iter().filter(|wallet| instant(wallet.watched_since) < scope.period.end);
        wallets.map(|it| of_wallet(tx, &it, assets.find(it.key.network, it.key.asset), &scope, &by)).collect()
    };
    read_sums(store, all).await
}

fn check_horizon(tx: &mut Tx, period: &Range<Timestamp>) -> Result<(), SumsError> {
    let splits_slot = |time: Timestamp| !period::millis(time).is_multiple_of(SLOT_SECONDS * 1000);
    match cuts::last(tx)?.map(|sealed| sealed.cut.horizon) {
        Some(horizon) if [period.start, period.end].into_iter().any(|time| time < horizon && splits_slot(time)) => {
            Err(SumsError::PastRetention(format!(
                "what happened before {horizon} is past retention, and only its sums are kept; \
                 begin and end the period on a quarter of an hour"
            )))
        }
        _ => Ok(()),
    }
}

fn of_wallet(
    tx: &mut Tx,
    wallet: &Wallet,
    asset: Option<&Asset>,
    scope: &Scope,
    by: &Grouping,
) -> Result<Statement, SumsError> {
    let period = period::between(Some(scope.period.start), Some(scope.period.end));
    let (Range { start, end }, show) = (block_times(&period), |units: i128| decimal(units, asset));
    let changes = Reclassifications::load(tx, wallet.id)?;
    let refunds = refunds(tx, wallet, &period, by, &changes)?;
    let flows = flows(tx, wallet, start..end, (&refunds, &changes), &show)?;
    let Flows {
        earlier, money_in, unmatched_in, moved_in, moved_out, other_out, unexplained_out, reclassified, ..
    } = flows;
    let mut lines = lines(tx, wallet, &period, by, &refunds)?;
    let total = lines.values().fold(LineSums::default(), LineSums::plus);
    if by.can_leave_unallocated() && !lines.is_empty() {
        lines.entry(None).or_default();
    }
    let mut lines = Vec::from_iter(lines);
    lines.sort_by_key(|(key, line)| Reverse((key.is_some(), line.settled, line.held)));

    let (gap_before, gap_after) = (gap_at(tx, wallet.id, start)?, gap_at(tx, wallet.id, end)?);
    let opening = sum([gap_before, earlier, -paid_before(tx, wallet, start)?]);
    let unaccounted = gap_after.saturating_sub(gap_before);
    let is_uncertain = is_in_doubt(tx, wallet.id, start)? || is_in_doubt(tx, wallet.id, end)?;

    let bridge = |line: LineSums| Bridge {
        decided: show(sum([line.settled, -line.brought_forward, line.carried_forward, line.mismatched])),
        brought_forward: show(line.brought_forward),
        carried_forward: show(line.carried_forward),
        mismatched: show(line.mismatched),
        credited: show(sum([line.refunded, -line.refunds_brought_forward, line.refunds_carried_forward])),
        refunds_brought_forward: show(line.refunds_brought_forward),
        refunds_carried_forward: show(line.refunds_carried_forward),
    };
    let line = |(key, line): (LineKey, LineSums)| StatementLine {
        unallocated: key.is_none(),
        key: key.unwrap_or_default(),
        count: line.payments.unsigned_abs(),
        settled: show(line.settled),
        refunded: show(line.refunded),
        net: show(sum([line.settled, -line.refunded])),
        held: show(line.held),
        bridge: bridge(line),
    };
    Ok(Statement {
        month: scope.month(),
        since: scope.period.start,
        until: scope.period.end,
        timezone: scope.zone.clone(),
        by: by.clone(),
        network: wallet.key.network,
        asset: wallet.key.asset,
        payer: wallet.key.payer,
        symbol: asset.map_or("units", |asset| &asset.symbol).to_owned(),
        opening: show(opening),
        money_in: show(money_in),
        unmatched_in: show(unmatched_in),
        moved_in: show(moved_in),
        settled: show(total.settled),
        refunded: show(total.refunded),
        reclassified: show(reclassified),
        net: show(sum([total.settled, -total.refunded])),
        moved_out: show(moved_out),
        other_out: show(other_out),
        unexplained_out: show(unexplained_out),
        unaccounted: show(unaccounted),
        closing: show(sum([
            opening,
            money_in,
            moved_in,
            -total.settled,
            total.refunded,
            reclassified,
            -moved_out,
            -other_out,
            unaccounted,
        ])),
        held: show(total.held),
        bridge: bridge(total),
        adds_up: wallet.gap_units.is_some() && unaccounted == 0 && !is_uncertain,
        is_uncertain,
        on_chain: None,
        watched_since: instant(wallet.watched_since),
        first_block: wallet.first_block,
        is_complete: wallet.read_at >= Some(end) && !flows.transfers.iter().any(is_pending),
        read_through: wallet.read_at.map(instant),
        lines: lines.into_iter().map(line).collect(),
        transfers: flows.transfers,
        reclassifications: flows.reclassifications,
    })
}

/// Whether the balance changed, in no transfer that could be found, during a stretch that holds `time`. Or whether
/// a payment from before `time` is dated after it only because the block that took it could not be found.
fn is_in_doubt(tx: &mut Tx, wallet: i64, time: u64) -> Result<bool, StoreError> {
    let sql = "SELECT 1 FROM authority_gaps WHERE wallet = $1 AND since < $2 AND read_at >= $2 LIMIT 1";
    let mut is_in_doubt = tx.query_opt(sql, params![wallet, time])?.is_some();
    let (earliest, id) = (first_id_at((time * 1000).saturating_sub(REGULAR_MS)), first_id_at(time * 1000));
    let late = format!("receipt IN (SELECT id FROM authority_history WHERE {IS_IRREGULAR} AND resolved_at >= $2)");
    for (among, from) in [("TRUE", earliest), (&late, first_id_at(0))] {
        let sql = format!(
            "SELECT 1 FROM authority_postings WHERE {among} AND receipt >= $3 AND receipt < $4 AND wallet + 0 = $1
                 AND kind = 'capture' AND is_mismatched = 0 AND transaction_hash IS NULL AND block_time >= $2 LIMIT 1"
        );
        is_in_doubt |= tx.query_opt(&sql, params![wallet, time, from.to_bytes(), id.to_bytes()])?.is_some();
    }
    Ok(is_in_doubt)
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

fn is_pending(transfer: &TransferRow) -> bool {
    transfer.kind == TransferKind::Pending
}

fn sum<const N: usize>(terms: [i128; N]) -> i128 {
    terms.into_iter().fold(0, i128::saturating_add)
}

fn decimal(units: i128, asset: Option<&Asset>) -> String {
    let Some(asset) = asset else { return units.to_string() };
    let shown = asset.show(units.unsigned_abs());
    format!("{}{}", if units < 0 { "-" } else { "" }, shown.split(' ').next().unwrap_or_default())
}

impl Statement {
    /// Whether the authority has yet to look at one of its deposits, which may turn out to be a refund.
    pub fn has_pending_deposit(&self) -> bool {
        self.transfers.iter().any(is_pending)
    }
}

impl Scope {
    /// The period's name, if it is a calendar month in its zone.
    pub fn month(&self) -> Option<Month> {
        let is_month = self.zone.step_around(Step::Month, self.period.start) == self.period;
        self.zone.local(self.period.start).strftime("%Y-%m").to_string().parse().ok().filter(|_| is_month)
    }
}

impl From<Month> for Scope {
    fn from(month: Month) -> Self {
        Self { period: month.start()..month.next().start(), zone: Zone::UTC }
    }
}

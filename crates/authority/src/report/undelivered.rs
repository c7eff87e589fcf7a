//! The payments that a vendor may owe back: those that were paid for and not delivered, and those that are disputed.

use std::collections::BTreeMap;

use alloy_primitives::{Address, B256};
use bursar_money::{Currency, Network, Value};
use bursar_receipt::{Outcome, ReceiptId};
use bursar_store::{Conditions, Store, StoreError, Tx};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{DEFAULT_LIMIT, period};
use crate::Undelivered;
use crate::attempts::Attempts;
use crate::ledger::disputes::{self, Dispute, DisputeState};
use crate::ledger::refunds::Paid;
use crate::ledger::{first_id_at, instant, purchases, receipt_id, seconds, tag};

const ROWS_PER_QUERY: usize = 500;

/// What has been done about a payment.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, strum::Display)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Recourse {
    /// Nobody has disputed it.
    Undisputed,
    /// Its dispute is open.
    Disputed,
    /// A person closed its dispute, and what has not come back is written off.
    Closed,
    /// All of it has come back.
    Refunded,
}

/// Which payments to show. A field that is `None` matches all.
#[derive(Clone, Debug, Default)]
pub struct UndeliveredFilter {
    /// The target's name.
    pub target: Option<String>,
    /// The subject of the agent's token.
    pub agent: Option<String>,
    /// The receipt's id.
    pub receipt: Option<ReceiptId>,
    /// What has been done about it.
    pub status: Option<Recourse>,
    /// Decided at or after this.
    pub since: Option<Timestamp>,
    /// Decided before this.
    pub until: Option<Timestamp>,
    /// Older than this receipt: the last of the previous page.
    pub before: Option<ReceiptId>,
    /// The most rows to show.
    pub limit: Option<u32>,
}

/// One settled payment, with what its vendor needs to find it. Sums are decimals in `currency`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct UndeliveredRow {
    /// The receipt's id.
    pub receipt_id: ReceiptId,
    /// When it was decided.
    pub time: Timestamp,
    /// The target's name.
    pub target: String,
    /// Where the call was sent.
    pub url: String,
    /// The tool's name.
    pub tool: String,
    /// The subject of the agent's token.
    pub agent: String,
    /// The chain.
    pub network: Network,
    /// The token's contract.
    pub asset: Address,
    /// The wallet.
    pub payer: Address,
    /// The payee.
    pub pay_to: Address,
    /// The transaction that paid, if the chain shows which.
    pub transaction: Option<B256>,
    /// The nonce of its authorization.
    pub nonce: B256,
    /// What it counts in.
    pub currency: Currency,
    /// What it took.
    pub paid: String,
    /// What has come back.
    pub refunded: String,
    /// The rest.
    pub unrefunded: String,
    /// Why its agent had no result. `None` for a disputed payment that was delivered.
    pub problem: Option<Undelivered>,
    /// The same in words, with the last reason that a gateway gave.
    pub what_happened: String,
    /// What has been done about it.
    pub status: Recourse,
    /// When it was last disputed.
    pub disputed_at: Option<Timestamp>,
    /// By whom.
    pub disputed_by: Option<String>,
    /// What they said.
    pub note: Option<String>,
    /// When a person closed the dispute.
    pub closed_at: Option<Timestamp>,
    /// Who did.
    pub closed_by: Option<String>,
    /// What they said.
    pub closing_note: Option<String>,
    /// `paid` and `refunded`, in millionths.
    #[serde(skip)]
    micros: [u64; 2],
}

/// One vendor's undelivered and disputed payments. Sums are decimals in `currency`, and `paid = refunded + written_off + owed`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct UndeliveredTotal {
    /// The target's name.
    pub target: String,
    /// What it counts in.
    pub currency: Currency,
    /// How many payments.
    pub count: u64,
    /// How many of them have an open dispute.
    pub disputed: u64,
    /// What they took.
    pub paid: String,
    /// What has come back.
    pub refunded: String,
    /// What has not, of those whose disputes were closed.
    pub written_off: String,
    /// What has not, of the others.
    pub owed: String,
}

/// The payments that were paid for and not delivered, newest first.
pub async fn undelivered(
    store: &Store,
    filter: UndeliveredFilter,
    now: Timestamp,
) -> Result<Vec<UndeliveredRow>, StoreError> {
    store.read(move |tx| page(tx, List::Undelivered, &filter, now)).await
}

/// The payments that have been disputed, delivered or not, newest first.
pub async fn disputes(
    store: &Store,
    filter: UndeliveredFilter,
    now: Timestamp,
) -> Result<Vec<UndeliveredRow>, StoreError> {
    store.read(move |tx| page(tx, List::Disputes, &filter, now)).await
}

/// The sums of all the undelivered or disputed payments that match, by vendor. The one that owes most is first.
pub async fn undelivered_totals(
    store: &Store,
    filter: UndeliveredFilter,
    now: Timestamp,
) -> Result<Vec<UndeliveredTotal>, StoreError> {
    let read = store.read(move |tx| {
        let mut sums = BTreeMap::<_, Sum>::new();
        visit(tx, List::Both, &filter, now, |row| {
            sums.entry((row.target.clone(), row.currency)).or_default().add(&row);
            true
        })?;
        Ok(Vec::from_iter(sums))
    });
    let mut sums = read.await?;
    sums.sort_by_key(|(_, sum)| std::cmp::Reverse(sum.owed));
    let total = |((target, currency), Sum { count, disputed, refunded, written_off, owed })| {
        let [paid, refunded, written_off, owed] = [refunded + written_off + owed, refunded, written_off, owed]
            .map(|micros| Value { currency, micros }.decimal());
        UndeliveredTotal { target, currency, count, disputed, paid, refunded, written_off, owed }
    };
    Ok(sums.into_iter().map(total).collect())
}

/// The rows of those of these payments that are settled, in the same order.
pub(crate) fn rows_of(tx: &mut Tx, ids: &[ReceiptId], now: u64) -> Result<Vec<UndeliveredRow>, StoreError> {
    let (mut paid, attempts) = (Paid::load(tx, ids)?, purchases::attempts(tx, ids)?);
    let mut disputes = disputes::load(tx, ids)?;
    let row = |id| Some(show(paid.remove(id)?, attempts.get(id), disputes.remove(id), now));
    ids.iter().filter_map(row).collect()
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum List {
    Undelivered,
    Disputes,
    Both,
}

/// Counts, and then millionths.
#[derive(Default)]
struct Sum {
    count: u64,
    disputed: u64,
    refunded: u64,
    written_off: u64,
    owed: u64,
}

impl Sum {
    fn add(&mut self, &UndeliveredRow { status, micros: [paid, refunded], .. }: &UndeliveredRow) {
        self.count += 1;
        self.disputed += u64::from(status == Recourse::Disputed);
        self.refunded += refunded;
        *(if status == Recourse::Closed { &mut self.written_off } else { &mut self.owed }) += paid - refunded;
    }
}

fn page(
    tx: &mut Tx,
    list: List,
    filter: &UndeliveredFilter,
    now: Timestamp,
) -> Result<Vec<UndeliveredRow>, StoreError> {
    let (mut rows, limit) = (Vec::new(), filter.limit.unwrap_or(DEFAULT_LIMIT) as usize);
    visit(tx, list, filter, now, |row| {
        rows.push(row);
        rows.len() < limit
    })?;
    rows.truncate(limit);
    Ok(rows)
}

/// Gives `take` each row that matches, newest first, for as long as it asks for more.
fn visit(
    tx: &mut Tx,
    list: List,
    filter: &UndeliveredFilter,
    now: Timestamp,
    mut take: impl FnMut(UndeliveredRow) -> bool,
) -> Result<(), StoreError> {
    let table = match list {
        List::Undelivered => "authority_undelivered",
        List::Disputes => "authority_disputes",
        List::Both => "(SELECT id FROM authority_undelivered UNION SELECT id FROM authority_disputes)",
    };
    let id_at = |time| first_id_at(period::millis(time)).to_bytes();
    let mut before = filter.before;
    loop {
        let mut only = Conditions::default();
        only.add("listed.id = ?", filter.receipt.map(ReceiptId::to_bytes))
            .add("listed.id >= ?", filter.since.map(id_at))
            .add("listed.id < ?", filter.until.map(id_at))
            .add("listed.id < ?", before.map(ReceiptId::to_bytes))
            .add("agent_tag = ?", filter.agent.as_deref().map(tag))
            .add("target_tag = ?", filter.target.as_deref().map(tag));
        // A cross join makes SQLite begin with the short table.
        let sql = format!(
            "SELECT listed.id FROM {table} listed CROSS JOIN authority_history history WHERE history.id = listed.id{}
             ORDER BY listed.id DESC LIMIT {ROWS_PER_QUERY}",
            only.sql
        );
        let ids =
            tx.query(&sql, only.values)?.iter().map(|row| receipt_id(row, "id")).collect::<Result<Vec<_>, _>>()?;
        let mut rows = rows_of(tx, &ids, seconds(now))?.into_iter().filter(|row| {
            let is_listed = row.problem.is_some() || list != List::Undelivered && row.disputed_at.is_some();
            is_listed && filter.status.is_none_or(|it| it == row.status)
        });
        if !rows.all(&mut take) || ids.len() < ROWS_PER_QUERY {
            return Ok(());
        }
        before = ids.last().copied();
    }
}

fn show(
    paid: Paid,
    attempts: Option<&Attempts>,
    dispute: Option<Dispute>,
    now: u64,
) -> Result<UndeliveredRow, StoreError> {
    let problem = attempts.and_then(|it| Undelivered::of(paid.decision.state, it, now));
    let status = match dispute.as_ref().map(|it| it.state) {
        _ if paid.unrefunded_units() == 0 => Recourse::Refunded,
        Some(DisputeState::Closed) => Recourse::Closed,
        Some(_) => Recourse::Disputed,
        None => Recourse::Undisputed,
    };
    let reserved = paid.decision.reserved()?;
    let (nonce, currency) = (reserved.nonce, reserved.max_value.currency);
    let micros @ [captured, refunded] = [reserved.captured_micros, reserved.refunded_micros];
    let decimal = |micros| Value { currency, micros }.decimal();
    let (decision, dispute) = (paid.decision, dispute.as_ref());
    let (request, payment) = (decision.action.request, decision.action.payment);
    Ok(UndeliveredRow {
        receipt_id: decision.id,
        time: instant(decision.decided_at),
        target: decision.target,
        url: request.url,
        tool: request.name,
        agent: decision.action.principal.sub,
        network: payment.network,
        asset: payment.asset,
        payer: payment.payer,
        pay_to: payment.pay_to,
        transaction: paid.resolution.transaction(),
        nonce,
        currency,
        paid: decimal(captured),
        refunded: decimal(refunded),
        unrefunded: decimal(captured - refunded),
        problem,
        what_happened: describe(problem, attempts),
        status,
        disputed_at: dispute.map(|it| instant(it.opened_at)),
        disputed_by: dispute.map(|it| it.opened_by.clone()),
        note: dispute.map(|it| it.note.clone()),
        closed_at: dispute.and_then(|it| it.closed_at.map(instant)),
        closed_by: dispute.and_then(|it| it.closed_by.clone()),
        closing_note: dispute.and_then(|it| it.closing_note.clone()),
        micros,
    })
}

fn describe(problem: Option<Undelivered>, attempts: Option<&Attempts>) -> String {
    let summary = match problem {
        None if attempts.is_some_and(|it| it.furthest_reported() >= Outcome::Unread) => {
            return "The result was delivered.".into();
        }
        None => return "The ledger does not show how the call ended.".into(),
        Some(Undelivered::Error) => return "The vendor charged for an error.".into(),
        Some(Undelivered::NoResult) => "No result came.",
        Some(Undelivered::AgentLeft) => "The agent hung up before it had a result.",
        Some(Undelivered::Unreported) => "The gateway never reported a result.",
    };
    match attempts.and_then(|it| it.reason.as_deref()) {
        Some(reason) if reason.trim_end_matches('"').ends_with('.') => format!("{summary} {reason}"),
        Some(reason) => format!("{summary} {reason}."),
        None => summary.into(),
    }
}

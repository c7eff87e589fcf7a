//! Reservations as the chain moves them, and every sum and record that must move with them.

use std::collections::{BTreeMap, BTreeSet};

use alloy_primitives::B256;
use bursar_audit::{AlertKind, BudgetKey, Event};
use bursar_chain::Block;
use bursar_money::Value;
use bursar_receipt::{Action, Payment, ReceiptId};
use bursar_store::{Row, StoreError, Tx, params};
use jiff::Timestamp;

use super::{
    alerts::Alert,
    evidence::{self, Entry},
    from_json, from_optional_json,
    months::{Months, Subject},
    notices::Notices,
    rollups::Spending,
    seconds, signed,
    totals::{TotalKey, Totals},
    wallets::Wallet,
};
use crate::purchase::State;

pub const RESERVATIONS: &str = "SELECT id, state, decided_at, target, action, nonce, currency, micros, charges, totals,
    due_at, transaction_hash, block_number, block_hash, resolved_at, is_mismatched FROM authority_payments";

/// What a transaction did, to be logged once it is durable.
#[derive(Default)]
pub struct News {
    pub moved: Vec<(ReceiptId, State)>,
    pub alerts: Vec<Alert>,
}

/// The part of the ledger that one transaction reads and changes.
pub struct Books {
    pub wallet: Wallet,
    pub reservations: BTreeMap<B256, Reservation>,
    pub alerts: Vec<Alert>,
    pub notices: Notices,
}

pub struct Reservation {
    id: ReceiptId,
    nonce: B256,
    pub reserved_at: u64,
    agent: String,
    target: String,
    tool: String,
    pub payment: Payment,
    value: Value,
    keys: Vec<BudgetKey>,
    totals: Vec<TotalKey>,
    stored: Standing,
    pub now: Standing,
}

/// The columns that the chain decides.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Standing {
    pub state: State,
    due_at: Option<u64>,
    transaction: Option<B256>,
    block_number: Option<u64>,
    block_hash: Option<B256>,
    resolved_at: Option<u64>,
    /// Whether its nonce went on something other than the approved transfer.
    is_mismatched: bool,
}

impl Books {
    pub fn load(tx: &mut Tx, wallet: Wallet, nonces: BTreeSet<B256>) -> Result<Self, StoreError> {
        let sql = format!("{RESERVATIONS} WHERE wallet = $1 AND nonce IN ({{keys}})");
        let reservations = read_all(&tx.query_in(&sql, &params![wallet.id], nonces)?)?;
        Ok(Self { wallet, reservations, alerts: Vec::new(), notices: Notices::default() })
    }

    /// Writes what has changed, with its evidence. The wallet is left for [`close`](Self::close).
    pub fn save(&mut self, tx: &mut Tx, now: Timestamp) -> Result<News, StoreError> {
        let changed: Vec<_> = self.reservations.values().filter(|it| it.now != it.stored).collect();
        tx.execute_many(
            "UPDATE authority_payments SET state = $2, due_at = $3, transaction_hash = $4, block_number = $5,
                 block_hash = $6, resolved_at = $7, is_mismatched = $8, learned_at = $9 WHERE id = $1",
            changed.iter().map(|it| {
                let Standing { due_at, transaction, block_number, block_hash, resolved_at, is_mismatched, .. } = it.now;
                let (id, state) = (it.id.to_string(), it.now.state.to_string());
                params![
                    id,
                    state,
                    due_at,
                    transaction,
                    block_number,
                    block_hash,
                    resolved_at,
                    is_mismatched,
                    seconds(now)
                ]
            }),
        )?;

        let mut moved: Vec<_> = changed.into_iter().filter(|it| it.has_moved()).collect();
        moved.sort_by_key(|it| (it.now.block_number, it.id));
        recount(tx, &mut self.wallet, &moved)?;
        let mut entries: Vec<_> = moved.iter().map(|it| Entry::new(&it.event(), now)).collect();
        let mut news = News { moved: moved.iter().map(|it| (it.id, it.now.state)).collect(), alerts: Vec::new() };
        for alert in self.alerts.drain(..) {
            if alert.raise(tx, self.wallet.id, seconds(now))? {
                let event = alert.event(self.wallet.key);
                self.notices.unexplained_transfer(&event, seconds(now));
                entries.push(Entry::new(&event, now));
                news.alerts.push(alert);
            }
        }
        evidence::append(tx, &entries)?;
        Ok(news)
    }

    pub fn close(self, tx: &mut Tx) -> Result<(), StoreError> {
        self.wallet.save(tx)?;
        self.notices.save(tx)
    }
}

/// Takes each payment out of every sum as it stood, and puts it back as it stands.
fn recount(tx: &mut Tx, wallet: &mut Wallet, moved: &[&Reservation]) -> Result<(), StoreError> {
    let ids = moved.iter().flat_map(|it| it.totals.iter().map(TotalKey::id));
    let (mut totals, mut spending, mut months) =
        (Totals::load(tx, ids.collect())?, Spending::default(), Months::default());
    for Reservation { reserved_at, agent, target, tool, payment, value, keys, totals: counted, stored, now, .. } in
        moved
    {
        let change = now.state.counts(value.micros).minus(stored.state.counts(value.micros));
        counted.iter().for_each(|key| totals.add(key, value.currency, *reserved_at, change));
        let held = |standing: &Standing| if standing.state == State::Held { payment.amount } else { 0 };
        wallet.held_units = wallet.held_units.saturating_add(held(now)).saturating_sub(held(stored));

        for (sign, standing) in [(-1, stored), (1, now)] {
            let Some(resolved_at) = standing.resolved_at else { continue };
            let (subject, units) = (Subject { agent, target, keys }, signed(payment.amount) * i128::from(sign));
            months.held(subject, *reserved_at, resolved_at, units);
            if standing.state == State::Settled {
                spending.add([agent, target, tool], *value, *reserved_at, sign);
            }
            // What a mismatched transfer really took is booked as other money out.
            if standing.state == State::Settled && !standing.is_mismatched {
                months.settled(subject, resolved_at, sign, units);
                wallet.net_units = wallet.net_units.saturating_sub(units);
            }
        }
    }
    totals.save(tx)?;
    spending.save(tx)?;
    months.save(tx, wallet.id)
}

impl Reservation {
    /// Whether more has changed than when to look at it next.
    fn has_moved(&self) -> bool {
        Standing { due_at: None, ..self.now } != Standing { due_at: None, ..self.stored }
    }

    fn event(&self) -> Event {
        let (receipt_id, nonce, network) = (self.id, self.nonce, self.payment.network);
        match (self.now.transaction.zip(self.now.block_number), self.now.state) {
            (Some((transaction, block)), _) => Event::Settlement { receipt_id, nonce, network, transaction, block },
            (None, State::Held) => Event::Reopening { receipt_id, nonce },
            (None, _) => Event::Release { receipt_id, nonce },
        }
    }

    pub fn settle(&mut self, transaction: B256, block: Block, is_as_approved: bool) -> Option<Alert> {
        let kind = match (is_as_approved, self.now.state) {
            (false, _) => Some(AlertKind::MismatchedTransfer),
            (true, State::Released) => Some(AlertKind::SettledAfterRelease),
            (true, _) => None,
        };
        self.now = Standing {
            state: State::Settled,
            transaction: Some(transaction),
            block_number: Some(block.number),
            block_hash: Some(block.hash),
            is_mismatched: !is_as_approved,
            ..Standing::released(block)
        };
        let (block_number, receipt) = (block.number, Some(self.id));
        kind.map(|kind| Alert { kind, transaction, block_number, log_index: None, transfer: None, receipt })
    }
}

impl Standing {
    pub fn held(due_at: u64) -> Self {
        let (state, due_at) = (State::Held, Some(due_at));
        Self {
            state,
            due_at,
            transaction: None,
            block_number: None,
            block_hash: None,
            resolved_at: None,
            is_mismatched: false,
        }
    }

    pub fn released(block: Block) -> Self {
        Self { state: State::Released, due_at: None, resolved_at: Some(block.timestamp), ..Self::held(0) }
    }
}

pub fn read_all(rows: &[Row]) -> Result<BTreeMap<B256, Reservation>, StoreError> {
    let read = |row: &Row| {
        let stored = Standing {
            state: row.parsed("state")?,
            due_at: row.get("due_at")?,
            transaction: row.get("transaction_hash")?,
            block_number: row.get("block_number")?,
            block_hash: row.get("block_hash")?,
            resolved_at: row.get("resolved_at")?,
            is_mismatched: row.get::<Option<bool>>("is_mismatched")?.unwrap_or(false),
        };
        let Action { principal, request, payment, .. } = from_json(row, "action")?;
        let reservation = Reservation {
            id: row.parsed("id")?,
            reserved_at: row.get("decided_at")?,
            nonce: row.get("nonce")?,
            agent: principal.sub,
            target: row.get("target")?,
            tool: request.name,
            payment,
            value: Value { currency: row.parsed("currency")?, micros: row.get("micros")? },
            keys: from_json(row, "charges")?,
            totals: from_optional_json(row, "totals")?.unwrap_or_default(),
            stored,
            now: stored,
        };
        Ok((reservation.nonce, reservation))
    };
    rows.iter().map(read).collect()
}

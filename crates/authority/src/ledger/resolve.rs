//! Applies what the chain shows. Nothing else changes a reservation's state, and applying it twice changes nothing.

use std::collections::{BTreeMap, BTreeSet};

use alloy_primitives::B256;
use bursar_chain::{Authorization, Block, Cursor, Fate, Movement, Outflow, Since};
use bursar_money::Value;
use bursar_receipt::{Action, Payment, ReceiptId};
use bursar_store::{Row, StoreError, Tx, params};

use super::{
    alerts::{Alert, AlertKind},
    from_json, parsed, query_in,
    totals::{BudgetKey, Totals},
    wallets::{Balance, Wallet},
};
use crate::purchase::State;

/// How long, by the chain's clock, before a payment whose fate the node could not show is asked about again.
const ASK_AGAIN_SECONDS: u64 = 10;

const RESERVATIONS: &str = "SELECT id, state, decided_at, action, nonce, currency, micros, charges,
    due_at, transaction_hash, block_number, block_hash, resolved_at FROM authority_payments";

/// One step along a wallet's history.
pub struct Stretch {
    /// The cursor that the ledger had when the step began.
    pub from: Option<Cursor>,
    pub to: Cursor,
    pub outflows: Vec<Outflow>,
    /// After a reorganisation: settlements in later blocks than this are no longer on the chain.
    pub undone_after: Option<u64>,
    /// Known once the step reaches the head.
    pub balance: Option<Balance>,
}

/// What a transaction did, to be logged once it is durable.
#[derive(Default)]
pub struct News {
    pub moved: Vec<(ReceiptId, State)>,
    pub alerts: Vec<Alert>,
}

/// Settles from logs. It does nothing if another instance has already taken this step.
pub fn follow(tx: &mut Tx, wallet: i64, stretch: &Stretch, now: u64) -> Result<Option<News>, StoreError> {
    let mut wallet = Wallet::get(tx, wallet)?;
    if wallet.cursor != stretch.from {
        return Ok(None);
    }
    (wallet.cursor, wallet.balance) = (Some(stretch.to), stretch.balance.or(wallet.balance));
    let mut books = Books::load(tx, wallet, stretch.outflows.iter().filter_map(nonce_of).collect())?;

    if let Some(number) = stretch.undone_after {
        let sql = format!("{RESERVATIONS} WHERE wallet = $1 AND block_number > $2");
        for (nonce, mut reservation) in read_all(&tx.query(&sql, params![wallet.id, number])?)? {
            reservation.now = Standing::held(reservation.payment.valid_before);
            books.reservations.insert(nonce, reservation);
        }
    }
    for outflow in &stretch.outflows {
        let Outflow { transaction, block, log_index, movement } = *outflow;
        match (movement, nonce_of(outflow).and_then(|nonce| books.reservations.get_mut(&nonce))) {
            (Movement::Transfer { to, value, .. }, Some(it)) => {
                let is_as_approved = (to, value) == (it.payment.pay_to, it.payment.amount);
                let alert = it.settle(transaction, block, is_as_approved);
                books.alerts.extend(alert.map(|alert| Alert { transfer: Some((to, value)), ..alert }));
            }
            (Movement::Transfer { to, value, .. }, None) => books.alerts.push(Alert {
                kind: AlertKind::UnexplainedTransfer,
                transaction,
                block_number: block.number,
                log_index: Some(log_index),
                transfer: Some((to, value)),
                receipt: None,
            }),
            // A log alone releases nothing: it only brings the state read forward.
            (Movement::Cancellation { .. }, Some(it)) if it.now.state == State::Held => it.now = Standing::held(0),
            (Movement::Cancellation { .. }, _) => {}
        }
    }
    books.save(tx, now).map(Some)
}

/// Held payments whose state is worth reading at a block of this time, those that have waited longest first.
pub fn due(tx: &mut Tx, wallet: i64, chain_time: u64, limit: usize) -> Result<Vec<Authorization>, StoreError> {
    let sql = format!("{RESERVATIONS} WHERE wallet = $1 AND due_at <= $2 ORDER BY due_at LIMIT $3");
    let authorization = |(nonce, it): (B256, Reservation)| {
        let Payment { asset, payer: from, pay_to: to, amount: value, valid_before, .. } = it.payment;
        Authorization { asset, from, to, value, nonce, valid_before, since: Since::Time(it.reserved_at) }
    };
    Ok(read_all(&tx.query(&sql, params![wallet, chain_time, limit])?)?.into_iter().map(authorization).collect())
}

/// Applies state reads made at `head`. This is the only way in which a reservation is released.
pub fn conclude(tx: &mut Tx, wallet: i64, fates: &[(B256, Fate)], head: Block, now: u64) -> Result<News, StoreError> {
    let wallet = Wallet::get(tx, wallet)?;
    let mut books = Books::load(tx, wallet, fates.iter().map(|(nonce, _)| *nonce).collect())?;
    for (nonce, fate) in fates {
        let Some(it) = books.reservations.get_mut(nonce).filter(|it| it.now.state == State::Held) else { continue };
        match *fate {
            Fate::Paid { transaction, block } => books.alerts.extend(it.settle(transaction, block, true)),
            // Money did leave under this receipt, so the budget goes on counting it.
            Fate::UsedOtherwise { transaction, block } => books.alerts.extend(it.settle(transaction, block, false)),
            Fate::ExpiredUnused => it.now = Standing::released(head),
            Fate::Cancelled { block, .. } => it.now = Standing::released(block),
            Fate::Open => it.now = Standing::held(it.payment.valid_before.max(head.timestamp + ASK_AGAIN_SECONDS)),
        }
    }
    books.save(tx, now)
}

/// The newest block after `after` and before `before` in which one of the wallet's payments settled.
pub fn last_settlement(tx: &mut Tx, wallet: i64, after: u64, before: u64) -> Result<Option<Cursor>, StoreError> {
    let row = tx.query_opt(
        "SELECT block_number, block_hash FROM authority_payments
         WHERE wallet = $1 AND block_number > $2 AND block_number < $3 ORDER BY block_number DESC LIMIT 1",
        params![wallet, after, before],
    )?;
    row.map(|row| Ok(Cursor { number: row.get(0)?, hash: row.get(1)? })).transpose()
}

/// The part of the ledger that one transaction reads and changes.
struct Books {
    wallet: Wallet,
    reservations: BTreeMap<B256, Reservation>,
    alerts: Vec<Alert>,
}

struct Reservation {
    id: ReceiptId,
    reserved_at: u64,
    payment: Payment,
    value: Value,
    keys: Vec<BudgetKey>,
    stored: Standing,
    now: Standing,
}

/// The columns that the chain decides.
#[derive(Clone, Copy, PartialEq, Eq)]
struct Standing {
    state: State,
    due_at: Option<u64>,
    transaction: Option<B256>,
    block_number: Option<u64>,
    block_hash: Option<B256>,
    resolved_at: Option<u64>,
}

impl Books {
    fn load(tx: &mut Tx, wallet: Wallet, nonces: BTreeSet<B256>) -> Result<Self, StoreError> {
        let sql = format!("{RESERVATIONS} WHERE wallet = $1 AND nonce IN ({{keys}})");
        let reservations = read_all(&query_in(tx, &sql, &params![wallet.id], nonces)?)?;
        Ok(Self { wallet, reservations, alerts: Vec::new() })
    }

    fn save(mut self, tx: &mut Tx, now: u64) -> Result<News, StoreError> {
        let changed: Vec<_> = self.reservations.values().filter(|it| it.now != it.stored).collect();
        tx.execute_many(
            "UPDATE authority_payments SET state = $2, due_at = $3, transaction_hash = $4, block_number = $5,
                 block_hash = $6, resolved_at = $7 WHERE id = $1",
            changed.iter().map(|it| {
                let Standing { state, due_at, transaction, block_number, block_hash, resolved_at } = it.now;
                params![
                    it.id.to_string(),
                    state.to_string(),
                    due_at,
                    transaction,
                    block_number,
                    block_hash,
                    resolved_at
                ]
            }),
        )?;

        let moved: Vec<_> = changed.into_iter().filter(|it| it.now.state != it.stored.state).collect();
        let ids = moved.iter().flat_map(|it| it.keys.iter().map(|key| key.id(it.value.currency)));
        let (mut totals, mut news) = (Totals::load(tx, ids.collect())?, News::default());
        for Reservation { id, reserved_at, payment, value, keys, stored, now } in moved {
            let change = now.state.counts(value.micros).minus(stored.state.counts(value.micros));
            keys.iter().for_each(|key| totals.add(key, value.currency, *reserved_at, change));
            let held = |standing: &Standing| if standing.state == State::Held { payment.amount } else { 0 };
            self.wallet.held_units = self.wallet.held_units.saturating_add(held(now)).saturating_sub(held(stored));
            news.moved.push((*id, now.state));
        }
        totals.save(tx)?;
        self.wallet.save(tx)?;

        for alert in self.alerts {
            if alert.raise(tx, self.wallet.id, now)? {
                news.alerts.push(alert);
            }
        }
        Ok(news)
    }
}

impl Reservation {
    fn settle(&mut self, transaction: B256, block: Block, is_as_approved: bool) -> Option<Alert> {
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
            ..Standing::released(block)
        };
        let (block_number, receipt) = (block.number, Some(self.id));
        kind.map(|kind| Alert { kind, transaction, block_number, log_index: None, transfer: None, receipt })
    }
}

impl Standing {
    fn held(due_at: u64) -> Self {
        let (state, due_at) = (State::Held, Some(due_at));
        Self { state, due_at, transaction: None, block_number: None, block_hash: None, resolved_at: None }
    }

    fn released(block: Block) -> Self {
        Self { state: State::Released, due_at: None, resolved_at: Some(block.timestamp), ..Self::held(0) }
    }
}

fn nonce_of(outflow: &Outflow) -> Option<B256> {
    match outflow.movement {
        Movement::Transfer { nonce, .. } => nonce,
        Movement::Cancellation { nonce } => Some(nonce),
    }
}

fn read_all(rows: &[Row]) -> Result<BTreeMap<B256, Reservation>, StoreError> {
    let read = |row: &Row| {
        let stored = Standing {
            state: parsed(row, "state")?,
            due_at: row.get("due_at")?,
            transaction: row.get("transaction_hash")?,
            block_number: row.get("block_number")?,
            block_hash: row.get("block_hash")?,
            resolved_at: row.get("resolved_at")?,
        };
        let reservation = Reservation {
            id: parsed(row, "id")?,
            reserved_at: row.get("decided_at")?,
            payment: from_json::<Action>(row, "action")?.payment,
            value: Value { currency: parsed(row, "currency")?, micros: row.get("micros")? },
            keys: from_json(row, "charges")?,
            stored,
            now: stored,
        };
        Ok((row.get("nonce")?, reservation))
    };
    rows.iter().map(read).collect()
}

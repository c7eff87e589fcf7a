//! Applies what the chain shows. Nothing else changes a reservation's state, and applying it twice changes nothing.

use alloy_primitives::B256;
use bursar_audit::AlertKind;
use bursar_chain::{Block, Cursor, Fate, Hold, Inflow, Movement, Outflow, Since};
use bursar_money::Asset;
use bursar_store::{StoreError, Tx, params};
use jiff::Timestamp;

use super::alerts::Alert;
use super::reservations::{Books, News, RESERVATIONS, Reservation, Standing, read_all};
use super::strays::{self, Suspicion};
use super::wallets::{Balance, Wallet};
use super::{seconds, transfers};
use crate::purchase::State;

/// How long, by the chain's clock, before a payment whose fate the node could not show is asked about again.
const ASK_AGAIN_SECONDS: u64 = 10;

/// One step along a wallet's history.
pub struct Stretch {
    /// The cursor that the ledger had when the step began.
    pub from: Option<Cursor>,
    /// The block before its first.
    pub after: u64,
    pub to: Cursor,
    pub outflows: Vec<Outflow>,
    pub inflows: Vec<Inflow>,
    /// After a reorganisation: settlements in later blocks than this are no longer on the chain.
    pub undone_after: Option<u64>,
    /// Known once the step reaches the head: that block's time, and the balance.
    pub head: Option<(u64, Balance)>,
    /// The wallet's token, and the units below which it is low.
    pub low: Option<(Asset, u128)>,
    /// Set for a wallet that the ledger had before this process started.
    pub suspicion: Option<Suspicion>,
}

/// Settles from logs. It does nothing if another instance has already taken this step.
pub fn follow(tx: &mut Tx, wallet: i64, stretch: &Stretch, now: Timestamp) -> Result<Option<News>, StoreError> {
    let mut wallet = Wallet::get(tx, wallet)?;
    if wallet.cursor != stretch.from {
        return Ok(None);
    }
    (wallet.cursor, wallet.first_block) = (Some(stretch.to), wallet.first_block.or(Some(stretch.after)));
    let mut books = Books::load(tx, wallet, stretch.outflows.iter().filter_map(nonce_of).collect())?;

    if let Some(number) = stretch.undone_after {
        transfers::undo_after(tx, &mut books.wallet, stretch.to.number)?;
        let sql = format!("{RESERVATIONS} WHERE wallet = $1 AND block_number > $2");
        for (nonce, mut reservation) in read_all(&tx.query(&sql, params![wallet.id, number])?)? {
            reservation.now = Standing::held(reservation.payment.valid_before);
            books.reservations.insert(nonce, reservation);
        }
    }
    for inflow in &stretch.inflows {
        transfers::book_in(tx, &mut books.wallet, inflow)?;
    }
    let mut unknown = Vec::new();
    for outflow in &stretch.outflows {
        let Outflow { transaction, block, log_index, movement } = *outflow;
        match (movement, nonce_of(outflow).and_then(|nonce| books.reservations.get_mut(&nonce))) {
            (Movement::Transfer { to, value, .. }, Some(it)) => {
                let is_as_approved = (to, value) == (it.payment.pay_to, it.payment.amount);
                let alert = it.settle(transaction, block, is_as_approved);
                books.alerts.extend(alert.map(|alert| Alert { transfer: Some((to, value)), ..alert }));
                if !is_as_approved {
                    transfers::book_out(tx, &mut books.wallet, outflow, to, value)?;
                }
            }
            (Movement::Transfer { to, value, .. }, None) => {
                unknown.push(*outflow);
                transfers::book_out(tx, &mut books.wallet, outflow, to, value)?;
                books.alerts.push(Alert {
                    kind: AlertKind::UnexplainedTransfer,
                    transaction,
                    block_number: block.number,
                    log_index: Some(log_index),
                    transfer: Some((to, value)),
                    receipt: None,
                });
            }
            // A log alone releases nothing: it only brings the state read forward.
            (Movement::Cancellation { .. }, Some(it)) if it.now.state == State::Held => it.now = Standing::held(0),
            (Movement::Cancellation { .. }, _) => {}
        }
    }

    strays::note(tx, wallet.id, &unknown, stretch.suspicion.as_ref(), now)?;

    let news = books.save(tx, now)?;
    if let Some((time, balance)) = stretch.head {
        transfers::take_balance(tx, &mut books.wallet, time, balance)?;
        books.notices.watch_balance(&mut books.wallet, stretch.low.as_ref(), balance, seconds(now));
    }
    books.close(tx)?;
    Ok(Some(news))
}

/// Held payments whose state is worth reading at a block of this time, those that have waited longest first.
pub fn due(tx: &mut Tx, wallet: i64, chain_time: u64, limit: usize) -> Result<Vec<Hold>, StoreError> {
    let sql = format!("{RESERVATIONS} WHERE wallet = $1 AND due_at <= $2 ORDER BY due_at LIMIT $3");
    let authorization = |(nonce, it): (B256, Reservation)| Hold {
        obligation: it.payment.obligation(nonce).expect("x"),
        since: Since::Time(it.reserved_at),
    };
    Ok(read_all(&tx.query(&sql, params![wallet, chain_time, limit])?)?.into_iter().map(authorization).collect())
}

/// Applies state reads made at `head`. This is the only way in which a reservation is released.
pub fn conclude(
    tx: &mut Tx,
    wallet: i64,
    fates: &[(B256, Fate)],
    head: Block,
    now: Timestamp,
) -> Result<News, StoreError> {
    let wallet = Wallet::get(tx, wallet)?;
    let mut books = Books::load(tx, wallet, fates.iter().map(|(nonce, _)| *nonce).collect())?;
    for (nonce, fate) in fates {
        let Some(it) = books.reservations.get_mut(nonce).filter(|it| it.now.state == State::Held) else { continue };
        match *fate {
            Fate::Untraced { .. } => {}
            Fate::Captured { transaction, block, .. } => books.alerts.extend(it.settle(transaction, block, true)),
            // Money did leave under this receipt, so the budget goes on counting it.
            Fate::UsedOtherwise { transaction, block } => books.alerts.extend(it.settle(transaction, block, false)),
            Fate::ExpiredUnused => it.now = Standing::released(head),
            Fate::Cancelled { block, .. } => it.now = Standing::released(block),
            Fate::Open => it.now = Standing::held(it.payment.valid_before.max(head.timestamp + ASK_AGAIN_SECONDS)),
        }
    }
    let news = books.save(tx, now)?;
    books.close(tx)?;
    Ok(news)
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

fn nonce_of(outflow: &Outflow) -> Option<B256> {
    match outflow.movement {
        Movement::Transfer { nonce, .. } => nonce,
        Movement::Cancellation { nonce } => Some(nonce),
    }
}

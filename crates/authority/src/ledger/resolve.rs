//! Applies what the chain shows. Nothing else ends a hold, and applying it twice changes nothing.

use alloy_primitives::B256;
use bursar_audit::AlertKind;
use bursar_chain::{Block, Cursor, Fate, Hold, Inflow, Movement, Outflow, Since};
use bursar_money::Asset;
use bursar_store::{StoreError, Tx, params};
use jiff::Timestamp;

use super::alerts::Alert;
use super::decisions::{self, HOLDS, StoredDecision};
use super::holds::{Changes, Holds};
use super::unknown_transfers::{self, LostPaymentFilter};
use super::wallets::{Balance, Wallet};
use super::{seconds, transfers};

/// How long to wait, by the chain's clock, before asking again about a payment whose fate the node could not show.
const ASK_AGAIN_SECONDS: u64 = 10;

/// What one scan of a range of blocks showed of a wallet.
pub struct ScannedBlocks {
    /// The cursor that the ledger had when the step began.
    pub from: Option<Cursor>,
    /// The block before the first that was scanned.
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
    pub lost_filter: Option<LostPaymentFilter>,
}

/// Settles from logs. It does nothing if another instance has already taken this step.
pub fn apply_logs(
    tx: &mut Tx,
    wallet: i64,
    scanned: &ScannedBlocks,
    now: Timestamp,
) -> Result<Option<Changes>, StoreError> {
    let mut wallet = Wallet::get(tx, wallet)?;
    if wallet.cursor != scanned.from {
        return Ok(None);
    }
    (wallet.cursor, wallet.first_block) = (Some(scanned.to), wallet.first_block.or(Some(scanned.after)));
    let mut holds = Holds::load(tx, wallet, scanned.outflows.iter().filter_map(nonce_of).collect())?;

    if let Some(number) = scanned.undone_after {
        transfers::undo_after(tx, &mut holds.wallet, scanned.to.number)?;
        holds.undo_after(tx, number)?;
    }
    for inflow in &scanned.inflows {
        transfers::book_in(tx, &mut holds.wallet, inflow)?;
    }
    let mut unknown = Vec::new();
    for outflow in &scanned.outflows {
        let Outflow { transaction, block, log_index, movement } = *outflow;
        match (movement, nonce_of(outflow).and_then(|nonce| holds.by_nonce.get_mut(&nonce))) {
            (Movement::Transfer { to, value, nonce }, Some(hold)) => {
                let obligation = nonce.and_then(|nonce| hold.payment.obligation(nonce));
                let alert = if obligation.is_some_and(|it| to == it.pay_to && it.can_take(value)) {
                    hold.capture(value, transaction, block)
                } else {
                    transfers::book_out(tx, &mut holds.wallet, outflow, to, value)?;
                    hold.capture_all(Some(transaction), block)
                };
                holds.alerts.extend(alert.map(|alert| Alert { transfer: Some((to, value)), ..alert }));
            }
            (Movement::Transfer { to, value, .. }, None) => {
                unknown.push(*outflow);
                transfers::book_out(tx, &mut holds.wallet, outflow, to, value)?;
                holds.alerts.push(Alert {
                    kind: AlertKind::UnexplainedTransfer,
                    transaction,
                    block_number: block.number,
                    log_index: Some(log_index),
                    transfer: Some((to, value)),
                    receipt: None,
                });
            }
            // A log alone releases nothing: it only brings the state read forward.
            (Movement::Cancellation { .. }, Some(hold)) => hold.due_at = Some(0),
            (Movement::Cancellation { .. }, None) => {}
        }
    }

    unknown_transfers::record(tx, wallet.id, &unknown, scanned.lost_filter.as_ref(), now)?;

    let changes = holds.save(tx, now)?;
    if let Some((time, balance)) = scanned.head {
        transfers::take_balance(tx, &mut holds.wallet, time, balance)?;
        holds.notices.watch_balance(&mut holds.wallet, scanned.low.as_ref(), balance, seconds(now));
    }
    holds.close(tx)?;
    Ok(Some(changes))
}

/// Held payments whose state is worth reading at a block of this time, those that have waited longest first.
pub fn due(tx: &mut Tx, wallet: i64, chain_time: u64, limit: usize) -> Result<Vec<Hold>, StoreError> {
    let sql = format!("SELECT * FROM {HOLDS} WHERE wallet = $1 AND due_at <= $2 ORDER BY due_at LIMIT $3");
    let rows = tx.query(&sql, params![wallet, chain_time, limit])?;
    let hold = |it: &StoredDecision| {
        let obligation = it.action.payment.obligation(it.reserved()?.nonce);
        let obligation = obligation.ok_or_else(|| StoreError::corrupt(format!("{} has no known instrument", it.id)))?;
        Ok(Hold { obligation, since: Since::Time(it.decided_at) })
    };
    decisions::read(tx, &rows)?.iter().map(hold).collect()
}

/// Applies state reads made at `head`. This is the only way in which a whole hold is voided.
pub fn apply_fates(
    tx: &mut Tx,
    wallet: i64,
    fates: &[(B256, Fate)],
    head: Block,
    now: Timestamp,
) -> Result<Changes, StoreError> {
    let wallet = Wallet::get(tx, wallet)?;
    let unscanned = unknown_transfers::unscanned(tx, &wallet)?;
    let mut holds = Holds::load(tx, wallet, fates.iter().map(|(nonce, _)| *nonce).collect())?;
    for (nonce, fate) in fates {
        let Some(hold) = holds.by_nonce.get_mut(nonce).filter(|it| it.resolution.is_none()) else { continue };
        match *fate {
            Fate::Captured { units, transaction, block } => {
                holds.alerts.extend(hold.capture(units, transaction, block))
            }
            // Money did leave under this receipt, or may have, so the budget goes on counting all of it.
            Fate::UsedOtherwise { transaction, block } => {
                holds.alerts.extend(hold.capture_all(Some(transaction), block))
            }
            Fate::Untraced { block } => holds.alerts.extend(hold.capture_all(None, block)),
            // A payment that was recovered from the chain alone is booked as EIP-3009, whatever it was. If it went through
            // Permit2, the token shows its nonce as unused. So it stays held until the logs of its block have been read.
            Fate::ExpiredUnused if unscanned.contains(nonce) => hold.due_at = Some(head.timestamp + ASK_AGAIN_SECONDS),
            Fate::ExpiredUnused => hold.void(head),
            Fate::Cancelled { block, .. } => hold.void(block),
            Fate::Open => hold.due_at = Some(hold.payment.valid_before.max(head.timestamp + ASK_AGAIN_SECONDS)),
        }
    }
    let changes = holds.save(tx, now)?;
    holds.close(tx)?;
    Ok(changes)
}

fn nonce_of(outflow: &Outflow) -> Option<B256> {
    match outflow.movement {
        Movement::Transfer { nonce, .. } => nonce,
        Movement::Cancellation { nonce } => Some(nonce),
    }
}

//! Applies what the chain shows. Nothing else ends a hold, and applying it twice changes nothing.

use std::collections::BTreeSet;

use alloy_primitives::B256;
use bursar_audit::AlertKind;
use bursar_chain::{Activity, Block, Cursor, Fate, Movement, Outflow};
use bursar_store::{StoreError, Tx};
use jiff::Timestamp;

use super::alerts::Alert;
use super::holds::{Changes, Holds};
use super::key_changes::{self, KeyChanges};
use super::unknown_transfers::{self, LostPaymentFilter};
use super::wallets::Wallet;
use super::{refunds, restores, transfers};

/// How long to wait, by the chain's clock, before asking again about a payment whose fate the node could not show.
const ASK_AGAIN_SECONDS: u64 = 10;

/// What one scan of a range of blocks showed of a wallet.
pub struct ScannedBlocks {
    /// The cursor that the ledger had when the step began.
    pub from: Option<Cursor>,
    /// The block before the first that was scanned.
    pub after: u64,
    pub activity: Activity,
    /// The time from which the range may hold anything new.
    pub since: u64,
    /// Set for a wallet that the ledger had before this process started.
    pub lost_filter: Option<LostPaymentFilter>,
}

/// Books a range of blocks, and moves the cursor past it. It does nothing if another instance has already done so.
pub fn apply_activity(
    tx: &mut Tx,
    wallet: i64,
    scanned: &ScannedBlocks,
    now: Timestamp,
) -> Result<Option<Changes>, StoreError> {
    let Activity { outflows, inflows, fates, through, closing_units, .. } = &scanned.activity;
    let mut wallet = Wallet::get(tx, wallet)?;
    if wallet.cursor != scanned.from {
        return Ok(None);
    }
    (wallet.cursor, wallet.read_at) = (Some((*through).into()), Some(through.timestamp));
    wallet.first_block = wallet.first_block.or(Some(scanned.after));
    let nonces = outflows.iter().filter_map(|it| it.movement.nonce()).chain(fates.iter().map(|(nonce, _)| *nonce));
    let mut holds = Holds::load(tx, wallet, nonces.collect())?;

    transfers::book_in(tx, &mut holds.wallet, inflows)?;
    let mut unknown = Vec::new();
    for outflow in outflows {
        unknown.extend((!book_outflow(tx, &mut holds, outflow, now)?).then_some(*outflow));
    }
    unknown_transfers::record(tx, wallet.id, &unknown, scanned.lost_filter.as_ref(), now)?;
    resolve_holds(tx, &mut holds, fates, *through, scanned.after)?;
    let mut changes = holds.save(tx, now)?;

    if let Some(units) = closing_units
        && let Some(lost_units) = transfers::compare(tx, &mut holds.wallet, scanned.since, *through, *units)?
    {
        holds.alerts.push(Alert {
            kind: AlertKind::UnexplainedTransfer,
            transaction: through.hash,
            block_number: through.number,
            log_index: None,
            pay_to: None,
            units: Some(lost_units),
            receipt: None,
        });
        changes.alerts.extend(holds.raise_alerts(tx, now)?);
        if scanned.lost_filter.as_ref().is_some_and(|filter| filter.covers(scanned.since)) {
            let reason =
                format!("{lost_units} units left the wallet around its start, and the provider cannot show how");
            restores::mark_behind(tx, reason, now)?;
        }
    }
    holds.close(tx)?;
    Ok(Some(changes))
}

/// Applies state reads made at `head`.
pub fn apply_fates(
    tx: &mut Tx,
    wallet: i64,
    fates: &[(B256, Fate)],
    head: Block,
    now: Timestamp,
) -> Result<Changes, StoreError> {
    let wallet = Wallet::get(tx, wallet)?;
    let mut holds = Holds::load(tx, wallet, fates.iter().map(|(nonce, _)| *nonce).collect())?;
    resolve_holds(tx, &mut holds, fates, head, wallet.cursor.map_or(0, |cursor| cursor.number))?;
    let changes = holds.save(tx, now)?;
    holds.close(tx)?;
    Ok(changes)
}

/// After a reorganisation: moves the cursor back from `from`, and reopens the holds that were captured after the block
/// `last_canonical`. It does nothing if another instance has already moved the cursor.
pub fn rewind(
    tx: &mut Tx,
    wallet: i64,
    from: Option<Cursor>,
    to: Block,
    last_canonical: u64,
    now: Timestamp,
) -> Result<Option<Changes>, StoreError> {
    let mut wallet = Wallet::get(tx, wallet)?;
    if wallet.cursor != from {
        return Ok(None);
    }
    (wallet.cursor, wallet.read_at) = (Some(to.into()), Some(to.timestamp));
    let mut holds = Holds::load(tx, wallet, BTreeSet::new())?;
    let refunded = refunds::after_block(tx, wallet.id, to.number)?;
    refunds::reverse(tx, &refunded, &refunds::Author::default(), now)?;
    transfers::undo_after(tx, &mut holds.wallet, to.number)?;
    holds.undo_after(tx, last_canonical)?;
    let changes = holds.save(tx, now)?;
    holds.close(tx)?;
    Ok(Some(changes))
}

/// Says whether the outflow is accounted for. One that is not is booked as a transfer out, with an alert.
fn book_outflow(tx: &mut Tx, holds: &mut Holds, outflow: &Outflow, now: Timestamp) -> Result<bool, StoreError> {
    let Outflow { transaction, block, log_index, movement } = *outflow;
    match (movement, movement.nonce().and_then(|nonce| holds.by_nonce.get_mut(&nonce))) {
        (Movement::Transfer { to, value, nonce }, Some(hold)) => {
            let obligation = nonce.and_then(|nonce| hold.payment.obligation(nonce));
            let alert = if obligation.is_some_and(|it| to == it.pay_to && it.can_take(value)) {
                hold.capture(value, transaction, block)
            } else {
                transfers::book_out(tx, &mut holds.wallet, outflow, to, value)?;
                hold.capture_all(Some(transaction), block)
            };
            holds.alerts.extend(alert.map(|alert| Alert { pay_to: Some(to), units: Some(value), ..alert }));
        }
        (Movement::Transfer { to, value, .. }, None) => {
            transfers::book_out(tx, &mut holds.wallet, outflow, to, value)?;
            if KeyChanges::load(tx)?.is_move(holds.wallet.key.payer, to) {
                key_changes::record_move(tx, holds.wallet.key, outflow, to, value, now)?;
                return Ok(true);
            }
            holds.alerts.push(Alert {
                kind: AlertKind::UnexplainedTransfer,
                transaction,
                block_number: block.number,
                log_index: Some(log_index),
                pay_to: Some(to),
                units: Some(value),
                receipt: None,
            });
            return Ok(false);
        }
        // A log alone releases nothing: it only brings the state read forward.
        (Movement::Cancellation { .. }, Some(hold)) => hold.due_at = Some(0),
        (Movement::Cancellation { .. }, None) => {}
    }
    Ok(true)
}

/// Resolves open holds by state reads made at `head`. This is the only way in which a whole hold is voided.
///
/// The books have been compared with the balance at the block `compared_through`.
fn resolve_holds(
    tx: &mut Tx,
    holds: &mut Holds,
    fates: &[(B256, Fate)],
    head: Block,
    compared_through: u64,
) -> Result<(), StoreError> {
    if fates.is_empty() {
        return Ok(());
    }
    let unscanned = unknown_transfers::unscanned(tx, &holds.wallet)?;
    let later = Some(head.timestamp + ASK_AGAIN_SECONDS);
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
            // The next comparison will show a price that was not in fact taken. An earlier one has accounted for it.
            Fate::SpentInPrunedBlock { block } if block.number > compared_through && !hold.payment.is_metered() => {
                hold.capture_price(block)
            }
            Fate::Untraced { block } | Fate::SpentInPrunedBlock { block } => {
                holds.alerts.extend(hold.capture_all(None, block))
            }
            // A payment that was recovered from the chain alone is booked as EIP-3009, whatever it was. If it went through
            // Permit2, the token shows its nonce as unused. So it stays held until its block has been read.
            Fate::ExpiredUnused if unscanned.contains(nonce) => hold.due_at = later,
            Fate::ExpiredUnused => hold.void(head),
            Fate::Cancelled { block, .. } => hold.void(block),
            Fate::Open => hold.due_at = later.max(Some(hold.payment.valid_before)),
        }
    }
    Ok(())
}

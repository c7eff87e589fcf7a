//! Recording that a sale was paid back. Bursar holds no key of the seller's, so the transfer is the operator's to make.

use bursar_store::{Store, StoreError, Tx, params};

use crate::claim::{Claim, NOBODY, State, results, revenue, row};
use crate::report::{self, Refund, Sale};

/// Why a sale was not marked refunded.
#[derive(Debug, thiserror::Error)]
pub enum RefundError {
    /// No sale has this id.
    #[error("there is no such sale")]
    NotFound,
    /// It is not known to have been paid.
    #[error("that sale has not been paid, so there is nothing to refund")]
    NotPaid,
    /// It was settled first, and its tool is still running.
    #[error("the tool of that sale is still running; try again when it has finished")]
    InProgress,
    /// The first record stays.
    #[error("that sale is marked refunded already")]
    AlreadyRefunded,
    /// It may or may not have been recorded.
    #[error(transparent)]
    Store(#[from] StoreError),
}

/// Keeps who refunded a sale, when and why. From then on its payment buys nothing, not even a stored result.
pub async fn mark_refunded(store: &Store, sale: i64, refund: Refund) -> Result<Sale, RefundError> {
    store
        .write(move |tx| {
            let Some((found, claim)) = report::by_id(tx, sale)?.zip(row::find(tx, "id = $1", &params![sale])?) else {
                return Ok(Err(RefundError::NotFound));
            };
            Ok(match found.state {
                _ if found.refund.is_some() => Err(RefundError::AlreadyRefunded),
                State::Serving => Err(RefundError::InProgress),
                // The buyer of an untraced sale may have been charged.
                state if !state.is_paid() && !claim.progress.is_untraced() => Err(RefundError::NotPaid),
                _ => Ok(record(tx, claim, &refund)?),
            })
        })
        .await?
}

fn record(tx: &mut Tx, Claim { id, order, progress, .. }: Claim, refund: &Refund) -> Result<Sale, StoreError> {
    let (state, reason) = match progress.state {
        State::Paid => (State::Unserved, Some("it was refunded before the tool ran".to_owned())),
        state => (state, progress.reason),
    };
    // Only the history has columns for a refund.
    row::archive(tx, id, id)?;
    // The fence stops a retry that has already read the claim.
    let sql = "UPDATE paywall_claims SET refunded_at_ms = $1, refunded_by = $2, refund_note = $3, refund_hash = $4,
                   state = $5, reason = $6, owner = $7, fence = fence + 1
               WHERE id = $8";
    let Refund { by, at, note, transaction } = refund;
    tx.execute(sql, params![at.as_millisecond(), by, note, transaction, <&str>::from(state), reason, NOBODY, id])?;
    results::delete(tx, id, order.obligation.payer)?;
    if state.is_paid() {
        revenue::add_refund(tx, &order, progress.charge_units)?;
    }
    report::by_id(tx, id)?.ok_or_else(|| StoreError::corrupt("a sale vanished while it was being refunded"))
}

//! Copying refunds from the paywall's database to the authority's evidence.
//!
//! The two share no transaction. A refund stays listed until the evidence has it, and the evidence takes no repeat.

use std::time::Duration;

use bursar_authority::control::{self, Person, RefundStep};
use bursar_host::Clock;
use bursar_paywall::refund::{Unrecorded, note_recorded, unrecorded};
use bursar_paywall::report::{RefundMethod, RefundState, Sale};
use bursar_store::{Store, StoreError};

use crate::BooksError;

const BATCH: usize = 100;
const INTERVAL: Duration = Duration::from_secs(2);

/// Copies what the paywall does with no person's request, such as sending a refund. It never returns.
pub async fn keep_recording_refunds(sales: Store, ledger: Store, clock: Clock) {
    loop {
        if let Err(error) = record_refunds(&sales, &ledger, None, &clock).await {
            tracing::warn!(%error, "cannot copy refunds to the evidence");
        }
        tokio::time::sleep(INTERVAL).await;
    }
}

/// Those of one sale, or else a batch of any.
pub(super) async fn record_refunds(
    sales: &Store,
    ledger: &Store,
    sale: Option<i64>,
    clock: &Clock,
) -> Result<(), BooksError> {
    for found in unrecorded(sales, sale, BATCH).await? {
        let Unrecorded { sale: Sale { network, asset, payer, nonce, tool, .. }, refund, .. } = &found;
        let step = match (refund.method, refund.state) {
            (_, RefundState::Withdrawn) => RefundStep::Withdrawn,
            (_, RefundState::Failed) => RefundStep::Failed,
            (RefundMethod::Wallet, RefundState::Sent | RefundState::Confirmed) => RefundStep::Sent,
            (RefundMethod::Wallet, _) => RefundStep::Ordered,
            (_, RefundState::Sent | RefundState::Confirmed) => RefundStep::Checked,
            _ => RefundStep::Marked,
        };
        let evidence = control::Refund {
            network: *network,
            asset: *asset,
            payer: *payer,
            nonce: *nonce,
            amount: refund.amount.parse().map_err(StoreError::corrupt)?,
            tool: tool.clone(),
            transaction: refund.transaction.filter(|_| step != RefundStep::Ordered),
            refund_id: Some(refund.id),
            step: Some(step),
        };
        let by = Person { name: refund.withdrawn_by.as_ref().unwrap_or(&refund.by).clone(), aliases: Vec::new() };
        let note = match step {
            RefundStep::Withdrawn => refund.withdrawal_note.as_deref(),
            RefundStep::Failed => refund.reason.as_deref(),
            RefundStep::Sent | RefundStep::Ordered | RefundStep::Checked | RefundStep::Marked => Some(&*refund.note),
        };
        control::record_refund(ledger, evidence, &by, note, clock.now()).await?;
        note_recorded(sales, &found).await?;
    }
    Ok(())
}

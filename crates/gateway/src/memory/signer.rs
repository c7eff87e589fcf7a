//! A short-lived cache of the signer's assessments.
//!
//! Every reservation needs an assessment, so that no budget is tied up while the signer is down or would refuse.

use std::time::Duration;

use bursar_money::Address;
use bursar_receipt::{Assessment, PlannedPayment, ReceiptId, Refusal};
use parking_lot::Mutex;
use tokio::time::Instant;

use crate::peers::Peers;

/// Bounds how long a signer's death, or a change in its limits, can go unnoticed.
const TRUSTED_FOR: Duration = Duration::from_secs(2);

#[derive(Default)]
pub struct SignerCache {
    allowed: Mutex<Vec<Allowed>>,
    last_signed: Mutex<Option<ReceiptId>>,
}

/// A payment that the signer had no objection to. It would have none to a smaller one either.
struct Allowed {
    payment: PlannedPayment,
    payer: Address,
    at: Instant,
}

impl SignerCache {
    /// The signer's assessment of a payment. A recent answer about the same payment for at least this amount is reused.
    pub async fn assess(&self, payment: PlannedPayment, peers: &Peers) -> Result<Assessment, Refusal> {
        let covers = |it: &&Allowed| {
            let is_similar = it.payment == PlannedPayment { amount: it.payment.amount, ..payment };
            is_similar && payment.amount <= it.payment.amount && it.at.elapsed() < TRUSTED_FOR
        };
        let payer = self.allowed.lock().iter().find(covers).map(|it| it.payer);
        match payer {
            Some(payer) => Ok(Assessment { payer, objection: None, last_signed: *self.last_signed.lock() }),
            None => self.assess_uncached(payment, peers).await,
        }
    }

    /// Asks the signer, and caches its answer.
    pub async fn assess_uncached(&self, payment: PlannedPayment, peers: &Peers) -> Result<Assessment, Refusal> {
        let assessment = peers.assess(payment).await?;
        let mut allowed = self.allowed.lock();
        allowed.retain(|it| it.at.elapsed() < TRUSTED_FOR && it.payment != payment);
        if assessment.objection.is_none() {
            allowed.push(Allowed { payment, payer: assessment.payer, at: Instant::now() });
        }
        Ok(Assessment { last_signed: self.note_signed(assessment.last_signed), ..assessment })
    }

    /// Gives the newest purchase that is known to have been signed for, this one included.
    pub fn note_signed(&self, receipt_id: Option<ReceiptId>) -> Option<ReceiptId> {
        let mut last = self.last_signed.lock();
        *last = receipt_id.max(*last);
        *last
    }

    /// Makes the next purchase ask the signer first.
    pub fn forget(&self) {
        self.allowed.lock().clear();
    }
}

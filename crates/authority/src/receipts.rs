//! Signs the ledger's rulings as receipts and grants.

use alloy_primitives::B256;
use bursar_receipt::{
    Attribution, Decision, Earlier, Echo, GATEWAY_AUDIENCE, Grant, ISSUER, PaymentId, Permit, Receipt, ReceiptId,
    ReceiptKey, SIGNER_AUDIENCE, VERSION,
};

use crate::{ask::Ask, purchase::Purchase};

/// How far the gateway's and the signer's clocks may run ahead of the authority's.
const CLOCK_SKEW_SECONDS: u64 = 60;
/// Keeps a grant well within what the signer accepts.
const MAX_BUDGET_BYTES: usize = 32 << 10;

/// Signs for one attempt. What it signs lasts as long as the gateway may work on that attempt.
pub struct Notary<'a> {
    key: &'a ReceiptKey,
    issued_at: u64,
    expires_at: u64,
}

impl<'a> Notary<'a> {
    pub fn new(ask: &'a Ask) -> Self {
        Self { key: &ask.procedure.key, issued_at: ask.now, expires_at: ask.deadline + CLOCK_SKEW_SECONDS }
    }

    /// Adds the grant to a receipt that the evidence holds. `digest` is that of the purchase's action.
    pub fn permit(
        &self,
        purchase: Purchase,
        digest: B256,
        echo: Echo,
        receipt: String,
        earlier: Option<Earlier>,
    ) -> Permit {
        let Purchase { id, action, ceiling_units, attempts, payment_id, attribution, .. } = purchase;
        let grant = Grant {
            v: VERSION,
            receipt_id: id,
            canonical_digest: digest,
            action,
            ceiling_units,
            attribution: bounded(attribution),
            issuer: ISSUER.to_owned(),
            audience: SIGNER_AUDIENCE.to_owned(),
            issued_at: self.issued_at,
            expires_at: self.expires_at,
        };
        Permit {
            receipt_id: id,
            attempt: attempts.count,
            receipt,
            grant: self.key.sign_grant(&grant),
            action: grant.action,
            echo,
            payment_id,
            earlier,
        }
    }

    /// A permit for the payment with this id, or with none a denial.
    pub fn receipt(&self, id: ReceiptId, payment_id: Option<&PaymentId>, digest: B256, policy_version: &str) -> String {
        self.key.sign_receipt(&Receipt {
            v: VERSION,
            receipt_id: id,
            decision: if payment_id.is_some() { Decision::Permit } else { Decision::Deny },
            canonical_digest: digest,
            policy_version: policy_version.to_owned(),
            // The ledger files a reservation under its receipt's id.
            reservation_ref: payment_id.map(|_| id.to_string()),
            payment_id_digest: payment_id.map(PaymentId::digest),
            issuer: ISSUER.to_owned(),
            audience: GATEWAY_AUDIENCE.to_owned(),
            issued_at: self.issued_at,
            expires_at: self.expires_at,
        })
    }
}

/// Leaves out budget keys that are too many to send. The policy goes with them, or it would read as "charged to none".
fn bounded(attribution: Attribution) -> Attribution {
    const BYTES_AROUND_A_KEY: usize = 24;
    let bytes: usize = attribution.budgets.iter().map(|it| it.budget.len() + it.key.len() + BYTES_AROUND_A_KEY).sum();
    if bytes <= MAX_BUDGET_BYTES {
        return attribution;
    }
    Attribution { budgets: Vec::new(), policy_version: String::new(), ..attribution }
}

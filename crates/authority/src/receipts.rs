//! Signs the ledger's rulings as receipts and grants.

use alloy_primitives::B256;
use bursar_receipt::{
    Decision, Earlier, Echo, GATEWAY_AUDIENCE, Grant, ISSUER, Permit, Receipt, ReceiptId, ReceiptKey, SIGNER_AUDIENCE,
    VERSION,
};

use crate::{ask::Ask, purchase::Purchase};

/// How far the gateway's and the signer's clocks may run ahead of the authority's.
const CLOCK_SKEW_SECONDS: u64 = 60;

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
        let Purchase { id, action, ceiling_units, attempts, .. } = purchase;
        let grant = Grant {
            v: VERSION,
            receipt_id: id,
            canonical_digest: digest,
            action,
            ceiling_units,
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
            earlier,
        }
    }

    pub fn receipt(&self, id: ReceiptId, decision: Decision, digest: B256, policy_version: &str) -> String {
        self.key.sign_receipt(&Receipt {
            v: VERSION,
            receipt_id: id,
            decision,
            canonical_digest: digest,
            policy_version: policy_version.to_owned(),
            // The ledger files a reservation under its receipt's id.
            reservation_ref: (decision == Decision::Permit).then(|| id.to_string()),
            issuer: ISSUER.to_owned(),
            audience: GATEWAY_AUDIENCE.to_owned(),
            issued_at: self.issued_at,
            expires_at: self.expires_at,
        })
    }
}

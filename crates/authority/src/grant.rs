//! Signs the grant that lets the signer pay for a permitted purchase.

use alloy_primitives::B256;
use bursar_receipt::{Attribution, EarlierAttempts, Echo, Grant, ISSUER, Permit, SIGNER_AUDIENCE, VERSION};

use crate::checked_proposal::CheckedProposal;
use crate::purchase::Purchase;

/// Keeps a grant well within what the signer accepts.
const MAX_BUDGET_BYTES: usize = 32 << 10;

/// Signs the grant, and returns it with `receipt`, which the evidence already holds. `digest` is that of the purchase's
/// action.
pub fn sign(
    checked: &CheckedProposal,
    purchase: Purchase,
    digest: B256,
    echo: Echo,
    receipt: String,
    earlier: Option<EarlierAttempts>,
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
        issued_at: checked.now,
        expires_at: checked.expires_at(),
    };
    Permit {
        receipt_id: id,
        attempt: attempts.count,
        receipt,
        grant: checked.decision_settings.key.sign_grant(&grant),
        action: grant.action,
        echo,
        payment_id,
        earlier,
    }
}

/// Drops the budget keys if they are too large to send. The policy version is dropped too, or a recovery would conclude
/// that no budget was charged.
fn bounded(attribution: Attribution) -> Attribution {
    const BYTES_AROUND_A_KEY: usize = 24;
    let bytes: usize = attribution.budgets.iter().map(|it| it.budget.len() + it.key.len() + BYTES_AROUND_A_KEY).sum();
    if bytes <= MAX_BUDGET_BYTES {
        return attribution;
    }
    Attribution { budgets: Vec::new(), policy_version: String::new(), ..attribution }
}
